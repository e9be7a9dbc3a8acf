"""`lyot bench`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from lyot_ray.analysis.tables import Table
from lyot_ray.cli.options import Form, Overrides, parse_overrides
from lyot_ray.cli.output import Format, say, show
from lyot_ray.errors import InputError, unknown

PART_HELP = (
    "card, dropout, laptop, tasks, backbones, scoring and scaling by default; "
    "also bf16, text, adapters, dispatches, decoding, learning, checkpoints, store, schedule, "
    "verdicts, questions, or all."
)


def bench(
    part: Annotated[list[str] | None, typer.Option(metavar="NAME", help=PART_HELP)] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Timed rounds.")] = 3,
    cuda: Annotated[bool, typer.Option("--cuda", help="Run the steps on the GPU.")] = False,
    texts: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The lines for the parts on text."),
    ] = None,
    overrides: Overrides = None,
    form: Form = Format.TABLE,
) -> None:
    """Time the tuned path beside plain transformers."""
    import torch

    from lyot_ray.bench.parts import ON_TEXT, PARTS, SLOW_PARTS, Bench
    from lyot_ray.limits import usable_cores
    from lyot_ray.provenance import processor

    if part == ["all"]:
        names = [name for name in PARTS if name not in ON_TEXT or texts]
    elif part:
        names = part
    else:
        names = [name for name in PARTS if name not in SLOW_PARTS]
    if any(name in ON_TEXT for name in names) != bool(texts):
        raise InputError(
            f"--texts FILE, such as GSM8k's valid.txt, goes together with a part on text: "
            f"{', '.join(ON_TEXT)}"
        )
    for name in names:
        if name not in PARTS:
            raise unknown("part", name, PARTS)
    if cuda and not torch.cuda.is_available():
        raise InputError("--cuda needs a GPU, and torch finds none")
    runner = Bench(repeats, "cuda" if cuda else "cpu", parse_overrides(overrides), texts)
    records = []
    for name in names:
        say(f"Measuring {name}...")
        records += [{"part": name, **asdict(figure)} for figure in PARTS[name](runner)]
    rows = [
        (r["part"], r["what"], r["value"], r["unit"], _range(r["low"], r["high"]), r["target"])
        for r in records
    ]
    machine = torch.cuda.get_device_name() if cuda else f"{processor()}, {usable_cores()} cores"
    notes = []
    if texts:
        notes += [
            "On text, the baseline is transformers' `labels=` and `generate`, with no thoughts.",
            "With adapters, it is peft's step on the teacher's rows. Dispatches are counts.",
        ]
    if set(names) - set(ON_TEXT):
        notes += [
            "baseline: transformers' GPT-2 with its cache and SDPA, and logits only where needed.",
            "fused: the same, with torch's one-kernel GELU in place of GPT-2's stock one.",
        ]
    if {"dropout", "bf16", "text", "adapters"} & set(names):
        notes += [
            "The targets of wide models' steps are for an AMD processor with AVX-512 and bf16."
        ]
    notes += ["A timed value is the median of the rounds. A ratio is taken within each round."]
    columns = ("part", "what", "value", "unit", "range", "target")
    show(
        Table.of(records),
        form,
        [Table(columns, rows, f"{machine}, torch {torch.__version__}", notes)],
    )


def _range(low: float | None, high: float | None) -> str | None:
    if low is None or high is None:
        return None
    return f"{low:,.0f}-{high:,.0f}" if low >= 100 else f"{low:.3g}-{high:.3g}"
