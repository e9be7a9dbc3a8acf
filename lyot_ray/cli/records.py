"""Shows a file's first record as it is read, so that a misread file is seen at once."""

from pathlib import Path
from typing import TYPE_CHECKING

from lyot_ray.cli.output import say

if TYPE_CHECKING:
    from collections.abc import Iterable

    from lyot_ray.config.run_config import RunConfig
    from lyot_ray.tasks.text_files import TextFile

LONGEST_SHOWN = 2000


def show_first_records(configs: "Iterable[RunConfig]") -> None:
    """Show the first record of each file of text that the configs read."""
    from lyot_ray.tasks.texts import Texts

    tasks = (config.task for config in configs if isinstance(config.task, Texts))
    files = {
        (path, task.fields): task for task in tasks for path in reversed(task.by_split()) if path
    }
    for (path, _), task in files.items():
        show_first_record(path, task.read(path))


def show_first_record(path: str | Path, file: "TextFile") -> None:
    from lyot_ray.tasks.text_files import each_record

    record = next(each_record(file.records))
    say(f"The first record of {Path(path).name}, as it is read:")
    parts = {"question": record.question.split("\n"), "steps": record.steps or ["(none)"]}
    for name, lines in (parts | {"answer": [record.answer or "(none)"]}).items():
        for number, line in enumerate(lines):
            shown = line if len(line) <= LONGEST_SHOWN else f"{line[:LONGEST_SHOWN]}..."
            say(f"  {'' if number else name + ':':<9} {shown}")
    if file.unused:
        say(f"  Unused fields: {', '.join(file.unused)}.")
