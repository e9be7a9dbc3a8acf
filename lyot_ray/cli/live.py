"""A sweep's progress: a line per run on a terminal, and plain lines when piped."""

import math
import time
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from lyot_ray.analysis.labels import run_label
from lyot_ray.analysis.tables import printable
from lyot_ray.cli.output import say
from lyot_ray.records import Status
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.sweep import Ending

PLAIN_LINE_SECONDS = 20.0
STYLES = {"solved": "green", "failed": "red", "queued": "dim", "starting": "dim"}
COLUMNS = ("run", "status", "epoch", "stage", "gate", "acc")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def closing_line(ending: Ending, wall_seconds: float) -> str:
    busy, saved = ending.busy_seconds / wall_seconds, ending.steps - ending.trained_steps
    line = f"It took {duration(wall_seconds)}, with workers training {busy:.0%} of the time."
    if 0 < saved <= ending.steps:
        share = saved / ending.steps
        line += f" Shared epochs saved {saved:,} of {ending.steps:,} steps ({share:.0%})."
    return line


def _cells(report: dict[str, Any]) -> dict[str, str]:
    gate = "none" if report["stage"] == report["last_stage"] else "clock"
    if "gate" in report:
        gate = f"{report['gate']} {report['gate_value']:.2f}/{report['gate_threshold']:.2f}"
    return {
        "status": Status.RUNNING,
        "epoch": f"{report['epoch']}/{report['max_epochs']}",
        "stage": f"{report['stage']}/{report['last_stage']}",
        "gate": gate,
        "acc": f"{report['eval/acc']:.3f}",
    }


class ProgressView:
    def __init__(self) -> None:
        self.console = Console(stderr=True)
        self.lines: dict[str, dict[str, str]] = {}
        self.time_left = ""
        self.printed: dict[str, tuple[float, int]] = {}
        self.live = Live(
            self, console=self.console, transient=True, redirect_stdout=False, refresh_per_second=2
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.live.stop()

    def note(self, message: str) -> None:
        if self.live.is_started:
            self.console.print(Text(printable(message)))
        else:
            say(message)

    def queued(self, row: RunRow) -> None:
        self.lines[row.run_id] = {"run": run_label(row), "status": "queued"}
        if self.console.is_terminal:
            self.live.start()

    def started(self, row: RunRow) -> None:
        self.lines[row.run_id]["status"] = "starting"

    def reported(self, row: RunRow, report: dict[str, Any]) -> None:
        line = self.lines[row.run_id]
        line.update(_cells(report))
        when, stage = self.printed.get(row.run_id, (0.0, None))
        is_news = stage != report["stage"] or time.monotonic() - when > PLAIN_LINE_SECONDS
        if is_news and not self.console.is_terminal:
            self.printed[row.run_id] = (time.monotonic(), report["stage"])
            cells = ", ".join(f"{name} {line[name]}" for name in COLUMNS[2:])
            say(f"{line['run']}: " + "; ".join(filter(None, [cells, self.time_left])))

    def estimated(self, seconds: float | None, until_deadline: float) -> None:
        if (left := min(math.inf if seconds is None else seconds, until_deadline)) < math.inf:
            self.time_left = f"sweep: up to {duration(left)} left"

    def dropped(self, row: RunRow) -> None:
        del self.lines[row.run_id]

    def ended(self, row: RunRow) -> None:
        self.lines[row.run_id].update(status=row.status, gate="")
        if not self.console.is_terminal or row.status == Status.FAILED:
            test = "" if row.test_acc is None else f"; test accuracy {row.test_acc:.3f}"
            self.note(f"{run_label(row)}: {row.status} at step {row.steps:,} ({row.reason}){test}")

    def __rich__(self) -> Table:
        lines, room = list(self.lines.values()), max(self.console.height - 4, 3)
        hidden = max(len(lines) - room, 0)
        if hidden:  # keep the runs that are working in sight
            lines = sorted(lines, key=lambda line: line["status"] not in ("running", "starting"))
        caption = "; ".join(filter(None, [f"and {hidden} more" * bool(hidden), self.time_left]))
        table = Table(box=None, pad_edge=False, caption=caption, caption_justify="left")
        for name in COLUMNS:
            table.add_column(name, no_wrap=name != "run")
        for line in lines[:room]:
            cells = (Text(line.get(name, "")) for name in COLUMNS)
            table.add_row(*cells, style=STYLES.get(line["status"]))
        return table
