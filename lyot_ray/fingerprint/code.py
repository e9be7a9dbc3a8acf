"""Which code is the user's, and what a function of theirs says and refers to."""

import ast
import dis
import inspect
import linecache
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, module_from_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

LIBRARY_FOLDERS = (
    Path(__file__).parents[1],
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
)
INSTALL_FOLDERS = {"site-packages", "dist-packages"}
DEPENDENCIES = ("torch", "transformers", "numpy", "pydantic")


def is_users(module: object) -> bool:
    """Whether a module is the user's, by its file, or with no `__init__.py` by its folders."""
    names = vars(module) if isinstance(module, ModuleType) else {}
    places = [names["__file__"]] if names.get("__file__") else names.get("__path__", ())
    return not all(is_library_file(str(place)) for place in places)


@cache
def is_library_file(file: str) -> bool:
    """Whether a file belongs to Python, to lyot-ray or to an installed package, wherever it is."""
    path = Path(file)
    if file.startswith("<frozen") or any(map(path.is_relative_to, LIBRARY_FOLDERS)):
        return True
    if not path.is_absolute():
        return False
    if any(map(path.is_relative_to, _dependency_folders())):
        return True
    for spelling in {path, path.resolve()}:
        if not INSTALL_FOLDERS.isdisjoint(spelling.parts):
            return True
        if any(part.name in _installed_in(part.parent) for part in (spelling, *spelling.parents)):
            return True
    return False


@cache
def _dependency_folders() -> list[Path]:
    """The folders of `DEPENDENCIES`, which have no record of installation if built in place."""
    specs = filter(None, map(find_spec, DEPENDENCIES))
    return [Path(folder) for spec in specs for folder in spec.submodule_search_locations or ()]


@cache
def _installed_in(folder: Path) -> set[str]:
    """The names in `folder` that an installer's records list, as after `pip --target`."""
    names: set[str] = set()
    with suppress(OSError):
        for record in folder.glob("*.dist-info/RECORD"):
            names.update(re.findall(r"^[^/,\n]+", record.read_text("utf-8"), re.MULTILINE))
    return names


def source_of(code: CodeType) -> str:
    """A function's source without comments or layout, or its bytecode if no file has that code."""
    linecache.checkcache(code.co_filename)
    text, compiled = "".join(linecache.getlines(code.co_filename)), _instructions(code)
    return _sources(text).get(compiled, compiled)


@cache
def _sources(text: str) -> dict[str, str]:
    """The sources of a file's functions, by what they compile to."""
    try:
        tree, module = ast.parse(text), compile(text, "", "exec", dont_inherit=True)
    except SyntaxError:  # it has been edited since it ran
        return {}
    by_line: dict[int, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            line = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
            by_line[line] = "" if line in by_line else ast.unparse(node)  # of two, which is which?
    found = ((code, by_line.get(code.co_firstlineno)) for code in nested(module))
    return {_instructions(code): source for code, source in found if source}


def _instructions(code: Any) -> str:
    """What a code object does, apart from where it stands in its file."""
    if not inspect.iscode(code):
        return repr(sorted(map(repr, code)) if isinstance(code, frozenset) else code)
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars
    return repr([code.co_code, names, *map(_instructions, code.co_consts)])


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from nested(constant)


def _steps(code: CodeType) -> list[dis.Instruction]:
    steps = (step for each in nested(code) for step in dis.get_instructions(each))
    return [step for step in steps if step.opname != "EXTENDED_ARG"]


def globals_read(function: FunctionType) -> dict[str, Any]:
    loads = (s for s in _steps(function.__code__) if s.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    names = sorted({step.argval for step in loads} & function.__globals__.keys())
    return {name: function.__globals__[name] for name in names if not name.startswith("__")}


def imported_by(function: FunctionType) -> Iterator[Any]:
    """The modules that a function imports as it runs, of which the user's are imported now."""
    package, steps = function.__globals__.get("__package__"), _steps(function.__code__)
    for level, parts, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):  # the function may be ready for that
                name = resolve_name("." * level.argval + step.argval, package)
                top, *within = name.split(".")
                spec = None if top in sys.modules else find_spec(top)
                if is_users(module_from_spec(spec) if spec else sys.modules.get(top)):
                    __import__(name, fromlist=parts.argval)
                names = [".".join([top, *within[:n]]) for n in range(len(within) + 1)]
                names += [f"{name}.{part}" for part in parts.argval or ()]
                yield from (sys.modules[each] for each in names if each in sys.modules)
