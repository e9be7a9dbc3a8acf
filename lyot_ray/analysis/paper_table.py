"""The table that a paper prints: methods down the side, test sets across, and the cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, floor

from lyot_ray.analysis import costs, notes
from lyot_ray.analysis.costs import Cost
from lyot_ray.analysis.groups import Group, benchmarks_of
from lyot_ray.analysis.labels import span_text
from lyot_ray.analysis.statistics import LEAST_SEEDS, interval_across_tasks
from lyot_ray.analysis.tables import Table, latex_text

DAGGER = "\u2020"
COSTS = ("thoughts", "tokens", "passes", "ms")


@dataclass(frozen=True)
class PaperTable:
    groups: Sequence[Group]
    title: str
    row_name: str

    @property
    def test_sets(self) -> list[str | None]:
        """None is the task's own test split."""
        return [None, *benchmarks_of(self.groups)]

    def table(self) -> Table:
        rows = [
            [
                group.label,
                *(" ".join(_accuracy(group.on(each))) for each in self.test_sets),
                *_cost(group),
            ]
            for group in self.groups
        ]
        columns = [self.row_name, *(each or "test" for each in self.test_sets), *COSTS]
        return Table(columns, rows, self.title, list(self._notes())).without_empty_columns()

    def latex(self) -> str:
        """A float across both of a page's columns. Each interval stands under its accuracy.

        A table that is too wide is scaled down, which takes graphicx.
        """
        sets, cost_names = self.test_sets, COSTS if any(map(Cost.of, self.groups)) else ()
        spans = [rf"\multicolumn{{{len(sets)}}}{{c}}{{Accuracy (\%)}}"]
        rules = rf"\cmidrule(lr){{2-{len(sets) + 1}}}"
        if cost_names:
            spans.append(rf"\multicolumn{{{len(COSTS)}}}{{c}}{{Cost of an answer}}")
            rules += rf" \cmidrule(l){{{len(sets) + 2}-{len(sets) + len(COSTS) + 1}}}"
        names = (self.row_name, *(each or "test" for each in sets), *cost_names)
        lines = [_line(["", *spans]), rules, _line(list(map(latex_text, names))), r"\midrule"]
        for group in self.groups:
            means, intervals = zip(*(_accuracy(group.on(each)) for each in sets), strict=True)
            cost = _cost(group) if cost_names else []
            lines.append(_line([latex_text(group.label), *(m or "--" for m in means), *cost]))
            small = (rf"{{\scriptsize {latex_text(each)}}}" for each in intervals)
            lines[-1] += "[-0.5ex]"
            lines.append(_line(["", *small]) + "[0.3ex]")
        caption = latex_text(" ".join([f"{self.title}.", *self._notes()]))
        return "\n".join(
            [
                *(r"\begin{table*}[htbp]", r"\centering\small", rf"\caption{{{caption}}}"),
                r"\smallskip\setlength{\tabcolsep}{4pt}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{l{'c' * len(sets)}{'r' * len(cost_names)}}}",
                *(r"\toprule", *lines, r"\bottomrule", r"\end{tabular}}", r"\end{table*}"),
            ]
        )

    def _notes(self) -> Iterator[str]:
        seeds = [len(group.by_seed) for group in self.groups if group.by_seed]
        sizes = (
            (name or "test", {n for group in self.groups for n in group.on(name).questions})
            for name in self.test_sets
        )
        if seeds:
            over = f"as a mean over {span_text(seeds)} seeds" if max(seeds) > 1 else "on one seed"
            noise = "seeds and the questions" if max(seeds) >= LEAST_SEEDS else "questions"
            yield (f"Accuracy is in percent, {over}, with a 95% interval over the {noise}.")
            yield f"Questions: {', '.join(f'{k} {span_text(n)}' for k, n in sizes if n)}."
        if any(count < LEAST_SEEDS for count in seeds):
            yield (
                f"{DAGGER}: the interval leaves out how much seeds differ, which takes "
                f"{LEAST_SEEDS} seeds to tell."
            )
        if any(map(Cost.of, self.groups)):
            yield costs.MEANING
            yield from costs.on_the_timing(self.groups)
        yield from notes.on_the_scoring(self.groups, "test")
        yield from notes.on_baselines(self.groups)
        yield from notes.on_the_benchmarks(self.groups)
        yield from notes.on_the_runs(self.groups, None)
        yield from notes.on_early_stops(self.groups)


def _accuracy(group: Group) -> tuple[str, str]:
    """The mean in percent, and its interval, rounded outwards."""
    if group.accuracy is None:
        return "", ""
    low, high = group.interval or interval_across_tasks(group.accuracy, min(group.questions))
    ends = floor(round(1000 * low, 6)) / 10, ceil(round(1000 * high, 6)) / 10
    return f"{100 * group.accuracy:.1f}", "[{}, {}]{}".format(
        *ends, "" if group.interval else DAGGER
    )


def _cost(group: Group) -> list[str]:
    cost = Cost.of(group)
    return list(cost.texts().values()) if cost else [""] * len(COSTS)


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
