"""What each run's gate did, and which runs trained identically. Both come from `metrics`."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lyot_ray.analysis.labels import flat_settings, is_identity
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_files
from lyot_ray.store.schema import RunRow
from lyot_ray.tasks.graphs import Ints

UNGATED = ("clock", "none")


@dataclass(frozen=True)
class Trace:
    """The stage that each epoch trained, and the exact bytes of its loss and accuracy."""

    stages: Ints
    last_stage: int
    values: bytes

    @classmethod
    def of(cls, metrics: pa.Table) -> Self:
        names = metrics["metric"]
        parts = {name.partition("/")[0] for name in names.unique().to_pylist()}
        scored_stages = [part for part in parts if part.startswith("stage")]
        rows = metrics.filter(pc.is_in(names, pa.array(["train/loss", "eval/acc"])))
        rows = rows.sort_by([("epoch", "ascending"), ("metric", "ascending")])
        firsts = np.unique(rows["epoch"].to_numpy(), return_index=True)[1]
        values = rows["value"].to_numpy().tobytes()
        return cls(rows["stage"].to_numpy()[firsts], len(scored_stages), values)

    @property
    def epochs_by_stage(self) -> Ints:
        return np.bincount(self.stages, minlength=self.last_stage + 1)

    @property
    def repeated_epochs(self) -> int:
        """Those at a stage that had been trained before, apart from the last stage."""
        return int((self.epochs_by_stage[: self.last_stage] - 1).clip(min=0).sum())

    @property
    def ends_sent_back(self) -> bool:
        """Whether it has trained the last stage, but its newest epoch was at an earlier one."""
        return bool(self.stages[-1] < self.last_stage <= self.stages.max())


def read_traces(folder: SweepFolder, runs: Sequence[RunRow], step: int | None) -> dict[str, Trace]:
    """Of each run that has trained, up to `step` if there is one."""
    tables = read_files((folder.file("metrics", run.run_id) for run in runs), "metrics")
    traces = (Trace.of(t if step is None else t.filter(pc.field("step") <= step)) for t in tables)
    return {run.run_id: t for run, t in zip(runs, traces, strict=True) if len(t.stages)}


def held_epochs(run: RunRow, trace: Trace) -> int:
    """The epochs for which a gate kept the run at a stage, or sent it back."""
    return 0 if run.staging in UNGATED else trace.repeated_epochs


def identical_runs(runs: Iterable[RunRow], traces: Mapping[str, Trace]) -> set[frozenset[str]]:
    """Sets of run ids, of one seed each, that trained identically for as long as they all ran.

    Equal losses show that. A GPU doesn't repeat its rounding, so equal stages show it too,
    where the staging rule is all that differs.
    """
    recipes: dict[str, str] = {}
    alike: dict[object, list[tuple[bytes, str]]] = defaultdict(list)
    for run in runs:
        if trace := traces.get(run.run_id):
            if run.config_id not in recipes:
                recipes[run.config_id] = _all_but_staging(run)
            alike[run.seed].append((trace.values, run.run_id))
            alike[run.seed, recipes[run.config_id]].append((trace.stages.tobytes(), run.run_id))
    found = {chain for each in alike.values() for chain in _prefix_chains(each) if len(chain) > 1}
    return {chain for chain in found if not any(chain < other for other in found)}


def _all_but_staging(run: RunRow) -> str:
    settings = flat_settings({**json.loads(run.config), "staging": None})
    return repr(sorted((k, v) for k, v in settings.items() if is_identity(k) and v is not None))


def _prefix_chains(records: Iterable[tuple[bytes, str]]) -> Iterator[frozenset[str]]:
    """The names of each longest series of records in which one starts with the one before."""
    chain: list[tuple[bytes, str]] = []
    for record in sorted(records):
        if chain and not record[0].startswith(chain[-1][0]):
            yield frozenset(name for _, name in chain)
            chain = [earlier for earlier in chain if record[0].startswith(earlier[0])]
        chain.append(record)
    yield frozenset(name for _, name in chain)
