"""Whether a model's layers are still as they were built, with no hooks and no adapters."""

from operator import itemgetter
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_modules

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
HARMLESS = ("transformers.", "torch.utils.", "lyot_ray.model.")
"""The packages whose hooks only watch, as for `output_hidden_states`, or are part of the model."""
PLAIN_VALUES = (bool, int, float, str, type(None))

_hooks_in = itemgetter(*HOOKS)


class Outline:
    """A model's modules as they are now. Every step asks whether they changed, so that is quick.

    `with_options` also notes their public options, such as a norm's epsilon, but no dropout rate.
    """

    def __init__(self, body: nn.Module, *, with_options: bool) -> None:
        self._modules = [
            (each, type(each), dict(each._modules), _options(each) if with_options else {})
            for each in body.modules()
        ]

    def still_holds(self, body: nn.Module) -> bool:
        if body is not self._modules[0][0] or _has_global_hooks():
            return False
        for module, kind, children, options in self._modules:
            fields = vars(module)
            if type(module) is not kind or fields["_modules"] != children or "forward" in fields:
                return False
            if fields.get("gradient_checkpointing") or not options.items() <= fields.items():
                return False
            if any(_hooks_in(fields)) and has_hooks(module):
                return False
        return True


def has_hooks(module: nn.Module) -> bool:
    return any(_may_change_results(getattr(module, name)) for name in HOOKS)


def _has_global_hooks() -> bool:
    return any(_may_change_results(getattr(torch_modules, f"_global{name}", {})) for name in HOOKS)


def _may_change_results(hooks: dict[int, Any]) -> bool:
    if not hooks:
        return False
    packages = (str(getattr(hook, "__module__", "")) for hook in hooks.values())
    return not all(package.startswith(HARMLESS) for package in packages)


def _options(module: nn.Module) -> dict[str, Any]:
    if isinstance(module, nn.Dropout):
        return {}
    return {
        name: value
        for name, value in vars(module).items()
        if type(value) in PLAIN_VALUES and not name.startswith("_") and name != "training"
    }
