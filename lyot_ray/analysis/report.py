"""A report: an HTML page, its figures as PDF and PNG, and LaTeX for tables and captions."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os.path import expanduser
from pathlib import Path

from lyot_ray.analysis import costs, notes
from lyot_ray.analysis.compare import SweepComparison
from lyot_ray.analysis.comparing import compare_together
from lyot_ray.analysis.evaluations import Evaluation, evaluation_table, read_evaluations
from lyot_ray.analysis.figures import panels
from lyot_ray.analysis.figures.costs import cost_figure, thoughts_figure
from lyot_ray.analysis.figures.depths import depth_figures
from lyot_ray.analysis.figures.evaluations import evaluation_figure
from lyot_ray.analysis.figures.overlay import custom_curves, mean_curves
from lyot_ray.analysis.figures.settings import setting_figures
from lyot_ray.analysis.figures.style import COLORS, COLUMN_INCHES, Drawing, own_style
from lyot_ray.analysis.groups import benchmarks_of, best_first
from lyot_ray.analysis.page import figure_html, folded_html, page_html, table_html
from lyot_ray.analysis.paper_table import PaperTable
from lyot_ray.analysis.questions import Question
from lyot_ray.analysis.stage_scores import StageScores
from lyot_ray.analysis.tables import Table, latex_text
from lyot_ray.analysis.transcripts import transcript_parts
from lyot_ray.settings import without_places
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.identity import flat_settings

MOST_PANELS = 24
ANSWERS_NAME = "answers.html"


def write_report(folders: Sequence[SweepFolder], out: Path, question: Question) -> Path:
    """Returns the page's path."""
    comparisons = compare_together(folders, question)
    (out := Path(expanduser(out))).mkdir(parents=True, exist_ok=True)
    title, parts = " and ".join(each.name for each in folders), list[str]()
    if transcripts := [part for each in comparisons for part in transcript_parts(each)]:
        (out / ANSWERS_NAME).write_text(page_html(title, transcripts), encoding="utf-8")
        parts.append(f'<p><a href="{ANSWERS_NAME}">What the models wrote</a></p>')
    for number, comparison in enumerate(comparisons, 1):
        parts += _write_parts(comparison, out, f"profile{number}-" if comparisons[1:] else "")
    page = out / "index.html"
    page.write_text(page_html(title, parts), encoding="utf-8")
    return page


def _write_parts(comparison: SweepComparison, out: Path, prefix: str) -> Iterator[str]:
    """Writes one profile's files, and yields its parts of the page."""

    def write_latex(name: str, floats: Sequence[str]) -> None:
        if floats:
            (out / f"{prefix}{name}.tex").write_text("\n\n".join(floats) + "\n", encoding="utf-8")

    tables, evaluations = comparison.tables(), read_evaluations(comparison)
    if evaluations:
        tables["evaluations"] = evaluation_table(comparison, evaluations)
    for name, table in tables.items():
        write_latex(name, [table.latex()])
    if "cost" in tables or benchmarks_of(comparison.groups):
        paper = PaperTable(comparison.groups, comparison.title("Results"), comparison.row_name)
        write_latex("paper", [paper.latex()])
        tables.pop("cost", None)
        yield table_html(paper.table())
    yield table_html(tables.pop("results"))

    floats = []
    with own_style():
        for drawing in _drawings(comparison, evaluations):
            pdf, png = (out / f"{prefix}{drawing.name}.{kind}" for kind in ("pdf", "png"))
            drawing.figure.savefig(pdf, metadata={"CreationDate": None})
            drawing.figure.savefig(png, dpi=200)
            title = comparison.title(drawing.title)
            floats.append(_figure_latex(drawing, title, pdf.name))
            yield figure_html(drawing, title, png.read_bytes())
    write_latex("figures", floats)

    yield from map(table_html, tables.values())
    has_stages = any(group.has_stages for group in comparison.groups)
    if has_stages and (by_stage := StageScores(comparison).tables().values()):
        write_latex("stage-scores", [table.latex() for table in by_stage])
        yield "<h2>Each stage's scores</h2>" + folded_html("A table for each row", by_stage)
    yield from _runs(comparison)


def _drawings(comparison: SweepComparison, evaluations: Sequence[Evaluation]) -> Iterator[Drawing]:
    groups = comparison.groups
    best = {group.label for group in best_first(groups)[:MOST_PANELS]}
    shown = [group for group in groups if group.label in best]
    cut = []
    if len(shown) < len(groups):
        cut.append(f"These are the best {MOST_PANELS} of {len(groups)} rows.")
    if costs.worth_showing([group for group in shown if group.by_seed]):
        yield replace(drawing := cost_figure(shown), warnings=[*cut, *drawing.warnings])
    of_shown = [each for each in evaluations if each.group.label in best]
    yield from filter(None, [thoughts_figure(of_shown, [group.label for group in shown])])
    yield from setting_figures(groups)
    most = MOST_PANELS if comparison.question.arms else len(COLORS)
    on_top = {group.label for group in best_first(groups)[:most]}
    overlaid = [group for group in shown if group.label in on_top]
    left_out = []
    if most < len(groups):
        left_out.append(f"These are the best {most} of {len(groups)} rows: --arm chooses others.")
    for drawing in filter(None, [mean_curves(overlaid), *custom_curves(overlaid)]):
        yield replace(drawing, warnings=[*left_out, *drawing.warnings])
    if evaluations:
        yield evaluation_figure([each for each in evaluations if each.depth is None])
        yield from depth_figures([each for each in evaluations if each.group.label in best])
    begun, counted = [g for g in shown if g.all_histories], [g for g in shown if g.histories]
    kinds = [(panels.awaited_scores, begun), (panels.learning_curves, begun)]
    kinds += [
        (panels.stage_maps, [group for group in counted if group.has_stages]),
        (panels.frontier, counted),
        (panels.lens_by_step, begun),
    ]
    for drawing in filter(None, (draw(rows) for draw, rows in kinds if rows)):
        yield replace(drawing, warnings=[*cut, *notes.on_unscored_runs(shown), *drawing.warnings])


def _figure_latex(drawing: Drawing, title: str, file: str) -> str:
    """A float, which needs the graphicx package. A wide figure spans both of a page's columns."""
    kind = "figure" if drawing.figure.get_figwidth() <= COLUMN_INCHES else "figure*"
    width = "" if kind == "figure" else r"[width=\textwidth]"
    caption = latex_text(" ".join([f"{title}.", drawing.caption, *drawing.warnings]))
    lines = [r"\centering", rf"\includegraphics{width}{{{file}}}", rf"\caption{{{caption}}}"]
    return "\n".join([rf"\begin{{{kind}}}", *lines, rf"\end{{{kind}}}"])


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
                settings.setdefault(key, {})[run.seed] = json.dumps(without_places(value))
        config = [(key, _by_seed(values)) for key, values in settings.items() if key != "seed"]
        yield folded_html(group.label, [Table(columns, rows), Table(("setting", "value"), config)])


def _by_seed(values: dict[int, str]) -> str:
    if len(set(values.values())) == 1:
        return next(iter(values.values()))
    return "; ".join(f"seed {seed}: {value}" for seed, value in values.items())
