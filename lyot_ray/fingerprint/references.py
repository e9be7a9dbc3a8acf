"""The names and modules that compiled code refers to."""

import dis
import importlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from lyot_ray.fingerprint.bindings import nested
from lyot_ray.fingerprint.source import is_library_file, is_users

Scope = dict[str, Any]
"""A module's globals."""


def names_in(code: CodeType) -> set[str]:
    return {name for each in nested(code) for name in each.co_names}


def operands_of(code: CodeType, *operations: str) -> list[str]:
    steps = (step for each in nested(code) for step in dis.get_instructions(each))
    return list(dict.fromkeys(step.argval for step in steps if step.opname in operations))


def globals_read(code: CodeType) -> list[str]:
    return operands_of(code, "LOAD_GLOBAL", "LOAD_NAME")


def imported_by(function: FunctionType) -> Iterator[Any]:
    """The modules that it imports as it runs, of which the user's are imported now."""
    package, operands = function.__globals__.get("__package__"), list[Any]()
    for step in (step for each in nested(function.__code__) for step in dis.get_instructions(each)):
        if step.opname == "IMPORT_NAME":
            level, parts = operands[-2:]
            with suppress(ImportError, ValueError):  # the function may be ready for that
                name = resolve_name("." * level + step.argval, package)
                top = name.partition(".")[0]
                spec = None if top in sys.modules else find_spec(top)
                if spec and not is_library_file(spec.origin or ""):
                    importlib.import_module(top)
                if is_users(sys.modules.get(top)):
                    __import__(name, fromlist=parts)
                yield from (m for n, m in list(sys.modules.items()) if n.partition(".")[0] == top)
        elif step.opname != "EXTENDED_ARG":
            operands.append(step.argval)


def references(code: CodeType, scope: Scope) -> Iterator[tuple[Scope, str]]:
    """The globals that the code reads, in its own module and in the user's others."""
    own = [name for name in globals_read(code) if name in scope]
    yield from ((scope, name) for name in own)
    modules = [scope[name] for name in own if is_users(scope[name])]
    for name in operands_of(code, "IMPORT_NAME"):
        if Path(scope.get("__file__") or "-").with_name(f"{name}.py").is_file():
            modules.append(importlib.import_module(name))
    for module in modules:  # it grows, by their submodules
        for name in sorted(names_in(code) & vars(module).keys()):
            yield vars(module), name
            if is_users(value := vars(module)[name]) and value not in modules:
                modules.append(value)
