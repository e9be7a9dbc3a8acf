"""`lyot predict`, `lyot probe` and `lyot export`: the commands that take a checkpoint."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lyot_ray.analysis.tables import Table
from lyot_ray.cli.options import Form
from lyot_ray.cli.output import Format, say, show, show_json
from lyot_ray.errors import InputError

if TYPE_CHECKING:
    from lyot_ray.checkpoints.trained import TrainedModel
    from lyot_ray.probes.probe import Probe

Source = Annotated[
    str, typer.Argument(help="A file, a run's or an exported folder, or hf://OWNER/REPO/FILE.")
]
Heads = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="For a file that doesn't say; the card's is 8."),
]
Space = Annotated[
    str | None, typer.Option(help="The search space that defines its own family or curriculum.")
]

SECTIONS = {
    "stages": ("Each stage at its own number of thoughts", "low, high: a 95% interval."),
    "lens": (
        "The logit lens: mean probability",
        "strongest, weakest: the ring's members, ranked within each task. "
        "one arm: the share of tasks in which a single branch leads by 4 to 1.",
    ),
    "ablations": ("Do the thoughts matter?", "Chance is 0.5 where a candidate is named."),
    "harder": (
        "Deeper and wider stars, as far as the ids and positions allow",
        "Where ids or positions were never trained, a low score says little about reasoning. "
        "data.id_pool and warmup.length cover them.",
    ),
}


def predict(
    checkpoint: Source,
    file: Annotated[Path, typer.Argument(help="Tasks as JSON, JSON Lines, Parquet or prompts.")],
    space: Space = None,
    heads: Heads = None,
    form: Form = Format.TABLE,
) -> None:
    """Answer each task in a file."""
    import numpy as np

    from lyot_ray.probes.answers import answer_probabilities, usual_thoughts
    from lyot_ray.tasks.files import read_tasks

    model = _load(checkpoint, heads, space)
    given = read_tasks(file, model.vocabulary.node_ids)
    tasks = given.tasks
    thoughts = np.where(given.thoughts > 0, given.thoughts, usual_thoughts(model, tasks))
    probabilities = answer_probabilities(model, tasks, thoughts)
    top = probabilities.argmax(axis=1)
    rows = [
        (i + 1, model.vocabulary.spell(top[i]), float(probabilities[i, top[i]]), str(target), count)
        for i, (target, count) in enumerate(zip(tasks.target, thoughts.tolist(), strict=True))
    ]
    show(Table(("task", "answer", "probability", "target", "thoughts"), rows), form)
    right = top == tasks.target
    say(f"{right.sum()} of {len(right)} right ({right.mean():.3f}), with {model.heads} heads.")


def probe(
    checkpoint: Source,
    tasks: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tasks to use in place of generated ones.")
    ] = None,
    graphs: Annotated[int, typer.Option(min=10, max=100_000, help="How many to generate.")] = 1000,
    task: Annotated[int, typer.Option(min=1, metavar="N", help="The task to picture.")] = 1,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw it, as PNG, PDF or SVG.")
    ] = None,
    space: Space = None,
    heads: Heads = None,
    form: Form = Format.TABLE,
) -> None:
    """Show per-stage scores, the logit lens and ablations."""
    from lyot_ray.probes.picture import save_picture, text_picture

    subject = _subject(checkpoint, heads, tasks, graphs, space)
    if task > len(subject.tasks):
        raise InputError(f"--task {task} is beyond the {len(subject.tasks)} tasks")
    one = subject.tasks[task - 1 : task]
    thoughts = subject.probabilities[
        task - 1, [*range(subject.evaluator.layout.final_stages(one)[0]), -1]
    ]
    if picture:
        save_picture(one, thoughts, picture)
    one_arm = subject.lens.get("thoughts/one_arm")
    found = {
        "stages": subject.stages(),
        "lens": subject.thoughts(),
        "ablations": subject.ablations(),
        "harder": subject.harder_graphs(graphs),
    }
    if form is Format.JSON:
        return show_json({**found, "one_arm_share": one_arm and one_arm.value})
    flat = [{"section": name, **record} for name, records in found.items() for record in records]
    show(Table.of(flat), form, [_readable(name, rows) for name, rows in found.items() if rows])
    if one_arm and form in (Format.TABLE, Format.MARKDOWN):
        print(f"\nIn {one_arm.value:.1%} of tasks, most thoughts follow a single branch.")
    if form is Format.TABLE:
        candidates = f"target {one.target[0]}, distractor {one.distractor[0]}"
        print(f"\nTask {task}: root {one.root[0]}, {candidates}.")
        print("A column is a hop. Probability: · under 0.02, ░ 0.15, ▒ 0.35, ▓ 0.7, █ more.\n")
        print(text_picture(one, thoughts))


def _load(checkpoint: str, heads: int | None, space: str | None) -> "TrainedModel":
    from lyot_ray.checkpoints.trained import TrainedModel
    from lyot_ray.sweep.space import find_space, load_space

    if space:
        load_space(find_space(space))
    model = TrainedModel.load(checkpoint, heads)
    if name := model.unknown_curriculum:
        say(f"warning: running it as ring, since its curriculum {name!r} is unknown: pass --space")
    return model


def _subject(
    checkpoint: str, heads: int | None, file: Path | None, graphs: int, space: str | None
) -> "Probe":
    from lyot_ray.probes.probe import Probe, held_out_tasks
    from lyot_ray.tasks.families import Star
    from lyot_ray.tasks.files import read_tasks
    from lyot_ray.tasks.from_files import Files
    from lyot_ray.tasks.splits import Split

    model = _load(checkpoint, heads, space)
    family, node_ids = model.family, model.vocabulary.node_ids
    if family is None:
        if "task" in model.settings and file is None:
            raise InputError(f"{checkpoint} trained on tasks unknown here: pass --space or --tasks")
        say(f"Assuming that it trained on star2x5, and has {model.heads} heads.")
        family = Star()
    if file is not None:
        return Probe(model, read_tasks(file, node_ids).tasks, family)
    if isinstance(family, Files):
        return Probe(model, family.splits(node_ids)[Split.TEST], family)
    return Probe(model, held_out_tasks(model, family, graphs), family)


def _readable(section: str, records: list[dict[str, Any]]) -> Table:
    rounded = [
        {
            key.replace("_", "\n" if section in ("lens", "harder") else " "): (
                f"{value:.3f}" if isinstance(value, float) else value
            )
            for key, value in record.items()
            if key != "frontier"
        }
        for record in records
    ]
    title, note = SECTIONS[section]
    return Table.of(rounded, title, [note])


def export(
    checkpoint: Source,
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="A transformers folder, or the card's .pt file.")
    ],
    heads: Heads = None,
) -> None:
    """Write a checkpoint's weights in another format."""
    from transformers.utils import logging

    from lyot_ray.checkpoints.export import export_model
    from lyot_ray.checkpoints.trained import TrainedModel

    logging.disable_progress_bar()
    export_model(TrainedModel.load(checkpoint, heads), out)
    print(out)
