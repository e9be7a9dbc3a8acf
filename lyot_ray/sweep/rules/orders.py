"""What `Schedule` tells whoever carries it out."""

from collections.abc import Sequence
from dataclasses import dataclass

from lyot_ray.records import Outcome


@dataclass(frozen=True)
class Start:
    """Give the run a turn. It trains for its `followers` too, until it hands over to each."""

    run_id: str
    followers: Sequence[str]


@dataclass(frozen=True)
class Stop:
    """Ask the run's worker to pause it or to end it."""

    run_id: str
    request: Outcome


@dataclass(frozen=True)
class Record:
    """Write the ending that the run's worker couldn't."""

    run_id: str
    outcome: Outcome


@dataclass(frozen=True)
class End:
    """The run gets no more turns from this command."""

    run_id: str


@dataclass(frozen=True)
class GiveUp:
    """Say why no more runs like this one are started."""

    run_id: str
    why: str


class AddPoint:
    """A place is free, so ask the searcher for its next runs, if there is one."""


class AddSeeds:
    """All runs have ended, so add the seeds that a verdict needs, if one is wanted."""


class Leave:
    """Wait for the workers no longer."""


Order = Start | Stop | Record | End | GiveUp | AddPoint | AddSeeds | Leave
