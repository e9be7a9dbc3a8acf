"""The stopping rule: a run has not begun, is climbing, or is flat. It reads only the run's history.

A sweep's scheduler, `train` and `replay` all judge by `trend`.
"""

import math

import numpy as np
from pydantic import Field

from lyot_ray.records import Outcome, Status, Trend
from lyot_ray.settings import Config
from lyot_ray.store.curves import Curves
from lyot_ray.tasks.examples import Floats, Ints

STANDARD_ERRORS = 2.0
LARGE_RISE = 0.05
"""A rise that counts however the scores scatter: a run that swings so widely isn't flat."""
NEAR_CEILING = 0.995
CLEAR_RISE = 0.02
"""What a table calls a climb. The rule spares a run for half of that, which noise can make."""
BEGUN_AT = 0.15
"""The score above which a run has begun, on a scale from 0 at chance to 1 at the ceiling."""
FINDS_THE_RING = 0.5
"""The `set_acc` above which a stage's coverage is more than guessing."""
MOST_UNANSWERED, CURRICULUM_PATIENCE = 0.25, 3
"""A run can rest long at a gate, or before it names a candidate, and then climb at once.

Until it answers, it gets this many times the epochs that it took to reach its highest stage.
"""


class StallConfig(Config):
    """A score rises if a line through its window of latest epochs gains more than `gain`."""

    gain: float = Field(0.01, gt=0, le=1)
    factor: float = Field(1.4, ge=1)
    """The window reaches back to the run's epochs divided by this factor."""
    epochs: int = Field(12, ge=1)
    """The shortest window."""

    def window(self, epochs: int) -> int:
        return max(math.ceil(epochs - epochs / self.factor), self.epochs, 3)


DEFAULT_RULE = StallConfig()


def trend(curves: Curves, rule: StallConfig = DEFAULT_RULE) -> Trend:
    window = rule.window(len(curves))
    if not len(curves) or not _has_begun(curves, window):
        return Trend.NOT_BEGUN
    if len(curves) <= window or _has_more_to_show(curves, window):
        return Trend.CLIMBING
    scores = _scores(curves, window)
    rises = any(_any_rises(*scores, fit, rule.gain) for fit in _fits(curves, window))
    return Trend.CLIMBING if rises else Trend.FLAT


def outlook(curves: Curves) -> Trend:
    """What a table says of a run's end. The rule spares more runs than those whose scores rise."""
    found = trend(curves)
    # The rule waits for a whole window's mean, which lags behind a run that has just taken off.
    has_just_begun = found is Trend.NOT_BEGUN and len(curves) > 0 and _has_begun(curves, window=1)
    if found is not Trend.CLIMBING and not has_just_begun:
        return found
    if curves["eval/acc"][-1] >= NEAR_CEILING:
        return Trend.FLAT
    window = min(DEFAULT_RULE.window(len(curves)), len(curves))
    if _rises_clearly(curves, window):
        return Trend.CLIMBING
    since_its_highest_stage = len(curves) - int(curves.stages.argmax())
    had_time = since_its_highest_stage >= 2 * window and not _has_more_to_show(curves, window)
    return Trend.FLAT if had_time else Trend.TOO_SOON


def _rises_clearly(curves: Curves, window: int) -> bool:
    scores, variances = _scores(curves, window)
    # Learning to name any candidate is no climb.
    scores[0] = scores[0].clip(min=curves.scores["eval/acc"].chance or 0.5)
    fits = (fit for fit in _fits(curves, window) if len(fit) > len(np.unique(fit)) + 1)
    return any(_any_rises(scores, variances, fit, CLEAR_RISE) for fit in fits)


def stall(
    curves: Curves, rule: StallConfig | None, forked_at: int = 0, *, is_gated: bool
) -> Outcome | None:
    """A flat run stalls, unless its clock, or a user's staging rule, has stages still to come.

    A fork is judged only on a window of its own epochs.
    """
    if rule is None or len(curves) - rule.window(len(curves)) < forked_at:
        return None
    if trend(curves, rule) is not Trend.FLAT:
        return None
    if not is_gated and curves.stages.max() < curves.last_stage:
        return None
    since = curves.steps[-rule.window(len(curves)) - 1]
    return Outcome(Status.STALLED, f"no score has risen since step {since:,}")


def first_stall(
    curves: Curves, rule: StallConfig | None, forked_at: int = 0, *, is_gated: bool
) -> int | None:
    """The first epoch after which the run would have stalled."""
    epochs = range(1, len(curves) + 1)
    stalled = (n for n in epochs if stall(curves.until(n), rule, forked_at, is_gated=is_gated))
    return next(stalled, None)


def _has_begun(curves: Curves, window: int) -> bool:
    """Whether the run can take the first hop or answer, or has been through all its stages.

    The later stages prove nothing, as a model can score there by copying a candidate.
    """

    def is_above_chance(metric: str, usual_chance: float) -> bool:
        if (score := curves.scores.get(metric)) is None:
            return False
        chance = score.chance or usual_chance
        least = chance + BEGUN_AT * (curves.ceiling(metric) - chance)
        return bool(curves[metric][-window:].mean() > least)

    went_through = curves.stages[0] < curves.last_stage <= curves.stages.max()
    return (
        bool(went_through) or is_above_chance("stage0/acc", 0) or is_above_chance("eval/acc", 0.5)
    )


def _has_more_to_show(curves: Curves, window: int) -> bool:
    """Whether the run has just entered a new stage, or is partway and doesn't answer yet."""
    entered = int(curves.stages.argmax()) + 1
    unanswered = curves["eval/no_candidate"][curves.stages >= curves.last_stage]
    answers = bool((unanswered <= MOST_UNANSWERED).any())
    is_in_time = len(curves) < CURRICULUM_PATIENCE * entered
    return entered > len(curves) - window or (is_in_time and not answers)


def _scores(curves: Curves, window: int) -> tuple[Floats, Floats]:
    """Accuracy on the full task, and the means of the stages' scores, as [score, epoch].

    With each comes the variance that it owes to the draw of the validation graphs.
    """
    answers, stages = curves["eval/acc"][None, -window:], range(curves.scored_stages)
    graphs = curves.scores["eval/acc"].n or math.inf

    def pooled(*kinds: Floats) -> tuple[Floats, Floats]:
        variances = [(each * (1 - each)).mean() / graphs / len(each) for each in kinds]
        return np.array([each.mean(axis=0) for each in kinds]), np.array(variances)

    if not stages:
        return pooled(answers)
    exact, in_ring, coverage = (
        np.array([curves[f"stage{stage}/{metric}"][-window:] for stage in stages])
        for metric in ("acc", "set_acc", "coverage")
    )
    # Coverage also creeps up as a lost model spreads its guesses, so it counts only as far as the
    # search gets. Where it isn't taught, it passes no gate, and can help only the answer.
    counts = np.minimum.accumulate(in_ring.mean(axis=1)) > FINDS_THE_RING
    if curves.stages.max() < curves.last_stage:
        counts &= [curves.ceiling(f"stage{stage}/coverage") > 0 for stage in stages]
    return pooled(answers, exact, in_ring, coverage * counts[:, None])


def _fits(curves: Curves, window: int) -> list[Ints]:
    """Scores jump when a gate sends a run back, so a second fit gives each stage an intercept."""
    stages = curves.stages[-window:]
    return [np.zeros_like(stages), stages] if np.ptp(stages) else [stages]


def _any_rises(scores: Floats, variances: Floats, groups: Ints, gain: float) -> bool:
    """Whether a least-squares line rises by more than its scatter or the draw explains."""
    points = np.vstack([np.linspace(0, 1, len(groups)), scores])  # a slope is the window's rise
    for group in (distinct := np.unique(groups)):
        points[:, groups == group] -= points[:, groups == group].mean(axis=1, keepdims=True)
    x, y, freedom = points[0], points[1:], len(groups) - len(distinct) - 1
    if freedom < 1:
        return True
    rise = y @ x / (x @ x)
    scatter = np.square(y - rise[:, None] * x).sum(axis=1) / freedom
    errors = np.sqrt(np.maximum(scatter / (x @ x), variances))
    noise = np.minimum(STANDARD_ERRORS * errors, LARGE_RISE)
    return bool(np.any(rise > np.maximum(gain, noise)))
