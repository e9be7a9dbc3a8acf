"""What may change a value after the statement that makes it, as far as the user's text shows."""

import ast
import sys
from collections.abc import Iterator
from numbers import Number

from lyot_ray.fingerprint.bindings import bindings_of
from lyot_ray.fingerprint.source import SPACE_MODULE, Source, is_users, statements_of

MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
REBINDERS = {"exec", "globals", "setattr", "vars"}
DEFINITIONS = (ast.ClassDef, ast.FunctionDef)


def is_state(source: Source, place: str) -> bool:
    """Whether the hashed functions themselves write to it, as to a cache or a counter."""
    nodes = (node for statement in source.statements for node in ast.walk(statement))
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    written = {name for function in functions for name in _written_by(function)}
    return place.rpartition(".")[2] in written


def is_left_alone(source: Source, module: str, place: str, value: object) -> bool:
    """Whether it is assigned once, and no code but the hashed could have changed it since."""
    if bindings_of(source.texts[module]).assignments[place] > 1:
        return False
    if not module.startswith(SPACE_MODULE) and not hasattr(sys.modules["__main__"], "__file__"):
        return False  # a notebook's cells may have, and we can't read those
    name, ways_in = place.rpartition(".")[2], set(REBINDERS)
    if not isinstance(value, Number | str | None):
        ways_in.add(name)
    if is_state(source, place):
        ways_in |= {each.name for each in source.statements if isinstance(each, ast.FunctionDef)}
    for is_own, statement in _statements_that_see(module):
        is_plain = isinstance(statement, (*DEFINITIONS, ast.Assign, ast.AnnAssign))
        if isinstance(statement, ast.ClassDef) or (is_plain and statement in source.statements):
            continue
        for node in ast.walk(statement):
            word = getattr(node, "id", None) or getattr(node, "attr", None)
            is_store = isinstance(getattr(node, "ctx", None), ast.Store)
            rebinds = is_store and word == name and (is_own or isinstance(node, ast.Attribute))
            if word in ways_in or rebinds:
                return False
    return True


def _statements_that_see(module: str) -> Iterator[tuple[bool, ast.stmt]]:
    """Those of the module itself, and of the user's other files that import from it."""
    for name, other in list(sys.modules.items()):
        if name == module or (is_users(other) and not module.startswith(SPACE_MODULE)):
            try:
                statements = statements_of(other)
            except SyntaxError:  # it never ran, or has been broken since it did
                continue
            nodes = (node for each in statements for node in ast.walk(each))
            imports = (ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom))
            if name == module or any(module.rpartition(".")[2] in each for each in imports):
                yield from ((name == module, each) for each in statements)


def _written_by(function: ast.FunctionDef) -> Iterator[str]:
    for node in ast.walk(function):
        match node:
            case ast.Global(names):
                yield from names
            # An instance's own attribute hides no global, nor its class's, of that name.
            case ast.Attribute(owner, name, ast.Store()) if ast.unparse(owner) != "self":
                yield name
            case ast.Subscript(owner, _, ast.Store()) | ast.Call(ast.Name("next"), [owner]):
                yield ast.unparse(owner).rpartition(".")[2]
            case ast.Call(ast.Attribute(owner, method)) if method in MUTATORS:
                yield ast.unparse(owner).rpartition(".")[2]
