"""Lets `tune.sample_from` read every setting of its run, and not only the sampled ones."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lyot_ray.config.profiles import Settings
from lyot_ray.errors import InputError, describe_error, unknown
from lyot_ray.settings import Config, is_variable


def seeing_all(variable: Any, fixed: Callable[[], Settings]) -> Any:
    """The variable, with each function in it given a view of all settings."""
    from ray.tune.search.sample import Function

    if isinstance(variable, list | tuple):
        return type(variable)(seeing_all(item, fixed) for item in variable)
    if not (isinstance(variable, Function) and variable.pass_config):
        return variable

    def draw(spec: Mapping[str, Any]) -> Any:
        try:
            return variable.func(_View(spec["config"], fixed()))
        except (KeyError, AttributeError) as error:  # Tune would call it again, another way
            raise InputError(describe_error(error)) from None

    return Function(draw)


class _View(Mapping[str, Any]):
    """All settings of a run, by key or by attribute.

    It takes `config["optimizer.lr"]`, `config["optimizer"]["lr"]` and `spec.config.optimizer.lr`.
    """

    def __init__(self, drawn: Mapping[str, Any], fixed: Settings, prefix: str = "") -> None:
        self._drawn, self._fixed, self._prefix = drawn, fixed, prefix

    def __getitem__(self, name: str) -> Any:
        from ray.tune.search.variant_generator import RecursiveDependencyError

        if (key := f"{self._prefix}{name}") == "config":
            return self
        path = key.split(".")
        for end in range(len(path), 0, -1):  # a part that is drawn goes before the whole
            if (owner := ".".join(path[:end])) in self._drawn:
                if is_variable(self._drawn[owner]):  # Tune then draws that one first
                    raise RecursiveDependencyError(f"{owner} depends on itself")
                return _at(self._drawn[owner], path[end:])
        has_drawn_parts = any(each.startswith(f"{key}.") for each in self._drawn)
        if has_drawn_parts or isinstance(value := _at(self._fixed, path), Mapping):
            return _View(self._drawn, self._fixed, f"{key}.")
        return value

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __eq__(self, other: object) -> bool:
        """A variant equals its name, which is how a space gives it."""
        return self.get("name") == other if isinstance(other, str) else super().__eq__(other)

    def __hash__(self) -> int:
        return hash(self.get("name"))

    def __iter__(self) -> Iterator[str]:
        return iter(_at(self._fixed, self._prefix.split(".")[:-1]))

    def __len__(self) -> int:
        return len(list(iter(self)))


def _at(value: Any, path: list[str]) -> Any:
    for name in path:
        parts = value.settings() if isinstance(value, Config) else value
        if not isinstance(parts, Mapping) or name not in parts:
            raise KeyError(str(unknown("key", name, parts if isinstance(parts, Mapping) else ())))
        value = parts[name]
    return value
