"""`lyot predict`, `lyot probe` and `lyot export`: the commands that take a checkpoint."""

import sys
from os.path import expanduser
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lyot_ray import hub
from lyot_ray.analysis.tables import Table
from lyot_ray.cli.options import (
    DEFAULT_RESULTS,
    Device,
    Endpoint,
    FieldOptions,
    Form,
    Results,
    Space,
    parse_fields,
    parse_overrides,
)
from lyot_ray.cli.output import Format, say, show, show_json
from lyot_ray.errors import InputError

if TYPE_CHECKING:
    from lyot_ray.checkpoints.trained import TrainedModel

Source = Annotated[
    str,
    typer.Argument(
        help="A run, by its id or as SWEEP/ARM/SEED[@EPOCH]; a path; hf://OWNER/REPO/FILE; "
        "or a pretrained model."
    ),
]
Heads = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="For a file that doesn't say, unless it is the card's."),
]
Method = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="How to ask it, or how it was trained, for a file that doesn't say.",
    ),
]

PROSE = (Format.TABLE, Format.MARKDOWN)
UNTRAINED = ("untrained_ids", "untrained_positions")
SECTIONS = {
    "decoded": (
        "What each thought says",
        "The method's own decoder reads one thought, and no prompt.",
    ),
    "stages": ("The scores", "low, high: a 95% interval."),
    "lens": (
        "The logit lens: mean probability",
        "strongest, weakest: the right words or nodes, ranked within each task. "
        "one arm: the share of tasks in which a single branch leads by 4 to 1.",
    ),
    "ablations": ("Do the thoughts matter?", "no candidate: what it wrote is no answer at all."),
    "patching": (
        "Patching: one thought comes from a donor",
        "flipped: the share of tasks that then get a wrong answer, with a 95% interval. "
        "unpatched: the share that do so anyway.",
    ),
    "harder": ("Deeper and wider stars", "Only those whose ids and positions were all trained."),
}
HEADINGS = {"branch": "donor"}


def predict(
    checkpoint: Source,
    file: Annotated[
        str, typer.Argument(help="Tasks as JSON, JSON Lines, Parquet, CSV or prompts.")
    ],
    field: FieldOptions = None,
    device: Device = None,
    space: Space = None,
    heads: Heads = None,
    method: Method = None,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
    form: Form = Format.TABLE,
) -> None:
    """Answer each task in a file."""
    import numpy as np

    from lyot_ray.analysis.shortcuts import shortcut_note
    from lyot_ray.probes.answers import chosen_thoughts, predictions
    from lyot_ray.tasks.fields import Fields
    from lyot_ray.tasks.shortcuts import best_shortcut

    fields = Fields.of(parse_fields(field))
    model = _load(checkpoint, heads, method, space, results, endpoint, device)
    given = model.read_file(file, fields)
    found = predictions(model, given, chosen_thoughts(model, given))
    show(Table.of(found), form)
    right = np.array([each["correct"] for each in found if each["correct"] is not None])
    if len(right):
        how = "" if model.vocabulary.has_tokenizer else f", with {model.shape.n_head} heads"
        say(f"{right.sum()} of {len(right)} right ({right.mean():.3f}){how}.")
        if seen := np.isin(given.tasks.question_ids(), model.lineage.questions).sum():
            say(f"It trained on {seen:,} of these questions, which `lyot eval` would leave out.")
    if shortcut := best_shortcut(given.tasks, given.orders_candidates):
        say(shortcut_note(shortcut.beside(right)))


def probe(
    checkpoint: Source,
    tasks: Annotated[
        str | None, typer.Option(metavar="FILE", help="Tasks to use in place of generated ones.")
    ] = None,
    graphs: Annotated[int, typer.Option(min=10, max=100_000, help="How many to generate.")] = 1000,
    task: Annotated[int, typer.Option(min=1, metavar="N", help="The task to picture.")] = 1,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw it, as PNG, PDF or SVG.")
    ] = None,
    device: Device = None,
    space: Space = None,
    heads: Heads = None,
    method: Method = None,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
    form: Form = Format.TABLE,
) -> None:
    """Show per-stage scores, the logit lens, ablations and patching."""
    from lyot_ray.analysis.shortcuts import shortcut_note
    from lyot_ray.probes.patching import obstacle
    from lyot_ray.probes.picture import check_picture_name
    from lyot_ray.probes.probe import Probe

    if picture:
        check_picture_name(picture)
    model = _load(checkpoint, heads, method, space, results, endpoint, device)
    subject = Probe.of(model, hub.local_path(tasks) if tasks else None, graphs, say)
    if task > len(subject.tasks):
        raise InputError(f"--task {task} is beyond the {len(subject.tasks)} tasks")
    found, lens = subject.views(graphs, say), subject.picture(task - 1)
    if picture:
        lens.figure().savefig(expanduser(picture), dpi=130)
    one_arm, shortcut = subject.lens.get("thoughts/one_arm"), subject.shortcut()
    if form is Format.JSON:
        more = {"one_arm_share": one_arm and one_arm.value, **shortcut}
        return show_json({**found, "no_patching": obstacle(subject.model, subject.tasks), **more})
    flat = [{"section": name, **record} for name, records in found.items() for record in records]
    fair = [
        {key: value for key, value in row.items() if key not in UNTRAINED}
        for row in found["harder"]
        if not any(row[key] for key in UNTRAINED)
    ]
    sections = (found | {"harder": fair}).items()
    show(Table.of(flat), form, [_readable(name, rows) for name, rows in sections if rows])
    if shortcut:
        print(f"\n{shortcut_note(shortcut)}", file=None if form in PROSE else sys.stderr)
    if one_arm and form in PROSE:
        print(f"\nIn {one_arm.value:.1%} of tasks, most thoughts follow a single branch.")
    if form is Format.TABLE:
        print(f"\nTask {task}: {lens.text()}")


def _load(
    source: str,
    heads: int | None,
    method: list[str] | None,
    space: str | None,
    results: str,
    endpoint: str | None,
    device: str | None,
) -> "TrainedModel":
    from lyot_ray.probes.loading import load_trained, use_idle_cores
    from lyot_ray.store.location import Location
    from lyot_ray.sweep.planning.space import load_classes

    load_classes(space)
    location = Location.parse(results, endpoint)
    model = load_trained(source, location, heads, parse_overrides(method), device)
    use_idle_cores(model.shape.n_embd)
    return model


def _readable(section: str, records: list[dict[str, Any]]) -> Table:
    rounded = [
        {
            HEADINGS.get(key, key).replace("_", "\n" if section == "lens" else " "): (
                f"{value:.3f}" if isinstance(value, float) else value
            )
            for key, value in record.items()
            if key != "frontier"
        }
        for record in records
    ]
    title, *notes = SECTIONS[section]
    if records[0].get("branch") in ("target", "other"):
        notes.append("donor: the same graph, with that branch exchanged for its twin.")
    return Table.of(rounded, title, notes)


def export(
    checkpoint: Source,
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="A transformers folder, or the card's .pt file.")
    ],
    space: Space = None,
    heads: Heads = None,
    method: Method = None,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
) -> None:
    """Write a checkpoint's weights in another format."""
    from transformers.utils import logging

    from lyot_ray.checkpoints.export import export_model
    from lyot_ray.probes.loading import load_weights
    from lyot_ray.store.location import Location
    from lyot_ray.sweep.planning.space import load_classes

    logging.disable_progress_bar()
    load_classes(space)
    location = Location.parse(results, endpoint)
    model = load_weights(checkpoint, location, heads, parse_overrides(method))
    export_model(model, out)
    print(out)
