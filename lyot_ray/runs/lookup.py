"""A RUN is a run's id, a prefix of it that is unique, or SWEEP/ARM/SEED. It may end in @EPOCH.

In place of the EPOCH, `best` and `last` name those of the run's weights.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from lyot_ray.analysis.grids import config_labels
from lyot_ray.errors import InputError, warn
from lyot_ray.records import best_epoch, best_of_all
from lyot_ray.store.fetch import CONFIG_NAME, TOKENIZER_NAMES
from lyot_ray.store.folder import SweepFolder, by_epoch
from lyot_ray.store.identity import without_superseded
from lyot_ray.store.location import Location
from lyot_ray.store.reading import (
    all_sweeps,
    current_runs,
    files_by_key,
    is_whole,
    read_history,
    read_runs,
    read_whole_file,
    rows_in,
)
from lyot_ray.store.schema import RunRow

ANY, DAMAGED = "*", "damaged"
BEST, LAST = "best", "last"
MOST_MATCHES = 5
CHECKPOINT_ENDINGS = (".pt", ".safetensors", "/")
REPOSITORY, ID_OR_SEED = re.compile(r"[\w.-]+(/[\w.-]+)?"), re.compile("[0-9a-f]+")


class UnknownRunError(InputError):
    pass


@dataclass(frozen=True)
class StoredRun:
    """A run in the store. `epoch` is the one that `RUN@EPOCH` asked for, which has a checkpoint."""

    folder: SweepFolder
    row: RunRow
    epoch: int | None = None

    def __str__(self) -> str:
        at = f"@{self.epoch}" if self.epoch else ""
        return f"{self.folder.name}/{self.row.arm}/{self.row.seed}{at} ({self.row.run_id})"

    def at(self, epoch: int | str | None) -> "StoredRun":
        if isinstance(epoch, str):
            epoch = self._best_epoch() if epoch == BEST else self._last_epoch()
        if epoch is not None and epoch not in (saved := self._saved()):
            raise InputError(
                f"the run {self} has no checkpoint of epoch {epoch}, only of "
                f"{', '.join(map(str, sorted(saved)))}; logging.keep_every keeps more"
            )
        return replace(self, epoch=epoch)

    def checkpoint(self) -> Location:
        """The checkpoint of `epoch`, or else the one that the run's setting `tested` names."""
        epoch = self.epoch or self.at(json.loads(self.row.config).get("tested", LAST)).epoch
        return self._saved()[epoch or 0]

    def _last_epoch(self) -> int:
        newest = max(self._saved())
        if newest < self.row.epochs:
            self._check_is_its_own(newest)
            warn(
                f"the run {self} reached epoch {self.row.epochs}, but its newest checkpoint "
                f"is of epoch {newest}, so that is used"
            )
        return newest

    def _best_epoch(self) -> int:
        history, forked_at = read_history(self.folder, self.row.run_id), self.row.forked_at
        if not (recorded := [epoch for epoch in self._saved() if epoch <= len(history)]):
            raise InputError(f"the run {self} has no validation scores to choose its best by")
        epoch, best = best_epoch(recorded, history, forked_at), best_of_all(history, forked_at)
        if epoch != best:
            self._check_is_its_own(epoch)
            warn(
                f"the run {self} was best at epoch {best}, of which it has no checkpoint, "
                f"so that of epoch {epoch} is used"
            )
        return epoch

    def _check_is_its_own(self, epoch: int) -> None:
        if epoch <= self.row.forked_at:
            raise InputError(f"the fork {self} has no checkpoints of its own, only its parent's")

    def _saved(self) -> dict[int, Location]:
        if saved := by_epoch(self.folder.checkpoints(self.row.run_id)):
            return saved
        why = "they were deleted or left behind" if self.row.epochs else "it has trained no epoch"
        raise InputError(f"the run {self} has no checkpoints: {why}")


class NamedRuns:
    """What `init.checkpoint` and `fork` mean in a results folder. Each name is looked up once."""

    def __init__(self, results: Location) -> None:
        self.results = results
        self._checkpoints = cache(partial(checkpoint_source, results=results))
        self._runs = cache(partial(find_run, results))

    def checkpoint(self, name: str) -> str:
        return self._checkpoints(name)

    def fork(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """A fork's settings, with the parent's id.

        A stored config has that id already, and may outlive the parent.
        """
        name, epoch = _without_epoch(str(given["run"]))
        if (epoch := given.get("epoch", epoch)) is None:
            raise InputError(f"fork takes RUN@EPOCH, such as {name}@10, and not {name!r}")
        if epoch in (BEST, LAST):
            epoch = self._runs(name).at(epoch).epoch
        if re.fullmatch("[0-9a-f]{12}", name):
            return {**given, "run": name, "epoch": epoch}
        parent = self._runs(name)
        found = {"run": parent.row.run_id, "epoch": epoch, "sweep": parent.folder.name}
        return found | {"named": str(given["run"])}


def _without_epoch(name: str) -> tuple[str, int | str | None]:
    run, at, epoch = name.rpartition("@")
    if at and epoch in (BEST, LAST):
        return run, epoch
    return (run, int(epoch)) if at and epoch.isdecimal() else (name, None)


def find_run(results: Location, name: str, *, even_damaged: bool = False) -> StoredRun:
    name, epoch = _without_epoch(name)
    damaged = _damaged(results, name)
    found = _matches(results, name, may_be_none=bool(damaged))
    if even_damaged or not found:
        found += damaged
    first, *others = found
    if first in damaged and not even_damaged:
        read_whole_file(first.folder.file("runs", first.row.run_id), "runs")  # raises
    if others:
        names = [f"{run.folder.name}/{run.row.run_id}" for run in found]
        labels = {"": DAMAGED} | config_labels(run.row for run in found if run not in damaged)
        each = (
            f"{full} ({labels[run.row.config_id]}, seed {run.row.seed})"
            for full, run in zip(names[:MOST_MATCHES], found, strict=False)
        )
        more = ", ..." if len(found) > MOST_MATCHES else ""
        raise InputError(f"{name!r} fits {len(found)} runs; name one of: {', '.join(each)}{more}")
    return first.at(epoch)


def find_runs(
    results: Location, names: Sequence[str], *, even_damaged: bool = False
) -> list[StoredRun]:
    """The runs that the names mean, each once. `*` in place of an ARM or a SEED means all."""
    found: list[StoredRun] = []
    for name in names:
        pattern, epoch = _without_epoch(name)
        if ANY in pattern.split("/")[1:]:
            found += [run.at(epoch) for run in _matches(results, pattern)]
        else:
            found.append(find_run(results, name, even_damaged=even_damaged))
    return list({(run.folder.name, run.row.run_id, run.epoch): run for run in found}.values())


class Pretrained(NamedTuple):
    """A name that can only be a pretrained model's: a folder, or a repository on the Hub."""

    name: str
    no_run: str = ""
    """Why it is no run, for the error if it is no model either."""

    def __str__(self) -> str:
        return self.name


def pretrained_named(name: str, results: Location) -> Pretrained | None:
    """A run or a checkpoint comes first. A name that is shaped like a RUN never goes to the Hub."""
    if (folder := Path(os.path.expanduser(name))).exists():
        return Pretrained(name) if _holds_a_pretrained_model(folder) else None
    first, last = name.split("/")[0], name.split("/")[-1]
    if not REPOSITORY.fullmatch(name) or ID_OR_SEED.fullmatch(last) or _is_a_place(name):
        return None
    if any(each.name == first for each in all_sweeps(results)):
        return None
    return Pretrained(name, f"no run is named {name!r} in {results}")


def _holds_a_pretrained_model(folder: Path) -> bool:
    """Another tool's GPT-2 of graphs has no tokenizer, and an export of ours has its settings."""
    config = folder / CONFIG_NAME
    has_tokenizer = any((folder / name).is_file() for name in (*TOKENIZER_NAMES, "vocab.json"))
    return has_tokenizer and config.is_file() and b'"lyot_ray"' not in config.read_bytes()


def find_models(results: Location, names: Sequence[str]) -> list[StoredRun | Pretrained | str]:
    """The runs that the names mean, and then any pretrained models and checkpoints."""
    others: dict[str, Pretrained | str] = {}
    for name in names:
        if found := pretrained_named(name, results):
            others[name] = found
        elif _is_a_place(name):
            others[name] = name
    return [*find_runs(results, [name for name in names if name not in others]), *others.values()]


def _is_a_place(name: str) -> bool:
    is_a_path = name.startswith(("/", ".", "~")) or name.endswith(CHECKPOINT_ENDINGS)
    return "://" in name or is_a_path or os.path.exists(name)


def run_or_place(name: str, results: Location) -> StoredRun | str:
    """The run that a RUN names. A path or an address stays as it is."""
    if _is_a_place(name):
        return _newest_if_a_runs_folder(name)
    try:
        return find_run(results, name)
    except UnknownRunError as error:
        raise InputError(f"there is no checkpoint at {name}, and {error}") from None


def checkpoint_source(name: str, results: Location) -> str:
    found = run_or_place(name, results)
    return found.checkpoint().address if isinstance(found, StoredRun) else found


def _newest_if_a_runs_folder(name: str) -> str:
    if os.path.isdir(os.path.expanduser(name)) and by_epoch(place := Location.parse(name)):
        results, *parts = place.path.rsplit("/", 3)
        if parts[1:2] == ["checkpoints"] and not parts[0].startswith("."):
            folder = SweepFolder(Location(results or "/"), parts[0])
            for row in read_runs(folder, place.name):
                return StoredRun(folder, row).at(LAST).checkpoint().address
    return name


def _damaged(results: Location, name: str) -> list[StoredRun]:
    """The runs whose id begins with `name` and whose row can't be read, each with a blank row."""
    sweep, slash, prefix = name.rpartition("/")
    blank = dict.fromkeys(("config_id", "arm", "profile", "curriculum", "loss", "staging"), "")
    blank |= {"varied": "{}", "config": "{}", "status": DAMAGED}
    unset: dict[str, Any] = dict.fromkeys(("seed", "gate", "threshold", "max_epochs")) | blank
    return [
        StoredRun(folder, RunRow(sweep=folder.name, run_id=key, **unset))
        for folder in all_sweeps(results)
        if prefix and (not slash or folder.name == sweep)
        for key, (file, *_) in files_by_key(folder, "runs").items()
        if key.startswith(prefix) and not is_whole(file, "runs")
    ]


def _matches(results: Location, name: str, *, may_be_none: bool = False) -> list[StoredRun]:
    folders = all_sweeps(results)
    sweep, slash, rest = name.partition("/")
    within = [folder for folder in folders if not slash or folder.name == sweep]
    search = _by_arm if "/" in rest else _by_id
    found = [StoredRun(f, row) for f in within for row in search(f, rest if slash else name)]
    if not found and not may_be_none:
        nearest = ", ".join(_nearest(within or folders, name))
        advice = f"the nearest: {nearest}" if nearest else "it holds no runs"
        raise UnknownRunError(f"no run is named {name!r} in {results}; {advice}")
    return found


def _by_id(folder: SweepFolder, prefix: str) -> list[RunRow]:
    files = files_by_key(folder, "runs") if prefix else {}
    wanted = [each[0] for key, each in files.items() if key.startswith(prefix)]
    return current_runs(folder, rows_in(folder, wanted))


def _by_arm(folder: SweepFolder, arm_and_seed: str) -> list[RunRow]:
    """The rows that ARM/SEED means. The ARM may be a label, or anything that `--versus` takes."""
    arm, _, seed = arm_and_seed.rpartition("/")
    rows = current_runs(folder)
    if arm != ANY:
        rows = without_superseded(rows)
    labels = config_labels(rows)
    configs = {key for key, label in labels.items() if str(label) == arm}
    if not configs:
        configs = {key for key, label in labels.items() if arm == ANY or label.answers_to(arm)}
    found = (row for row in rows if row.config_id in configs and seed in (str(row.seed), ANY))
    return sorted(found, key=lambda row: (row.arm, labels[row.config_id].order, row.seed))


def _nearest(folders: Sequence[SweepFolder], name: str) -> list[str]:
    def spellings() -> Iterator[tuple[str, str]]:
        for folder in folders:
            labels = config_labels(rows := current_runs(folder))
            for row in rows:
                by_arm = f"{folder.name}/{labels[row.config_id]}/{row.seed}"
                yield by_arm, by_arm
                yield by_arm.partition("/")[2], by_arm
                yield f"{folder.name}/{row.run_id}", by_arm
                yield row.run_id, f"{row.run_id} ({by_arm})"

    known = dict(spellings())
    close = get_close_matches(name, known, 4 * MOST_MATCHES, cutoff=0)
    return list(dict.fromkeys(known[each] for each in close))[:3]
