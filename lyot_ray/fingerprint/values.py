"""Hashes a value by what it holds, and the user's code within it by its source and its globals."""

import copyreg
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator
from enum import Enum
from logging import Logger
from pathlib import PurePath
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from lyot_ray.fingerprint import code

DIGITS = 12
OF_THE_WORKER = {"RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"}


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:DIGITS]


class Hasher:
    """A hasher for the class `kind`, whose package counts as the user's even if it is installed."""

    def __init__(self, kind: type) -> None:
        self._home = _package(kind.__module__)
        self._known: dict[int, tuple[object, str]] = {}
        self._words: set[str] = set()

    def digest(self, value: Any) -> str:
        """A hash of a value that is the same in every process.

        An absolute path is a place, so it counts for nothing.
        """
        if isinstance(value, str | PurePath):
            self._words.add(text := str(value))
            return "a place" if os.path.isabs(text) else repr(text)
        if isinstance(value, float | int | complex | None):
            return repr(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, "itself"  # kept alive, so that no other takes its id
            self._known[id(value)] = value, short_hash(list(map(self.digest, self._parts(value))))
        return self._known[id(value)][1]

    def environment(self) -> dict[str, str]:
        """The variables that the hashed code names, if it reads any."""
        named = self._words & os.environ.keys() if self._words & {"environ", "getenv"} else ()
        found = {name: os.environ[name] for name in sorted(named) if name not in OF_THE_WORKER}
        return {name: value for name, value in found.items() if not os.path.isabs(value)}

    def _parts(self, value: Any) -> list[Any]:
        match value:
            case bytes():
                return [hashlib.sha256(value).hexdigest()]
            case list() | tuple():
                return [type(value), *value]
            case dict() | MappingProxyType():
                return [type(value), *value.keys(), *value.values()]
            case set() | frozenset():
                return sorted(map(self.digest, value))
            case ModuleType():
                return [value.__name__]
            case property():
                return [value.fget]
            case Enum():
                return [type(value), value.value]
            case type() if self._is_users(value):
                return [*value.__bases__, dict(self._attributes(value))]
            case FunctionType() if self._is_users(value):
                return self._function(value)
            case _ if self._is_users(inner := _unwrapped(value)):
                return [type(value), inner]
            case _ if inspect.ismethod(value) and self._is_users(value.__func__):
                return [value.__func__, value.__self__]
            case _ if inspect.isclass(value) or inspect.isroutine(value):  # a library's
                return [_package(getattr(value, "__module__", "")), getattr(value, "__name__", "")]
        return [type(value), *_contents(value)]

    def _is_users(self, value: Any) -> bool:
        if inspect.isfunction(value):
            is_home = _package(value.__globals__.get("__name__")) == self._home
            return is_home or not code.is_library_file(value.__code__.co_filename)
        return inspect.isclass(value) and (
            _package(value.__module__) in (self._home, "__main__")
            or code.is_users(sys.modules.get(value.__module__))
        )

    def _attributes(self, kind: type) -> Iterator[tuple[str, Any]]:
        """A class's attributes, less those that Python and pydantic add."""
        own = vars(kind)
        fields = own.get("__pydantic_fields__", {}) | own.get("__private_attributes__", {})
        yield from ((n, fields[n].default) for n in fields if n not in _inherited(kind))
        for name, value in own.items():
            is_special = name.endswith("_") or name in ("model_config", "model_post_init")
            if not is_special or self._is_users(_unwrapped(value)):
                yield name, value

    def _function(self, function: FunctionType) -> list[Any]:
        codes = list(code.nested(function.__code__))
        names = {name for each in codes for name in each.co_names}
        self._words |= names & {"environ", "getenv"}
        self._words |= {text for each in codes for text in each.co_consts if isinstance(text, str)}
        cells = inspect.getclosurevars(function).nonlocals
        read = [*code.globals_read(function).values(), *cells.values()]
        modules = list(filter(code.is_users, [*read, *code.imported_by(function)]))
        for module in modules:  # it grows, by their submodules
            found = [vars(module)[name] for name in sorted(names & vars(module).keys())]
            modules += [each for each in found if code.is_users(each) and each not in modules]
            read += found
        defaults = function.__defaults__, function.__kwdefaults__
        return [code.source_of(function.__code__), *defaults, vars(function), *read]


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _inherited(kind: type) -> set[str]:
    """A base's options, which its own hash or the run's settings cover."""
    options = {name for base in kind.__bases__ for name in getattr(base, "model_fields", ())}
    return options - inspect.get_annotations(kind).keys()


def _unwrapped(value: Any) -> Any:
    is_wrapper = inspect.isroutine(value) and not inspect.ismethod(value)
    return inspect.unwrap(value) if is_wrapper else value


def _contents(value: Any) -> list[Any]:
    """What pickle would save of a value. A log, a lock or an open file has only its type."""
    if value is os.environ or isinstance(value, Logger):
        return []
    try:
        if hasattr(type(value), "__torch_function__"):
            return [str(value.dtype), value.detach().cpu().double().numpy()]
        reduce = copyreg.dispatch_table.get(type(value))
        saved: Any = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        return []
    return [saved] if isinstance(saved, str) else [*saved[:3], *map(list, filter(None, saved[3:5]))]
