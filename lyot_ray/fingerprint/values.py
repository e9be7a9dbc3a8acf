"""The values that a user's class uses, and that its source doesn't give.

Such a value comes from the environment, a file, a factory's argument or a notebook's cell, or was
changed after it was defined. A value is given by the source if its statement reads nothing from
outside, and it is still what that statement makes. Those are left out, as in the released ids.
"""

import ast
import builtins
import hashlib
import inspect
import io
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

from lyot_ray.fingerprint.bindings import instructions, nested
from lyot_ray.fingerprint.changes import is_left_alone, is_state
from lyot_ray.fingerprint.references import Scope, globals_read, names_in, operands_of, references
from lyot_ray.fingerprint.source import is_library_file, is_users, source_of

PURE_PACKAGES = {
    *("abc", "collections", "contextlib", "dataclasses", "enum", "fractions", "functools"),
    *("itertools", "logging", "lyot_ray", "math", "numpy", "operator", "pathlib", "pydantic"),
    *("re", "statistics", "threading", "torch", "types", "typing"),
}
READS_OUTSIDE = {
    *("__import__", "eval", "exec", "globals", "hash", "input", "open"),
    *("cuda", "from_file", "fromfile", "genfromtxt", "hub", "load", "loadtxt", "memmap"),
    *("cwd", "exists", "glob", "home", "is_file", "iterdir", "read_bytes", "read_text", "stat"),
}
MAY_DRAW = re.compile(r"rand|rng|normal|uniform|bernoulli|multinomial|sample|empty|\bnn\b")
NOT_VALUES = {"name", "choices", "model_config"}
OF_THE_WORKER = {"RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"}


class UnhashableError(ValueError):
    pass


class UsedValues:
    """Follows a class's code through its helpers. `beyond_source` has a hash of each such value."""

    def __init__(self, kind: type) -> None:
        self.kind, self.source = kind, source_of(kind)
        self.beyond_source: list[tuple[str, object]] = []
        self._visited: dict[object, object] = {}
        self._given: dict[tuple[int, str], bool] = {}
        self._open: list[object] = []
        self._visit_class(kind)

    def _is_new(self, key: object, value: object) -> bool:
        is_new = key not in self._visited
        self._visited[key] = value  # kept alive, so that no other takes its id
        return is_new

    def _is_users_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return kind.__module__ in (self.kind.__module__, "__main__") or is_users(module)

    def _is_users_function(self, value: Any) -> bool:
        return inspect.isfunction(value) and (
            value.__globals__.get("__name__") == self.kind.__module__
            or not is_library_file(_file(value))
        )

    def _visit_class(self, kind: type) -> None:
        if not self._is_users_class(kind) or not self._is_new(id(kind), kind):
            return
        scope = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        written = self.source.binding(kind.__module__, kind.__qualname__)
        named = written.bases if isinstance(written, ast.ClassDef) else []
        used = [reference for base in named for reference in references(_compiled(base), scope)]
        for owner, name in used:
            self._visit(owner, name, owner[name])
        for base in kind.__bases__:
            # A factory's argument may be the base, and a notebook's class has no text to name it.
            is_global = any(owner[name] is base for owner, name in used)
            is_named = any(ast.unparse(each).endswith(base.__name__) for each in named)
            if hasattr(base, "name") and not is_global and not is_named:
                self.beyond_source.append((kind.__name__, base.__name__))
            self._visit_class(base)
        declared = [getattr(kind, key, ()) for key in ("__class_vars__", "__private_attributes__")]
        for name, value in _attributes(kind):
            place, inner = f"{kind.__qualname__}.{name}", _unwrapped(value)
            # Python and the libraries add attributes of their own, and `dataclass` adds methods.
            is_generated = written and self._is_users_function(inner) and _file(inner) == "<string>"
            if (
                not name.startswith("_")
                or self.source.binding(kind.__module__, place)
                or any(name in names for names in declared)
                or (self._is_users_function(inner) and not is_generated)
            ):
                self._visit(scope, place, value)

    def _visit(self, scope: Scope, place: str, value: Any) -> None:
        if not self._is_new((id(scope), place, id(value)), value):
            return
        digest = self._digest(value)  # this also visits the code within it
        if self._is_given(scope, place, value):
            return
        if digest is None:
            raise UnhashableError(
                f"{self.kind.__name__} uses {place.rpartition('.')[2]}, a {type(value).__name__}, "
                "which can't be hashed into a run's id: make it an option of the class, "
                "such as `weight: float = 1.0`, or build it within a method"
            )
        self.beyond_source.append((place, digest))

    def _visit_function(self, function: FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        if not self._is_new((id(scope), code), scope):
            return
        used = [(owner, name, owner[name]) for owner, name in references(code, scope)]
        for owner, name, value in used:
            self._visit(owner, name, value)
        if names_in(code) & {"environ", "getenv"}:
            texts = [*(c for each in nested(code) for c in each.co_consts), *(u[2] for u in used)]
            for key in (text for text in texts if isinstance(text, str) and text in os.environ):
                # A path is a place, which differs from node to node.
                if os.sep not in os.environ[key] and key not in OF_THE_WORKER:
                    self.beyond_source.append((f"${key}", os.environ[key]))

    def _is_given(self, scope: Scope, place: str, value: Any) -> bool:
        key = (id(scope), place)
        if key not in self._given:
            self._given[key] = True  # for code that refers to itself
            self._given[key] = self._matches_source(scope, place, value)
        return self._given[key]

    def _matches_source(self, scope: Scope, place: str, value: Any) -> bool:
        module, inner = scope.get("__name__", ""), _unwrapped(value)
        match self.source.binding(module, place):
            case _ if isinstance(value, ModuleType) or place in ("__file__", "__name__"):
                return True
            case ast.ClassDef():
                return getattr(value, "__qualname__", None) == place
            case ast.FunctionDef(args=arguments, decorator_list=decorators):
                written = [*arguments.defaults, *filter(None, arguments.kw_defaults)]
                around = self._reached_from(_compiled(ast.List(decorators, ast.Load())), scope)
                return (
                    inspect.isfunction(inner)
                    and self.source.code(module, place) == instructions(inner.__code__)
                    and not _closure(inner)
                    and all(self._is_pure(*each) for each in around.items())
                    and self._makes(ast.List(written, ast.Load()), scope, place, _defaults(inner))
                )
            case ast.expr() as expression:
                is_member = isinstance(value, Enum) and "." in place
                return self._makes(expression, scope, place, value.value if is_member else value)
            case binding if origins := self._origins(module, place, value, binding):
                return all(self._is_given(*origin, value) for origin in origins)
            case str(package):
                return not is_users(sys.modules.get(package))
        if inspect.isfunction(value) and value.__code__ in self.source.typed_methods:
            return not _closure(value) and not _defaults(value)
        is_a_librarys = (
            callable(value) and not self._is_users_function(inner) and not inspect.isclass(value)
        )
        is_known_class = inspect.isclass(value) and (
            value is self.kind or not self._is_users_class(value)
        )
        return (is_a_librarys or is_known_class) and getattr(value, "__name__", None) == place

    def _origins(
        self, module: str, place: str, value: Any, binding: object
    ) -> list[tuple[Scope, str]]:
        """Where the user's other files define a value that was imported from one of them."""
        return [
            (scope, name)
            for other, name in sorted(self.source.names)
            if other != module and (binding or name == place)
            if name in (scope := getattr(sys.modules.get(other), "__dict__", {}))
            if scope[name] is value and not isinstance(self.source.binding(other, name), str)
        ]

    def _makes(self, expression: ast.expr, scope: Scope, place: str, value: Any) -> bool:
        """The user's functions run again only where the text can't settle it."""
        codes = self._reached_from(_compiled(expression), scope)
        if not all(self._is_pure(*each) for each in codes.items()):
            return False
        if (
            (len(codes) > 1 or is_state(self.source, place))
            and not any(_may_draw(*each) for each in codes.items())
            and is_left_alone(self.source, scope["__name__"], place, value)
        ):
            return True
        with suppress(Exception):  # then the value is hashed, which is always safe
            again = eval(_compiled(expression), scope)
            return type(again) is type(value) and self._digest(again) == self._digest(value)
        return False

    def _reached_from(self, code: CodeType, scope: Scope) -> dict[CodeType, Scope]:
        """That code, and the user's functions and methods that it may call."""
        found, due = {}, [(code, scope)]
        for code, scope in due:
            if code not in found:
                found[code] = scope
                values = [owner[name] for owner, name in references(code, scope)]
                members = [*values, *(each for v in values for _, each in _attributes(v))]
                functions = filter(self._is_users_function, map(_unwrapped, members))
                due += [(function.__code__, function.__globals__) for function in functions]
        return found

    def _is_pure(self, code: CodeType, scope: Scope) -> bool:
        """Whether the code itself reads only what the source gives."""
        known = scope.keys() | vars(builtins).keys()
        imports = {name.partition(".")[0] for name in operands_of(code, "IMPORT_NAME")}
        if (
            names_in(code) & READS_OUTSIDE
            or imports - PURE_PACKAGES
            or set(globals_read(code)) - known
        ):
            return False
        for owner, name in references(code, scope):
            package = self.source.binding(owner.get("__name__", ""), name)
            if isinstance(package, str) and not is_users(sys.modules.get(package)):
                if package not in PURE_PACKAGES:
                    return False
            elif not self._is_given(owner, name, owner[name]):
                return False
        return True

    def _digest(self, value: Any) -> str | None:
        """The same in every process for the same value, or None if it can't be pickled."""
        pickler = _Pickler(buffer := io.BytesIO(), self._stand_in)
        try:
            pickler.dump(value)
        except UnhashableError:
            raise
        except (pickle.PicklingError, TypeError, ValueError, AttributeError, RecursionError):
            return None
        return hashlib.sha256(buffer.getvalue()).hexdigest()

    def _stand_in(self, value: Any) -> str | None:
        """Text for what pickle would save by name, by address or in a changing order."""
        if isinstance(value, ModuleType):
            return value.__name__
        if inspect.isclass(value):
            self._visit_class(value)
            return value.__qualname__
        if isinstance(value, set | frozenset):
            return repr(sorted(map(self._required_digest, value)))
        if hasattr(type(value), "__torch_function__") and hasattr(value, "tolist"):
            return repr((value.dtype, value.tolist()))
        if self._is_users_function(value):
            return self._function_text(value)
        if (inner := _unwrapped(value)) is not value and self._is_users_function(inner):
            return type(value).__name__ + self._function_text(inner)
        return None

    def _function_text(self, function: FunctionType) -> str:
        code = function.__code__
        if function in self._open:
            return code.co_qualname
        self._open.append(function)
        try:
            self._visit_function(function)
            written = self.source.code(function.__globals__.get("__name__", ""), code.co_qualname)
            # Bytecode changes with Python's version, so it stands only for code with no source.
            body = None if written == instructions(code) else instructions(code)
            held = self._required_digest([_closure(function), _defaults(function)])
            return repr((code.co_qualname, body, held))
        finally:
            self._open.pop()

    def _required_digest(self, value: Any) -> str:
        if (digest := self._digest(value)) is None:
            raise pickle.PicklingError
        return digest


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, stand_in: Callable[[Any], str | None]) -> None:
        super().__init__(file, protocol=4)
        self.fast, self.stand_in = True, stand_in  # `fast` ignores which equal parts are shared

    def persistent_id(self, value: Any) -> str | None:
        return self.stand_in(value)


def _file(function: FunctionType) -> str:
    return function.__code__.co_filename


def _unwrapped(value: Any) -> Any:
    if isinstance(value, property | cached_property):
        value = value.fget if isinstance(value, property) else value.func
    return inspect.unwrap(value) if callable(value) or isinstance(value, classmethod) else value


def _attributes(kind: Any) -> list[tuple[str, Any]]:
    if not inspect.isclass(kind):
        return []
    private = vars(kind).get("__private_attributes__", {})
    own = {**vars(kind), **{name: attribute.default for name, attribute in private.items()}}
    return [(name, value) for name, value in own.items() if name not in NOT_VALUES]


def _closure(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if name != "__class__"}


def _defaults(function: FunctionType) -> list[Any]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def _compiled(expression: ast.expr) -> CodeType:
    return compile(ast.fix_missing_locations(ast.Expression(expression)), "", "eval")


def _may_draw(code: CodeType, scope: Scope) -> bool:
    origins = (str(getattr(o[n], "__module__", "")) for o, n in references(code, scope))
    return any(map(MAY_DRAW.search, (*names_in(code), *origins)))
