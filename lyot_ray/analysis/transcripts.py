"""The report's page of what models wrote: their wrong answers, and where two arms disagree."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from lyot_ray.analysis.compare import SweepComparison
from lyot_ray.analysis.groups import Group, benchmarks_of, best_first, named_groups
from lyot_ray.analysis.tables import printable
from lyot_ray.store.schema import RunRow

MOST_QUESTIONS, MOST_ARMS, MOST_LETTERS = 50, 24, 4000
Answer = dict[str, Any]


def transcript_parts(comparison: SweepComparison) -> list[str]:
    """The page's parts. There are none if no model writes more than its answer."""
    groups = [group for group in best_first(comparison.groups) if group.counted][:MOST_ARMS]
    if not any((run.test_tokens or 0) > 1 or g.is_on_text for g in groups for run in g.counted):
        return []
    sets = [None, *benchmarks_of(groups)]
    disagreements = (
        _disagreements(a.on(name), b.on(name))
        for a, b in _pairs(comparison, groups)
        for name in sets
    )
    sections = {
        "Where two arms disagree": disagreements,
        "Wrong answers": (_wrong(group.on(name)) for group in groups for name in sets),
    }
    note = (
        f'<p class="note">Each list has the first {MOST_QUESTIONS} such questions of one seed. '
        "The table <code>predictions</code> has them all.</p>"
    )
    parts = [note]
    for title, lists in sections.items():
        if found := "".join(lists):
            parts.append(f"<h2>{escape(comparison.title(title))}</h2>{found}")
    return parts


def _pairs(comparison: SweepComparison, groups: Sequence[Group]) -> list[tuple[Group, Group]]:
    """The arms of each planned comparison, or else the best arm with each other one."""
    named = ((named_groups(groups, v.a), named_groups(groups, v.b)) for v in comparison.verdicts)
    planned = {(a[0].label, b[0].label): (a[0], b[0]) for a, b in named if a and b}
    return list(planned.values()) or [(groups[0], other) for other in groups[1:]]


def _wrong(group: Group) -> str:
    if not group.counted:
        return ""
    answers = _answers(group, run := group.counted[0])
    wrong = [[(None, each)] for each in answers.values() if not each["correct"]]
    return _listed(
        f"{group.label}, {_place(group, run)}: {len(wrong):,} of {len(answers):,}", wrong
    )


def _disagreements(a: Group, b: Group) -> str:
    """The questions that one arm has right and the other wrong, on their first common seed."""
    runs = next(((x, y) for x in a.counted for y in b.counted if x.seed == y.seed), None)
    if runs is None:
        return ""
    ours, theirs = _answers(a, runs[0]), _answers(b, runs[1])
    differing = [
        [(a.label, ours[prompt]), (b.label, theirs[prompt])]
        for prompt in ours
        if prompt in theirs and ours[prompt]["correct"] != theirs[prompt]["correct"]
    ]
    wins = sum(each["correct"] for (_, each), _ in differing)
    summary = (
        f"{a.label} and {b.label}, {_place(a, runs[0])}: only the first is right on {wins:,}, "
        f"and only the second on {len(differing) - wins:,}"
    )
    return _listed(summary, differing)


def _answers(group: Group, run: RunRow) -> dict[str, Answer]:
    columns = ["prompt", "answer", "prediction", "text", "correct"]
    return {each["prompt"]: each for each in group.predictions(run).select(columns).to_pylist()}


def _place(group: Group, run: RunRow) -> str:
    return f"on {group.benchmark or 'the test split'}, seed {run.seed}"


def _listed(summary: str, questions: Sequence[Sequence[tuple[str | None, Answer]]]) -> str:
    if not questions:
        return ""
    blocks = "".join("".join(_question(each)) for each in questions[:MOST_QUESTIONS])
    return f"<details><summary>{escape(summary)}</summary>{blocks}</details>"


def _question(answers: Sequence[tuple[str | None, Answer]]) -> Iterator[str]:
    first = answers[0][1]
    yield f'<div class="question"><p>{_text(first["prompt"])}</p>'
    yield f'<p class="note">The answer is {_text(first["answer"])}</p><div class="texts">'
    for label, each in answers:
        mark = "right" if each["correct"] else "wrong"
        written = each["prediction"] if each["text"] is None else each["text"]
        name = f"{escape(label)}: {mark}" if label else mark
        yield f'<div class="{mark}"><p class="note">{name}</p><pre>\n{_text(written)}</pre></div>'
    yield "</div></div>"


def _text(text: str | None) -> str:
    text = text or ""
    return escape(printable(text[:MOST_LETTERS] + ("\u2026" if len(text) > MOST_LETTERS else "")))
