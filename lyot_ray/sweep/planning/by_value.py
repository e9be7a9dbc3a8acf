"""The one way that a user's classes reach another process: by value, each with its hash."""

import functools
import io
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType
from typing import Any, NoReturn

import cloudpickle

from lyot_ray.errors import InputError
from lyot_ray.fingerprint import FIXED, class_fingerprint
from lyot_ray.fingerprint.code import imported_by, is_users
from lyot_ray.settings import Config, Variant, is_ours, register

INSTALLED = {"site-packages", "dist-packages"}
LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


def dumps(content: object) -> bytes:
    """Pickle `content`, with what its code needs and the classes that it chooses by name alone."""
    with refused_if_unsendable(), _users_code_by_value():
        (pickler := _Pickler(buffer := io.BytesIO())).dump(content)
        newest = (kind for job in Variant.__subclasses__() for kind in job.choices.values())
        named = [kind for kind in newest if not is_ours(kind) and kind.name in pickler.texts]
        pickler.dump(named)
        while imported := pickler.imported:
            pickler.imported = {}
            pickler.dump(imported)
        pickler.dump({kind: class_fingerprint(kind) for kind in (*pickler.classes, *named)})
    return buffer.getvalue()


def loads(sent: bytes) -> Any:
    unpickler, parts = pickle.Unpickler(buffer := io.BytesIO(sent)), []
    while buffer.tell() < len(sent):
        parts.append(unpickler.load())
    content, named, *imports, hashes = parts
    for modules in imports:
        sys.modules.update(modules)
    FIXED.update(hashes)
    for kind in [*hashes, *named]:  # those that a name chooses go last, as the newest
        os.environ.update(hashes[kind].environment)
        if issubclass(kind, Variant) and "name" in vars(kind):
            register(kind)
    return content


@contextmanager
def refused_if_unsendable() -> Iterator[None]:
    try:
        yield
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"the search space can't be sent to its workers: {error}") from None


class _Pickler(cloudpickle.Pickler):
    """A pickler that notes the user's classes, all text, and the modules their functions import."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: list[type] = []
        self.texts: set[str] = set()
        self.imported: dict[str, object] = {}
        modules = filter(_is_sent, list(sys.modules.values()))
        self._globals = {id(value) for module in modules for value in vars(module).values()}

    def persistent_id(self, value: Any) -> None:
        if type(value) is str:
            self.texts.add(value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Config) and not is_ours(type(value)):
            self.classes.append(type(value))
        elif isinstance(value, type) and getattr(value, "__pydantic_complete__", False):
            # pydantic keeps all the locals of the function that made a class, used or not.
            value.__pydantic_parent_namespace__ = None  # type: ignore[attr-defined]
        elif isinstance(value, FunctionType) and not _is_a_librarys(value):
            for module in filter(_is_sent, imported_by(value)):
                self.imported[module.__name__] = module
                if is_users(module):
                    cloudpickle.register_pickle_by_value(module)
        elif _is_sent(value):
            own = {name: each for name, each in vars(value).items() if name != "__builtins__"}
            return _SentModule, (self.globals_ref.setdefault(id(vars(value)), {}),), own
        elif type(value) in LOCKS:
            return _new_lock, (LOCKS[type(value)],)
        elif isinstance(value, functools._lru_cache_wrapper) and not _is_a_librarys(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        elif isinstance(value, io.IOBase) and id(value) in self._globals:
            return _LeftBehind, ()
        return super().reducer_override(value)


class _SentModule:
    """A module that shares its names with its functions, unlike one that cloudpickle sends."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.__dict__ = names


class _LeftBehind:
    """A module's open file, which a class that imports the module may never use."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError("an open file can't reach a worker: open it within a method")


def _new_lock(kind: str) -> object:
    return getattr(threading, kind)()


def _cached(function: FunctionType, options: dict[str, Any]) -> object:
    return functools.lru_cache(**options)(function)


def _is_a_librarys(function: Any) -> bool:
    module: Any = sys.modules.get(function.__module__)
    return hasattr(module, "__file__") and not _is_sent(module) and module.__name__ != "__main__"


def _is_sent(module: Any) -> bool:
    if isinstance(module, _SentModule):
        return True
    if not is_users(module):
        return False
    file = Path(module.__file__ or "__init__.py")
    return file.suffix == ".py" and not INSTALLED & set(file.parts)


@contextmanager
def _users_code_by_value() -> Iterator[None]:
    """Pickle would name a module for the workers to import, and they don't have the user's."""
    already = cloudpickle.list_registry_pickle_by_value()
    try:
        for name, module in list(sys.modules.items()):
            if is_users(module) and _is_sent(module) and name == module.__name__:
                cloudpickle.register_pickle_by_value(module)
        yield
    finally:
        for name in cloudpickle.list_registry_pickle_by_value() - already:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
