"""Hashes of what a user brings, code or files, so that a changed one can't pass for the old."""

import ast
import hashlib
import inspect
import linecache
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import ModuleType

DIGITS = 12
LIBRARY_FOLDERS = (
    Path(__file__).parent,
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
)


def file_fingerprint(path: Path) -> str:
    status = path.stat()
    return _content_hash(path, status.st_size, status.st_mtime_ns)


@cache
def _content_hash(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGITS]


@cache
def source_fingerprint(kind: type) -> str:
    """A hash of a class, and of the helpers and constants that it uses in the user's own files.

    Comments, layout and the rest of the file don't count, so adding an arm renames no run.
    """
    pieces: dict[tuple[str, str], str] = {}
    module = sys.modules.get(kind.__module__)
    if module is not None:
        _collect(module, kind.__qualname__.partition(".")[0], pieces)
    # A class typed at a prompt has no file, but its methods have code.
    code = (m.__code__ for m in vars(kind).values() if inspect.isfunction(m))
    compiled = [(c.co_code, c.co_names, _constants(c)) for c in code]
    text = sorted(pieces.values()) if pieces else compiled
    return hashlib.sha256(repr(text).encode()).hexdigest()[:DIGITS]


def _constants(code: object) -> list[object]:
    return [_constants(c) if inspect.iscode(c) else c for c in getattr(code, "co_consts", ())]


def _collect(module: ModuleType, name: str, pieces: dict[tuple[str, str], str]) -> None:
    """Add the top-level statements that bind `name`, then those of every name they use."""
    if (module.__name__, name) in pieces:
        return
    for statement in _statements(module):
        if isinstance(statement, ast.ImportFrom):
            _follow_import(module, statement, name, pieces)
        elif isinstance(statement, ast.Import):
            if any(name == (a.asname or a.name.partition(".")[0]) for a in statement.names):
                for alias in statement.names:
                    _collect_whole(sys.modules.get(alias.name), pieces)
        elif name in _bound_names(statement):
            key = (module.__name__, name)
            pieces[key] = pieces.get(key, "") + ast.unparse(statement)
            for node in ast.walk(statement):
                if isinstance(node, ast.Name):
                    _collect(module, node.id, pieces)
                elif isinstance(node, ast.ImportFrom | ast.Import):  # within a function
                    for imported in [getattr(node, "module", None), *(a.name for a in node.names)]:
                        _collect_sibling(module, imported, pieces)


def _follow_import(
    module: ModuleType, statement: ast.ImportFrom, name: str, pieces: dict[tuple[str, str], str]
) -> None:
    package = (
        (module.__package__ or "").rsplit(".", statement.level - 1)[0] if statement.level else ""
    )
    origin = sys.modules.get(".".join(filter(None, [package, statement.module])))
    for alias in statement.names:
        if (
            origin
            and _is_users(origin)
            and name in (alias.asname or alias.name, alias.name == "*" and name)
        ):
            value = vars(module).get(name)
            if isinstance(value, ModuleType):
                _collect_whole(value, pieces)
            else:
                _collect(origin, name if alias.name == "*" else alias.name, pieces)


def _collect_whole(module: ModuleType | None, pieces: dict[tuple[str, str], str]) -> None:
    if module and _is_users(module):
        for statement in _statements(module):
            for name in _bound_names(statement):
                _collect(module, name, pieces)


def _collect_sibling(
    module: ModuleType, name: str | None, pieces: dict[tuple[str, str], str]
) -> None:
    file = Path(str(module.__file__)).with_name(f"{name}.py")
    if file.is_file():
        pieces[str(name), ""] = ast.unparse(ast.parse(file.read_bytes()))


def _is_users(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    return bool(file) and not any(Path(str(file)).is_relative_to(f) for f in LIBRARY_FOLDERS)


@cache
def _statements(module: ModuleType) -> list[ast.stmt]:
    file = getattr(module, "__file__", None) or ""
    linecache.checkcache(file)
    return ast.parse("".join(linecache.getlines(file))).body if file.endswith(".py") else []


def _bound_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    defined = {node.name for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    looped = {
        id(name)
        for node in nodes
        if isinstance(node, ast.comprehension)
        for name in ast.walk(node.target)
    }
    stored = (n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    return defined | {node.id for node in stored if id(node) not in looped}
