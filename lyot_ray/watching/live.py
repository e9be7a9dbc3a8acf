"""The three ways to show a sweep's progress."""

import io
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from lyot_ray.analysis.tables import printable
from lyot_ray.durations import duration
from lyot_ray.records import Trend
from lyot_ray.watching.progress import Progress, Standing, Turn, View

PLAIN_LINE_SECONDS, QUIET_START_SECONDS = 20.0, 5.0
NOTEBOOK_COLUMNS, NOTEBOOK_LINES = 80, 40
BARS = "▁▂▃▄▅▆▇█"
HEADINGS = ("epoch", "stage", "score/threshold", "history", "trend")
SHORTEST_NAME = 12


@contextmanager
def watching() -> Iterator[View]:
    """The view that suits standard error."""
    console = Console(stderr=True)
    view = _Notebook() if console.is_jupyter else _Pipe()
    if console.is_interactive and not console.is_jupyter:
        view = _Terminal(console)
    try:
        yield view
    finally:
        view.close()


class _Pipe:
    """A line for a run when its stage changes, and otherwise now and then."""

    def __init__(self) -> None:
        self._said: dict[str, tuple[object, float]] = {}

    def note(self, message: str) -> None:
        print(printable(message), file=sys.stderr, flush=True)

    def show(self, progress: Progress) -> None:
        now = time.monotonic()
        for turn in progress.turns:
            standing = None if turn.activity else turn.standing
            topic = standing.stage if standing else turn.activity.partition(":")[0]
            was, due = self._said.get(turn.run_id, (None, 0.0))
            if topic != was:  # most activities are over before they are worth a line
                due = now if standing else now + QUIET_START_SECONDS
            if now >= due and (standing or turn.activity):
                words = _in_words(standing) if standing else turn.activity
                parts = (f"{turn.config} seed {turn.seed}: {words}", _time_left(progress))
                self.note("; sweep: ".join(filter(None, parts)))
                due = now + PLAIN_LINE_SECONDS
            self._said[turn.run_id] = topic, due

    def close(self) -> None:
        """Leave the lines as they are."""


class _Terminal(_Pipe):
    def __init__(self, console: Console) -> None:
        self._live = Live(
            console=console, transient=True, auto_refresh=False, redirect_stdout=False
        )

    def note(self, message: str) -> None:
        self._live.console.print(Text(printable(message)))

    def show(self, progress: Progress) -> None:
        size = self._live.console.size
        self._live.start()
        self._live.update(table(progress, size.width, size.height - 1), refresh=True)

    def close(self) -> None:
        self._live.stop()


class _Notebook(_Pipe):
    """A view that keeps replacing one output of the cell. That takes no widget."""

    def __init__(self) -> None:
        self._output: Any = None
        self._shown = ""

    def show(self, progress: Progress) -> None:
        console = Console(file=(text := io.StringIO()), width=NOTEBOOK_COLUMNS, force_jupyter=False)
        console.print(table(progress, NOTEBOOK_COLUMNS, NOTEBOOK_LINES))
        if text.getvalue() != self._shown:
            self._display(text.getvalue())

    def close(self) -> None:
        if self._output:
            self._display("")

    def _display(self, text: str) -> None:
        from IPython.display import DisplayHandle

        self._shown = text
        if self._output:
            self._output.update({"text/plain": text}, raw=True)
        else:
            self._output = DisplayHandle()
            self._output.display({"text/plain": text}, raw=True)


def table(progress: Progress, columns: int, lines: int) -> Group:
    """A line for each run that has a turn. Where space is short, the names give way."""
    turns = progress.turns[: max(lines - 2, 1)]
    cells = [HEADINGS, *(_cells(turn.standing) for turn in turns if turn.standing)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    room = max(columns - sum(widths) - len(widths) - 1, SHORTEST_NAME)
    names = [_name(turn, room) for turn in turns]
    room = max([len("run"), *(name.cell_len for name in names)])

    def line(name: Text, rest: str | tuple[str, ...], style: str = "") -> Text:
        if not isinstance(rest, str):
            rest = " ".join(map(str.ljust, rest, widths)).rstrip()
        name.align("left", room)
        return Text.assemble(name, "  ", rest, style=style, no_wrap=True, overflow="ellipsis")

    rows = [line(Text("run"), HEADINGS, "bold")]
    for name, turn in zip(names, turns, strict=True):
        standing = None if turn.activity else turn.standing
        rows.append(line(name, _cells(standing)) if standing else line(name, turn.activity, "dim"))
    hidden = len(progress.turns) - len(turns)
    counts = [f"{hidden} more training"] if hidden else []
    counts.append(f"{progress.ended} of {progress.runs} ended")
    footer = "; ".join(filter(None, [*counts, _time_left(progress)]))
    return Group(*rows, Text(footer, "dim", no_wrap=True))


def _name(turn: Turn, room: int) -> Text:
    """A run's name. A long name loses its middle, as a grid's runs differ at the end."""
    name = printable(f"{turn.config}/{turn.seed}")
    if len(name) > room:
        name = f"{name[: room // 3]}…{name[room // 3 + 1 - room :]}"
    (text := Text(name)).truncate(room, overflow="ellipsis")
    return text


def _cells(standing: Standing) -> tuple[str, ...]:
    return (
        f"{standing.epoch}/{standing.max_epochs}",
        f"{standing.stage}/{standing.last_stage}",
        _score(standing),
        "".join(BARS[round(value * (len(BARS) - 1))] for value in standing.history),
        "too soon" if standing.trend is Trend.TOO_SOON else standing.trend,
    )


def _in_words(standing: Standing) -> str:
    epoch, stage, score, *_ = _cells(standing)
    return f"epoch {epoch}, stage {stage}, {score}, {standing.trend}"


def _score(standing: Standing) -> str:
    goal = "" if standing.threshold is None else f"/{standing.threshold:.2f}"
    return f"{standing.score} {standing.value:.2f}{goal}"


def _time_left(progress: Progress) -> str:
    return f"up to {duration(max(progress.seconds, 0))} left" if progress.seconds < math.inf else ""
