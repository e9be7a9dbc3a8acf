"""`lyot eval`."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import Annotated, Any

import typer

from lyot_ray.analysis.labels import chance_note, span_text
from lyot_ray.analysis.tables import Table, interval_text, share_text
from lyot_ray.cli.options import (
    DEFAULT_RESULTS,
    Device,
    Endpoint,
    FieldOptions,
    Form,
    Results,
    Runs,
    Space,
    parse_fields,
    parse_overrides,
)
from lyot_ray.cli.output import Format, say, show

DEPTHS_ACROSS = 8
SET_HELP = "Change what is asked, as with task.length=6, or how, as with curriculum.iterations=6."
HALTING = (
    "A task stops at the first thought that gives a candidate a probability of {:g}, and that is "
    "its answer. If none does, it uses them all."
)


def evaluate(
    runs: Runs,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=SET_HELP)
    ] = None,
    tasks: Annotated[
        str | None, typer.Option(metavar="FILE", help="Tasks to use in place of generated ones.")
    ] = None,
    field: FieldOptions = None,
    thoughts: Annotated[
        list[int] | None,
        typer.Option(min=0, metavar="N", help="For every task, in place of its own; repeat it."),
    ] = None,
    halt: Annotated[
        bool, typer.Option("--halt", help="Stop at the first thought that names a candidate.")
    ] = False,
    confidence: Annotated[
        float | None, typer.Option(metavar="P", help="The probability that --halt asks for: 0.9.")
    ] = None,
    samples: Annotated[
        int, typer.Option(metavar="K", help="Answers to each task, for pass@k and a vote.")
    ] = 1,
    temperature: Annotated[
        float, typer.Option(metavar="T", help="For sampling tokens. With 0 they are greedy.")
    ] = 0.0,
    device: Device = None,
    space: Space = None,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
    form: Form = Format.TABLE,
) -> None:
    """Score runs or pretrained models on other tasks, and keep the runs' scores in the store."""
    from lyot_ray.runs.lookup import StoredRun, find_models
    from lyot_ray.store.location import Location

    found = find_models(Location.parse(results, endpoint), runs)
    from lyot_ray.model.config import WIDE_FROM
    from lyot_ray.probes.generalisation import Request
    from lyot_ray.probes.loading import use_idle_cores
    from lyot_ray.probes.sampling import Sampling
    from lyot_ray.probes.stored_scores import evaluate_models
    from lyot_ray.sweep.planning.space import load_classes

    load_classes(space)
    configs = (json.loads(run.row.config) for run in found if isinstance(run, StoredRun))
    use_idle_cores(min((config["model"]["n_embd"] for config in configs), default=WIDE_FROM))
    halting, sampling = halt if confidence is None else confidence, Sampling(samples, temperature)
    settings = parse_overrides(overrides)
    request = Request.of(tasks, settings, thoughts, halting, parse_fields(field), sampling)
    records = evaluate_models(found, request, say, device)
    by_tasks = defaultdict(list)
    for record in records:
        by_tasks[record["tasks"]].append(record)
    tables = []
    for each in by_tasks.values():
        tables.append(_accuracies(each))
        if samples > 1:
            tables.append(_of_samples(each))
        if len(_depths(each)) > 1:
            tables += _by_depth(each, "acc", 2, "Accuracy by depth")
        if request.halt:
            *earlier, last = _by_depth(each, "thoughts_used", 1, "Mean thoughts used, by depth")
            tables += [*earlier, replace(last, notes=[HALTING.format(request.halt)])]
        if "shortcut" in each[0]:
            tables.append(_controls(each))
    show(Table.of(records), form, tables)


def _names(record: dict[str, Any]) -> dict[str, Any]:
    """A row's arm, seed and thoughts: a range if those go by depth, or a mean if it halted."""
    if record["thoughts_used"] is None:
        thoughts = "none"
    elif record["halt"]:
        thoughts = f"{record['thoughts_used']:.1f} of {record['most_thoughts']}"
    else:
        least = round(min(each["thoughts_used"] for each in record["by_depth"]))
        thoughts = "-".join(map(str, sorted({least, record["most_thoughts"]})))
    return {"arm": record["label"], "seed": record["seed"], "thoughts": thoughts}


def _depths(records: list[dict[str, Any]]) -> list[int]:
    return sorted({each["depth"] for record in records for each in record["by_depth"]})


def _accuracies(records: list[dict[str, Any]]) -> Table:
    lines = [
        {
            **_names(record),
            "run": record["run_id"] and record["run_id"][:6],
            "acc": share_text(record["acc"]),
            "95% interval": interval_text(record["low"], record["high"]),
            "neither": share_text(record["no_candidate"]),
            "cut": share_text(record.get("cut")),
            "passes": f"{record['passes']:.1f}" if "cut" in record else None,
        }
        for record in records
    ]
    first, depths = records[0], _depths(records)
    size = f"{span_text([record['n'] for record in records])} tasks" + (
        f" of depth {depths[0]}" if len(depths) == 1 and depths[0] else ""
    )
    note = (
        f"{size}. {chance_note(r['chance'] for r in records)} neither: it wrote no possible answer."
    )
    if "cut" in first:
        note += (
            " cut: its text didn't end, so it is wrong, unless its last number counts. "
            "passes: an answer's passes through the model, one after another."
        )
    notes = [note, *{f"Asked with {r['inference']}.": None for r in records if "inference" in r}]
    if "samples" in first:
        count, temperature = first["samples"], first["temperature"]
        notes.append(f"acc: the mean of {count} sample(s) at a temperature of {temperature:g}.")
    if all(record["thoughts_used"] is None for record in records):
        lines = [line | {"thoughts": None} for line in lines]
    title = f"Accuracy on {first['tasks']}"
    return Table.of(lines, title, notes).without_empty_columns()


def _of_samples(records: list[dict[str, Any]]) -> Table:
    samples = records[0]["samples"]
    shown = [*(4**power for power in range(samples.bit_length()) if 4**power < samples), samples]
    lines = [
        {
            **_names(record),
            **{f"pass@{k}": share_text(record["pass_at"][k - 1]) for k in shown},
            "vote": share_text(record["vote"]),
        }
        for record in records
    ]
    note = "pass@k: the chance that k samples hold a right one. vote: the commonest answer."
    return Table.of(lines, f"With {samples} samples of each task", [note]).without_empty_columns()


def _by_depth(records: list[dict[str, Any]], score: str, digits: int, title: str) -> list[Table]:
    """A table of a score by depth, or several where one would be too wide to read."""
    depths = _depths(records)
    scores = [
        {each["depth"]: f"{each[score]:.{digits}f}" for each in r["by_depth"]} for r in records
    ]
    tables = []
    for start in range(0, len(depths), DEPTHS_ACROSS):
        shown = depths[start : start + DEPTHS_ACROSS]
        lines = [
            _names(record) | {str(depth): own.get(depth) for depth in shown}
            for record, own in zip(records, scores, strict=True)
        ]
        tables.append(Table.of(lines, f"{title}, continued" if start else title))
    return tables


def _controls(records: list[dict[str, Any]]) -> Table:
    lines = [
        {
            **_names(record),
            "acc": share_text(record["acc"]),
            "shortcut": share_text(record["shortcut_acc"]),
            "hard tasks": record["hard_n"],
            "acc on those": share_text(record["hard_acc"]),
            "fixed thoughts": share_text(record.get("fixed_acc")),
        }
        for record in records
    ]
    rules = " or ".join(dict.fromkeys(record["shortcut"] for record in records))
    notes = [f"shortcut: {rules}, the best with no search. It is wrong or ties on the hard tasks."]
    if counts := {str(r["fixed_thoughts"]): None for r in records if "fixed_acc" in r}:
        notes.append(
            f"fixed thoughts: with {' or '.join(counts)} for every task, which hides its depth."
        )
    return Table.of(lines, "Against the best shortcut", notes).without_empty_columns()
