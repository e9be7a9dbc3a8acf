"""The source of a user's class, with the helpers and constants that it names in their files."""

import ast
import hashlib
import inspect
import linecache
import sys
import sysconfig
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, ModuleType

from lyot_ray.fingerprint.bindings import Binding, bindings_of

DIGITS = 12
SPACE_MODULE = "__space__"
"""How the name begins under which a search-space file runs."""
LIBRARY_FOLDERS = (
    Path(__file__).parents[1],
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
)


@dataclass(frozen=True)
class Source:
    """`digest` hashes the top-level statements in `names`, by module. `""` is a whole module.

    A class typed at a prompt has no file, so there it hashes the code of `typed_methods`.
    """

    digest: str
    names: frozenset[tuple[str, str]]
    texts: dict[str, str]
    typed_methods: list[CodeType]

    def binding(self, module: str, place: str) -> Binding | None:
        """What the hashed text binds a qualified name to. An import needn't be part of it."""
        found = bindings_of(self.texts.get(module, "")).names.get(place)
        return found if isinstance(found, str) or self._covers(module, place) else None

    def code(self, module: str, place: str) -> object:
        codes = bindings_of(self.texts.get(module, "")).codes
        return codes.get(place) if self._covers(module, place) else None

    @cached_property
    def statements(self) -> list[ast.stmt]:
        """Those that are hashed."""
        return [
            statement
            for module, text in self.texts.items()
            for statement in _parsed(text)
            if any(self._covers(module, bound) for bound in _bound_names(statement))
        ]

    def _covers(self, module: str, place: str) -> bool:
        return not self.names.isdisjoint([(module, ""), (module, place.partition(".")[0])])


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:DIGITS]


@cache
def source_of(kind: type) -> Source:
    """Comments, layout and the rest of a file don't count, so adding an arm renames no run."""
    pieces: dict[tuple[str, str], str] = {}
    module = sys.modules.get(kind.__module__)
    if module is not None:
        _collect(module, kind.__qualname__.partition(".")[0], pieces)
    if module is None or not pieces:
        code = [m.__code__ for m in vars(kind).values() if inspect.isfunction(m)]
        compiled = [(c.co_code, c.co_names, _constants(c)) for c in code]
        return Source(short_hash(compiled), frozenset(), {}, code)
    beside = Path(str(module.__file__)).parent
    files = {
        name: getattr(sys.modules.get(name), "__file__", None) or str(beside / f"{name}.py")
        for name, _ in pieces
    }
    texts = {name: _text(file) for name, file in files.items()}
    return Source(short_hash(sorted(pieces.values())), frozenset(pieces), texts, [])


def _constants(code: object) -> list[object]:
    return [_constants(c) if inspect.iscode(c) else c for c in getattr(code, "co_consts", ())]


def _collect(module: ModuleType, name: str, pieces: dict[tuple[str, str], str]) -> None:
    """Add the top-level statements that bind `name`, then those of every name they use."""
    if (module.__name__, name) in pieces:
        return
    for statement in statements_of(module):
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
            and is_users(origin)
            and name in (alias.asname or alias.name, alias.name == "*" and name)
        ):
            value = vars(module).get(name)
            if isinstance(value, ModuleType):
                _collect_whole(value, pieces)
            else:
                _collect(origin, name if alias.name == "*" else alias.name, pieces)


def _collect_whole(module: ModuleType | None, pieces: dict[tuple[str, str], str]) -> None:
    if module and is_users(module):
        for statement in statements_of(module):
            for name in _bound_names(statement):
                _collect(module, name, pieces)


def _collect_sibling(
    module: ModuleType, name: str | None, pieces: dict[tuple[str, str], str]
) -> None:
    file = Path(str(module.__file__)).with_name(f"{name}.py")
    if file.is_file():
        pieces[str(name), ""] = ast.unparse(ast.parse(file.read_bytes()))


def is_users(module: object) -> bool:
    file = isinstance(module, ModuleType) and getattr(module, "__file__", None)
    return bool(file) and not is_library_file(str(file))


@cache
def is_library_file(file: str) -> bool:
    return file.startswith("<frozen") or any(Path(file).is_relative_to(f) for f in LIBRARY_FOLDERS)


def statements_of(module: ModuleType) -> list[ast.stmt]:
    return _parsed(_text(getattr(module, "__file__", None) or ""))


def _text(file: str) -> str:
    linecache.checkcache(file)
    return "".join(linecache.getlines(file)) if file.endswith(".py") else ""


@cache
def _parsed(text: str) -> list[ast.stmt]:
    return ast.parse(text).body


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
