"""The runs that are yet to start, and which of them follow a run that has."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from lyot_ray.store.identity import sibling_key
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning.plan import PlannedRun


@dataclass(frozen=True)
class Siblings:
    """What a run is told as it starts: whose checkpoints may serve it, and who waits for it."""

    run_ids: Sequence[str]
    followers: Sequence[RunRow]


class RunQueue:
    def __init__(self, stored: Iterable[RunRow], *, share: bool) -> None:
        self.share = share
        self.waiting: dict[str, PlannedRun] = {}
        self._leader_of: dict[str, str] = {}
        self._siblings: dict[str, dict[str, None]] = defaultdict(dict)
        for row in stored:
            self._siblings[sibling_key(row)][row.run_id] = None

    def add(self, runs: Iterable[PlannedRun]) -> None:
        for run in runs:
            self.waiting[run.row.run_id] = run
            self._siblings[sibling_key(run.row)][run.row.run_id] = None

    def ready(self) -> Iterator[PlannedRun]:
        """Those that follow no sibling, in their planned order."""
        return (run for run_id, run in self.waiting.items() if run_id not in self._leader_of)

    def has_ready(self) -> bool:
        return len(self.waiting) > len(self._leader_of)

    def has_followers(self, run_id: str) -> bool:
        return run_id in self._leader_of.values()

    def take(self, run: PlannedRun) -> Siblings | None:
        """Start a run that is ready. Its siblings that were ready too now follow it."""
        del self.waiting[run.row.run_id]
        if not self.share:
            return None
        siblings = list(self._siblings[sibling_key(run.row)])
        followers = list(filter(self._is_ready, siblings))
        self._leader_of.update(dict.fromkeys(followers, run.row.run_id))
        return Siblings(siblings, [self.waiting[run_id].row for run_id in followers])

    def release(self, leader: str, *, still_following: Collection[str] = ()) -> None:
        self._leader_of = {
            follower: its_leader
            for follower, its_leader in self._leader_of.items()
            if its_leader != leader or follower in still_following
        }

    def drop(self, is_unwanted: Callable[[PlannedRun], bool]) -> list[PlannedRun]:
        dropped = list(filter(is_unwanted, self.waiting.values()))
        for run in dropped:
            del self.waiting[run.row.run_id]
            self._leader_of.pop(run.row.run_id, None)
        return dropped

    def _is_ready(self, run_id: str) -> bool:
        return run_id in self.waiting and run_id not in self._leader_of
