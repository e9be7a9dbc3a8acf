"""One self-contained HTML page, with its figures as PDF and PNG and its tables as LaTeX."""

import base64
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path

import matplotlib

from lyot_ray.analysis import figures
from lyot_ray.analysis.compare import Question, SweepComparison
from lyot_ray.analysis.labels import flat_settings
from lyot_ray.analysis.tables import Table
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.reading import read_history

MOST_PANELS = 24
FIGURES = {
    "curves": (figures.learning_curves, "Learning curves", "Accuracy on the full task, by seed."),
    "stages": (
        figures.stage_maps,
        "Stages by step",
        "The share of validation graphs whose whole ring the model holds, as a mean over seeds. "
        "A run that has ended keeps its last value.",
    ),
    "frontier": (
        figures.frontier,
        "The frontier in each thought",
        "On the test graphs, at each run's end. A model that holds every arm has its likeliest "
        "and least likely node close together. One that follows one branch has them far apart.",
    ),
}
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2024; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .5rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem 1.1rem .2rem 0; text-align: left; vertical-align: top }
th { border-bottom: 1px solid #1c2024 }
td { border-bottom: 1px solid #e4e6e9 }
.number { text-align: right }
.note, details table { color: #555c64; font-size: .88rem; margin: .3rem 0 }
img { max-width: 100% }
summary { cursor: pointer }
"""


def write_report(folder: SweepFolder, out: Path) -> Path:
    """Returns the page's path."""
    comparisons = SweepComparison.of(folder, Question())
    out.mkdir(parents=True, exist_ok=True)
    body = [f"<h1>{escape(folder.name)}</h1>"]
    for comparison in comparisons:
        prefix = f"profile{comparisons.index(comparison) + 1}-" if len(comparisons) > 1 else ""
        for name, table in comparison.tables().items():
            (out / f"{prefix}{name}.tex").write_text(table.latex() + "\n", encoding="utf-8")
            body.append(_html(table))
        body += _figures(folder, comparison, out, prefix)
        body += _runs(comparison)
    page = out / "index.html"
    page.write_text(
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(folder.name)}</title>\n<style>{STYLE}</style>\n"
        + "\n".join(body)
        + "\n</html>\n",
        encoding="utf-8",
    )
    return page


def _figures(
    folder: SweepFolder, comparison: SweepComparison, out: Path, prefix: str
) -> Iterator[str]:
    panels = []
    for group in comparison.groups[:MOST_PANELS]:
        if histories := [h for run in group.runs if (h := read_history(folder, run.run_id))]:
            panels.append(figures.Panel(group, histories))
    if len(comparison.groups) > MOST_PANELS:
        yield f'<p class="note">The figures show the best {MOST_PANELS} configs.</p>'
    for name, (draw, title, caption) in FIGURES.items() if panels else ():
        png = out / f"{prefix}{name}.png"
        with matplotlib.rc_context(figures.STYLE):
            figure = draw(panels)
            figure.savefig(png.with_suffix(".pdf"), metadata={"CreationDate": None})
            figure.savefig(png, dpi=170)
        source = f"data:image/png;base64,{base64.b64encode(png.read_bytes()).decode()}"
        yield f"<h2>{title}: {escape(comparison.profile)} profile</h2>"
        yield f'<img alt="{title}" src="{source}">\n<p class="note">{escape(caption)}</p>'


def _runs(comparison: SweepComparison) -> Iterator[str]:
    yield "<h2>Each run's config, code and hardware</h2>"
    columns = ("seed", "run", "status", "steps", "code", "libraries", "hardware")
    for group in comparison.groups:
        rows = []
        settings: dict[str, dict[int, str]] = {}
        for run in group.runs:
            libraries = json.loads(run.library_versions or "{}").items()
            versions = ", ".join(f"{name} {version}" for name, version in libraries)
            ending = f"{run.status}: {run.reason}" if run.reason else run.status
            rows.append(
                (run.seed, run.run_id, ending, run.steps, run.code_version, versions, run.hardware)
            )
            for key, value in flat_settings(json.loads(run.config)).items():
                settings.setdefault(key, {})[run.seed] = json.dumps(value)
        config = [(key, _by_seed(values)) for key, values in settings.items() if key != "seed"]
        tables = _html(Table(columns, rows)) + _html(Table(("setting", "value"), config))
        yield f"<details><summary>{escape(group.label)}</summary>{tables}</details>"


def _by_seed(values: dict[int, str]) -> str:
    if len(set(values.values())) == 1:
        return next(iter(values.values()))
    return "; ".join(f"seed {seed}: {value}" for seed, value in values.items())


def _html(table: Table) -> str:
    classes = [' class="number"' if numeric else "" for numeric in table.numeric_columns()]
    lines = []
    for index, row in enumerate(table.text_rows()):
        tag = "td" if index else "th"
        cells = (
            f"<{tag}{kind}>{escape(text)}</{tag}>" for kind, text in zip(classes, row, strict=True)
        )
        lines.append(f"<tr>{''.join(cells)}</tr>")
    title = f"<h2>{escape(table.title)}</h2>" if table.title else ""
    notes = "".join(f'<p class="note">{escape(note)}</p>' for note in table.notes)
    return f'{title}<div class="scroll"><table>{"".join(lines)}</table></div>{notes}'
