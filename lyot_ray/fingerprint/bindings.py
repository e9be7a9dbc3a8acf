"""What a file's text says that each of its names holds."""

import ast
import inspect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from types import CodeType
from typing import Any

Binding = ast.expr | ast.FunctionDef | ast.ClassDef | str
"""An assigned expression, a definition, or the package that a name is imported from."""


@dataclass
class Bindings:
    """By qualified name, such as `SCALE` or `Focal.power`. Of several, the last one counts."""

    names: dict[str, Binding] = field(default_factory=dict)
    codes: dict[str, object] = field(default_factory=dict)
    assignments: Counter[str] = field(default_factory=Counter)

    def add(self, node: ast.AST, prefix: str = "") -> None:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            self.names[prefix + node.name] = node
            prefix += node.name + ("." if isinstance(node, ast.ClassDef) else ".<locals>.")
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package = (getattr(node, "module", None) or alias.name).partition(".")[0]
                self.names[prefix + (alias.asname or alias.name.partition(".")[0])] = package
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, node.value, prefix)
        for child in ast.iter_child_nodes(node):
            self.add(child, prefix)

    def _assign(self, target: ast.expr, value: ast.expr, prefix: str) -> None:
        if isinstance(target, ast.Name):
            self.names[prefix + target.id] = value
            self.assignments[prefix + target.id] += 1
        elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for part, own in zip(target.elts, value.elts, strict=False):
                self._assign(part, own, prefix)


@cache
def bindings_of(text: str) -> Bindings:
    bindings = Bindings()
    bindings.add(ast.parse(text))
    for code in nested(compile(text, "", "exec", dont_inherit=True)):
        bindings.codes[code.co_qualname] = instructions(code)
    return bindings


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from nested(constant)


def instructions(code: Any) -> object:
    """What a code object does, apart from where it stands in its file."""
    if isinstance(code, frozenset):
        return sorted(map(repr, code))
    if not inspect.iscode(code):
        return repr(code)
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return code.co_code, code.co_names, arguments, [instructions(c) for c in code.co_consts]
