"""Search spaces, and the Python files that define them."""

import os
import sys
import traceback
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from numbers import Integral
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from lyot_ray.analysis.questions import Comparison
from lyot_ray.config.profiles import DEFAULT_PROFILES, PROFILES, Settings
from lyot_ray.config.resolve import explain
from lyot_ray.errors import InputError, unknown
from lyot_ray.provenance import PACKAGE
from lyot_ray.settings import native

# A wheel carries the bundled spaces inside the package; a checkout has them beside it.
BUNDLED = (PACKAGE if (PACKAGE / "search_spaces").is_dir() else PACKAGE.parent) / "search_spaces"
MOST_RUNS = 100_000


@dataclass(frozen=True, kw_only=True)
class SearchSpace:
    """Named arms over shared settings. Any value may be one of Ray Tune's grids or samplers.

    `name` is the sweep's, where the file's won't do.
    `seeds` is a count or a list. `samples` is how often samplers are drawn, or how many points a
    `searcher` proposes. `scheduler` is one of Tune's, which prunes runs beside our stopping rule.
    `comparisons` are the verdicts that the sweep's table gives, and their arms are never stopped
    early. `profiles` are those that the space suits:
    `--profile auto` takes the first that the hardware suits too.
    """

    name: str | None = None
    base: Settings = field(default_factory=dict)
    arms: Mapping[str, Settings] = field(default_factory=lambda: {"default": {}})
    seeds: int | Sequence[int] = 1
    samples: int = 1
    scheduler: Any = None
    searcher: Any = None
    comparisons: Sequence[Comparison] = ()
    profiles: Sequence[str] = DEFAULT_PROFILES
    _file: Path | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.arms, Mapping) or not self.arms:
            raise InputError("arms must be a dict of settings by name, with at least one arm")
        for name in self.arms:
            if not isinstance(name, str) or not name.strip() or not name.isprintable():
                raise InputError(f"an arm's name must be a line of text, not {name!r}")
        for name, settings in (("base", self.base), *self.arms.items()):
            if not isinstance(settings, Mapping):
                raise InputError(f"{name} must be a dict of settings, not {settings!r}")
        if not isinstance(self.samples, Integral) or self.samples < 1:
            raise InputError(f"samples must be 1 or more, not {self.samples!r}")
        checked_seeds(self.seeds)
        if not isinstance(self.profiles, list | tuple) or not self.profiles:
            raise InputError(f'profiles must be a list, such as ["scratch"], not {self.profiles!r}')
        for profile in map(str, self.profiles):
            if profile not in PROFILES:
                raise unknown("profile", profile, PROFILES)
        for comparison in self.comparisons:
            if not isinstance(comparison, Comparison):
                raise InputError(f"comparisons must be Comparison objects, not {comparison!r}")
            self.chosen_arms([comparison.a, comparison.b])

    @property
    def file(self) -> Path | None:
        """The file that the space was loaded from, if any."""
        return self._file

    @property
    def seed_list(self) -> list[int]:
        return checked_seeds(self.seeds)

    @property
    def compared_arms(self) -> set[str]:
        return {arm for comparison in self.comparisons for arm in (comparison.a, comparison.b)}

    def chosen_arms(self, names: Sequence[str]) -> dict[str, Settings]:
        for name in names:
            if name not in self.arms:
                raise unknown("arm", name, self.arms)
        return {name: arm for name, arm in self.arms.items() if name in names or not names}


def checked_seeds(given: int | Sequence[int]) -> list[int]:
    listed = range(number) if isinstance(number := native(given), int) else given
    if isinstance(listed, range) and listed[MOST_RUNS:]:
        raise InputError(f"a sweep can have at most {MOST_RUNS:,} runs, and so as many seeds")
    seeds = (
        list(listed) if isinstance(listed, Collection) and not isinstance(listed, Mapping) else []
    )
    if not seeds or not all(isinstance(seed, Integral) for seed in seeds):
        raise InputError(f"seeds must be a count or a list of seeds, not {given!r}")
    return list(map(int, seeds))


def find_space(name: str) -> Path:
    """The file at that path, or the bundled space of that name."""
    if Path(name := os.path.expanduser(name)).is_file():
        return Path(name).absolute()
    bundled = {file.stem: file for file in BUNDLED.glob("*.py")}
    if name in bundled:
        return bundled[name]
    if Path(name).is_dir():
        raise InputError(f"{name} is a folder, not a search-space file")
    if name.endswith(".py") or "/" in name:
        raise InputError(f"there is no file {name}; bundled spaces: {', '.join(sorted(bundled))}")
    raise unknown("search space", name, bundled)


def _run_file(file: Path) -> dict[str, object]:
    """Runs the file as Python would, with the modules beside it importable. Returns its names."""
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    # Each load has a module of its own, as a class's source is found through its module.
    unused = next(n for number in count(1) if (n := f"__space__{number}") not in sys.modules)
    module = sys.modules[unused] = ModuleType(unused)
    module.__file__, names = str(file), vars(module)
    try:
        exec(compile(file.read_bytes(), file, "exec"), names)
    except (Exception, SystemExit) as error:
        raise InputError(_describe(error, file)) from None
    return names


def load_space(file: Path) -> SearchSpace:
    spaces = {
        name: value for name, value in _run_file(file).items() if isinstance(value, SearchSpace)
    }
    if "space" not in spaces and len(spaces) != 1:
        raise InputError(f"{file.name} must define `space = SearchSpace(...)`")
    space = spaces.get("space") or spaces.popitem()[1]
    object.__setattr__(space, "_file", file)
    return space


def named_space(space: SearchSpace | str | os.PathLike[str]) -> tuple[SearchSpace, str]:
    """The space, and the name of its sweep."""
    if isinstance(space, SearchSpace):
        return space, space.name or "notebook"
    if not isinstance(space, str | os.PathLike):
        raise InputError(f"a sweep takes a SearchSpace or its file, not a {type(space).__name__}")
    loaded = load_space(file := find_space(os.fspath(space)))
    return loaded, loaded.name or file.stem


def load_classes(space: str | os.PathLike[str] | None) -> None:
    """Defines a file's classes in this process, if one is given. It needs no space."""
    if space:
        _run_file(find_space(os.fspath(space)))


def _describe(error: BaseException, file: Path) -> str:
    if isinstance(error, SyntaxError):
        name = Path(error.filename or file).name
        return f"{name}, line {error.lineno}: SyntaxError: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).parent == file.parent]
    place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}" if own else file.name
    if isinstance(error, ValidationError):
        return f"{place}: {error.title}: {explain(error)}"
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return f"{place}: {kind}{error}"
