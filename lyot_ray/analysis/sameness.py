"""When two runs of one seed have trained the same.

Equal losses show that they have. A GPU doesn't repeat its rounding, so equal stages show it too,
for runs that differ only in their pacing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lyot_ray.store.curves import Curves
from lyot_ray.store.identity import recipe, run_key
from lyot_ray.store.schema import RunRow

TRACED = ("train/loss", "eval/acc")

Trails = dict[tuple[int, str], bytes]
"""Records of a run, each with the same number of bytes for every epoch. Two runs have trained
the same for as long as any of their records with the same key agree."""


def trails(run: RunRow, curves: Curves) -> Trails:
    values = np.stack([curves.stages, *(curves[metric] for metric in TRACED)], axis=1)
    by_stages = {(run.seed, recipe(run)): curves.stages.tobytes()}
    return {(run.seed, "exact"): values.tobytes()} | by_stages


def common_epochs(runs: Sequence[RunRow], curves: Sequence[Curves]) -> int:
    """How many epochs two runs trained the same. A run's repeat has to match it exactly."""
    epochs = min(map(len, curves))
    ours, theirs = (trails(run, c.until(epochs)) for run, c in zip(runs, curves, strict=True))
    keys = [key for key in ours if key in theirs and epochs]
    if run_key(runs[0]) == run_key(runs[1]):
        keys = keys[:1]
    return max((_agreeing(ours[key], theirs[key], epochs) for key in keys), default=0)


def identical_runs(runs: Sequence[Trails]) -> set[frozenset[int]]:
    """The places of runs that trained the same for as long as they all ran."""
    alike = defaultdict(list)
    for place, own in enumerate(runs):
        for key, trail in own.items():
            alike[key].append((trail, place))
    found = {chain for each in alike.values() for chain in _prefix_chains(each) if len(chain) > 1}
    return {chain for chain in found if not any(chain < other for other in found)}


def _agreeing(ours: bytes, theirs: bytes, epochs: int) -> int:
    a, b = (np.frombuffer(each, np.uint8).reshape(epochs, -1) for each in (ours, theirs))
    return int((a == b).all(axis=1).cumprod().sum())


def _prefix_chains(records: Iterable[tuple[bytes, int]]) -> Iterator[frozenset[int]]:
    """The names of each longest series of records in which one starts with the one before."""
    chain: list[tuple[bytes, int]] = []
    for record in sorted(records):
        if chain and not record[0].startswith(chain[-1][0]):
            yield frozenset(name for _, name in chain)
            chain = [earlier for earlier in chain if record[0].startswith(earlier[0])]
        chain.append(record)
    yield frozenset(name for _, name in chain)
