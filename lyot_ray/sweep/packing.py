"""Turns a search space in memory, with the classes that it uses, into a search-space file."""

import io
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import cloudpickle

from lyot_ray.errors import InputError
from lyot_ray.fingerprint import PINNED, class_fingerprint
from lyot_ray.fingerprint.source import is_users
from lyot_ray.fingerprint.values import UnhashableError
from lyot_ray.settings import Config, Variant, is_ours, register
from lyot_ray.sweep.space import SearchSpace, find_space, load_space

PACKED_NAME = "packed_space.py"
UNNAMED_SWEEP = "notebook"
INSTALLED = {"site-packages", "dist-packages"}


@contextmanager
def space_as_file(space: SearchSpace | str | os.PathLike[str]) -> Iterator[tuple[Path, str]]:
    """Yields the file, and the name of its sweep."""
    if isinstance(space, SearchSpace):
        with tempfile.TemporaryDirectory(prefix="lyot-") as folder:
            yield pack(space, Path(folder)), space.name or UNNAMED_SWEEP
    elif isinstance(space, str | os.PathLike):
        file = find_space(os.fspath(space))
        yield file, load_space(file).name or file.stem
    else:
        raise InputError(f"a sweep takes a SearchSpace or its file, not a {type(space).__name__}")


def pack(space: SearchSpace, folder: Path) -> Path:
    """Each class goes with its hash, so its runs have the ids that they would have here."""
    try:
        with _users_code_by_value():
            (pickler := _ClassFinder(buffer := io.BytesIO())).dump(space)
            newest = [kind for job in Variant.__subclasses__() for kind in job.choices.values()]
            # A setting may choose a class by its name alone.
            named = [k for k in newest if not is_ours(k) and k.name.encode() in buffer.getvalue()]
            hashes = {kind: class_fingerprint(kind) for kind in (*pickler.found, *named)}
            content = cloudpickle.dumps((space, hashes, named))
    except UnhashableError as error:
        raise InputError(str(error)) from None
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"the search space can't be sent to its workers: {error}") from None
    file = folder / PACKED_NAME
    file.write_text(f"from {__name__} import unpack\n\nspace = unpack({content!r})\n")
    return file


def unpack(content: bytes) -> SearchSpace:
    space, hashes, named = pickle.loads(content)
    PINNED.update(hashes)
    for kind in [*hashes, *named]:  # those that a name chooses go last, as the newest
        if issubclass(kind, Variant) and "name" in vars(kind):
            register(kind)
    assert isinstance(space, SearchSpace)
    return space


class _ClassFinder(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.found: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Config) and not is_ours(type(value)):
            self.found.append(type(value))
        return super().reducer_override(value)


@contextmanager
def _users_code_by_value() -> Iterator[None]:
    """Pickle would name a module for the workers to import, and they don't have the user's."""
    already = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            file = Path(str(module.__file__) if is_users(module) else "")
            is_source = file.suffix == ".py" and not INSTALLED & set(file.parts)
            if is_source and name == module.__name__ and name not in already:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
