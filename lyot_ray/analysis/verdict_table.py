"""Verdicts as a table for people."""

import math
from collections.abc import Iterator, Sequence

from lyot_ray.analysis.tables import Table, share_text
from lyot_ray.analysis.verdicts import NEEDS_QUESTIONS, TOO_FEW, UNRESOLVED, Verdict

COLUMNS = ("a against b", "on", "seeds", "a - b", "95% interval", "p", "a is")


def verdict_table(verdicts: Sequence[Verdict], title: str) -> Table:
    rows = [
        (
            *(f"{v.a} against {v.b}", "acc" if v.on == "test_acc" else v.on, v.seeds[0] or None),
            *(_signed(v, v.difference), _interval(v), share_text(v.p), v.verdict),
        )
        for v in verdicts
    ]
    commands = "\n".join(dict.fromkeys(v.command for v in verdicts if v.command))
    settles = ("To settle what is waiting:", commands) if commands else None
    return Table(COLUMNS, rows, title, list(dict.fromkeys(_notes(verdicts))), settles)


def _notes(verdicts: Sequence[Verdict]) -> Iterator[str]:
    tests = " and ".join(sorted({v.test for v in verdicts}))
    widened = (
        " widened for the questions' noise and" if any(v.on != "steps" for v in verdicts) else ""
    )
    yield (
        f"p and the interval: {tests} permutation test across seeds,{widened} corrected for all "
        "of its looks and comparisons."
    )
    if any(v.on == "steps" for v in verdicts):
        yield "On steps, fewer is better, and an unsolved run counts as the budget."
    for v in verdicts:
        if v.verdict in (UNRESOLVED, TOO_FEW):
            facts = []
            if v.low is not None:
                facts.append(f"a difference outside {_interval(v)} is ruled out")
            if v.next_look:
                facts.append(f"the next look is at {v.next_look} seeds")
            if facts:
                yield f"{v.a} against {v.b}: {', and '.join(facts)}."
        if v.verdict == NEEDS_QUESTIONS:
            yield (
                f"{v.a} against {v.b}: all seeds answer the same questions, and another draw of "
                "as many could undo this gap. More seeds can't settle it: it needs more questions."
            )
        yield from v.warnings


def _signed(verdict: Verdict, value: float | None) -> str | None:
    return None if value is None else f"{value:+.{0 if verdict.on == 'steps' else 3}f}"


def _interval(verdict: Verdict) -> str | None:
    """A verdict's interval as text, rounded outwards.

    It is never rounded across 0, which would disagree with the verdict.
    """
    if verdict.low is None or verdict.high is None:
        return None
    scale = 1 if verdict.on == "steps" else 1000
    low, high = math.floor(round(scale * verdict.low, 6)), math.ceil(round(scale * verdict.high, 6))
    if verdict.low > 0:
        low = max(low, 1)
    if verdict.high < 0:
        high = min(high, -1)
    return f"{_signed(verdict, low / scale)} to {_signed(verdict, high / scale)}"
