"""What an answer costs a row's model, as means over the test questions and then over seeds."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple, Self

from lyot_ray.analysis.groups import Group
from lyot_ray.analysis.labels import span_text

MEANING = (
    "An answer's cost is a mean over the test questions: its thoughts, the tokens that it writes, "
    "and its passes through the model, one after another."
)


class Cost(NamedTuple):
    thoughts: float
    tokens: float
    passes: float
    seconds: float

    @classmethod
    def of(cls, group: Group) -> Self | None:
        """None unless all the finished runs record their cost."""
        each = [[getattr(run, f"test_{name}") for name in cls._fields] for run in group.finished]
        if not each or any(None in costs for costs in each):
            return None
        return cls(*map(fmean, zip(*each, strict=True)))

    def texts(self) -> dict[str, str]:
        counts = {name: f"{getattr(self, name):.1f}" for name in self._fields[:-1]}
        milliseconds = 1000 * self.seconds
        return counts | {
            "ms": f"{milliseconds:,.0f}" if milliseconds >= 10 else f"{milliseconds:.2g}"
        }


def worth_showing(groups: Sequence[Group]) -> bool:
    """On a task of words or graphs, rows that all think and write alike have nothing to show."""
    costs = [cost for cost in map(Cost.of, groups) if cost]
    differ = len({(round(cost.tokens), round(cost.passes)) for cost in costs}) > 1
    return differ or (bool(costs) and any(group.is_on_text for group in groups))


def on_the_timing(groups: Sequence[Group]) -> Iterator[str]:
    yield f"ms: milliseconds for each question, {how_timed(groups)}."


def how_timed(groups: Sequence[Group]) -> str:
    labels: dict[str, list[str]] = {}
    sizes = []
    for group in (group for group in groups if Cost.of(group)):
        hardware = dict.fromkeys(str(run.test_hardware) for run in group.finished)
        labels.setdefault(" or ".join(hardware), []).append(group.label)
        sizes += [run.test_batch_size or 0 for run in group.finished]
    if len(labels) == 1:
        where = f"on {next(iter(labels))}"
    else:
        each = (f"{hardware} ({', '.join(arms)})" for hardware, arms in labels.items())
        where = f"on unlike hardware: {'; '.join(each)}"
    return f"in batches of up to {span_text(sizes)}, {where}"
