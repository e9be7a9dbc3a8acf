"""What a table needs from each run's metrics: what its gate did, and its trend."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from lyot_ray.analysis.sameness import Trails, trails
from lyot_ray.config.trend import outlook
from lyot_ray.records import UNKNOWN_START, Score, Status, Trend
from lyot_ray.store.curves import Curves
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.parallel import in_batches
from lyot_ray.store.reading import read_curves
from lyot_ray.store.schema import RunRow
from lyot_ray.tasks.examples import Ints

UNGATED = ("clock", "none")


@dataclass(frozen=True)
class Reading:
    """A run's accuracy on so many `tasks`, and how often it wrote no possible answer."""

    accuracy: float
    tasks: int
    no_candidate: float


@dataclass(frozen=True)
class Trace:
    """A run's course, as a table needs it. `stages` has the stage that each epoch trained."""

    stages: Ints
    last_stage: int
    trails: Trails
    validation: Reading
    """The validation reading in the trace's last epoch."""
    trend: Trend
    """The trend at the run's end, even where the trace is cut short of that."""
    one_arm: float
    """The share of tasks in which the run's last thoughts followed one branch, or NaN."""
    chance: float | None
    """Chance on the test questions, or in a trace up to a step, on the validation questions."""
    cut: float
    """The share of the scored questions on which the model's text was cut off."""
    left_out: int
    """How many test questions the run or an ancestor had trained on."""
    has_unknown_start: bool

    @classmethod
    def of(cls, run: RunRow, whole: Curves, step: int | None) -> Self | None:
        curves = whole if step is None else whole.until(int((whole.steps <= step).sum()))
        if not len(curves):
            return None
        accuracy, neither = (float(curves[f"eval/{name}"][-1]) for name in ("acc", "no_candidate"))
        score = curves.scores.get("eval/acc", Score(0))
        validation = Reading(accuracy, score.n or 0, neither)
        found = Trend.FLAT if run.status == Status.SOLVED else outlook(whole)
        one_arm = curves["lens/one_arm" if step else "thoughts/one_arm"][-1]
        split = "test" if step is None else "eval"
        chance = curves.scores.get(f"{split}/acc", Score(0)).chance
        cut, left_out = (np.nan_to_num(curves[n][-1]) for n in (f"{split}/cut", "test/left_out"))
        stages, trail = curves.stages.copy(), trails(run, curves)
        facts = (
            validation,
            found,
            one_arm,
            chance,
            float(cut),
            int(left_out),
            UNKNOWN_START in curves.rows,
        )
        return cls(stages, curves.last_stage, trail, *facts)

    @property
    def epochs_by_stage(self) -> Ints:
        return np.bincount(self.stages, minlength=self.last_stage + 1)

    @property
    def repeated_epochs(self) -> int:
        """The epochs at a stage that had been trained before, apart from the last stage."""
        return int((self.epochs_by_stage[: self.last_stage] - 1).clip(min=0).sum())

    @property
    def ends_sent_back(self) -> bool:
        """Whether the run has trained the last stage, but its newest epoch was at a lower one."""
        return bool(self.stages[-1] < self.last_stage <= self.stages.max())


def read_traces(folder: SweepFolder, runs: Sequence[RunRow], step: int | None) -> dict[str, Trace]:
    """The trace of each run that has trained, up to `step` if there is one."""
    return dict(in_batches(partial(_traces, folder, step), runs, folder))


def _traces(
    folder: SweepFolder, step: int | None, runs: Sequence[RunRow]
) -> list[tuple[str, Trace]]:
    pairs = zip(runs, read_curves(folder, [run.run_id for run in runs]), strict=True)
    return [(run.run_id, trace) for run, curves in pairs if (trace := Trace.of(run, curves, step))]


def held_epochs(run: RunRow, trace: Trace) -> int:
    """The epochs for which a gate kept the run at a stage, or sent it back."""
    return 0 if run.staging in UNGATED else trace.repeated_epochs
