"""A run's optimizers, built from its settings."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lyot_ray.config.optimizers import Muon, Optimizer
from lyot_ray.model.backbone import Backbone
from lyot_ray.training.muon import Float32Muon


class _AdamW(torch.optim.AdamW):
    def _accelerator_graph_capture_health_check(self) -> None:
        """torch's own starts CUDA even for weights on the CPU. A fused step can be captured."""


def build_optimizers(
    model: Backbone, settings: Optimizer, others: Sequence[nn.Parameter] = ()
) -> list[torch.optim.Optimizer]:
    """Optimizers that share out the model's parameters. AdamW takes the `others` too."""
    optimizers: list[torch.optim.Optimizer] = []
    rest, decay = dict.fromkeys(model.trained_parameters()), settings.weight_decay
    if isinstance(settings, Muon):
        for matrix in (matrices := model.matrices()):
            del rest[matrix]
        optimizers.append(Float32Muon(matrices, settings.matrix_lr, settings.momentum, decay))
    if not rest and not others:  # adapters are all matrices
        return optimizers
    adamw = _AdamW([*rest, *others], settings.lr, settings.betas, weight_decay=decay, fused=True)
    return [*optimizers, adamw]


class Optimizers:
    """A model's optimizers, driven as one."""

    def __init__(
        self, backbone: Backbone, settings: Optimizer, others: Sequence[nn.Parameter] = ()
    ) -> None:
        self.parameters, self.clip = [*backbone.trained_parameters(), *others], settings.clip
        self.optimizers = build_optimizers(backbone, settings, others)
        self._groups = [
            (group, group["lr"]) for each in self.optimizers for group in each.param_groups
        ]
        if backbone.device.type == "cuda":  # a CUDA graph reads the rate there
            for group, rate in self._groups:
                group["lr"] = torch.tensor(rate, device=backbone.device)

    def set_rates(self, factor: float) -> None:
        for group, rate in self._groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate * factor)
            else:
                group["lr"] = rate * factor

    def apply(self) -> None:
        """Step on the gradients that are there, and clear them."""
        if self.clip is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.clip, foreach=True)
        for optimizer in self.optimizers:
            optimizer.step()
        self.clear_gradients()

    def clear_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def reset(self) -> None:
        """Zeroes the state in place, where a CUDA graph finds it. Both optimizers start so."""
        for tensor in self.tensors().values():
            tensor.zero_()

    def tensors(self) -> dict[str, Tensor]:
        """The optimizers' state, keyed `optimizer.parameter.name`."""
        return {
            f"{index}.{parameter}.{name}": value
            for index, optimizer in enumerate(self.optimizers)
            for parameter, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load(self, tensors: dict[str, Tensor]) -> None:
        states: list[dict[int, dict[str, Tensor]]] = [{} for _ in self.optimizers]
        for key, value in tensors.items():
            index, parameter, name = key.split(".")
            states[int(index)].setdefault(int(parameter), {})[name] = value
        for optimizer, state in zip(self.optimizers, states, strict=True):
            groups = optimizer.param_groups
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
            optimizer.param_groups = groups  # loading copies them, and `_groups` holds these
