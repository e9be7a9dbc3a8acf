"""Options that several commands share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lyot_ray.cli.output import Format
from lyot_ray.errors import InputError

if TYPE_CHECKING:
    from lyot_ray.store.folder import SweepFolder

DEFAULT_RESULTS = "results"

Results = Annotated[
    str,
    typer.Option(
        metavar="DIR_OR_URI", envvar="LYOT_RESULTS", help="A folder, or s3://BUCKET/PREFIX."
    ),
]
Endpoint = Annotated[
    str | None, typer.Option("--s3-endpoint", metavar="URL", help="An S3 server other than AWS's.")
]
Form = Annotated[Format, typer.Option("--format", help="How to print the result.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a config key, by its dotted path."),
]

RUN_HELP = "A run's id, a unique prefix of it, or SWEEP/ARM/SEED, and any @EPOCH, @best or @last."
Runs = Annotated[
    list[str], typer.Argument(metavar="RUN", help=f"{RUN_HELP} An ARM or a SEED may be *.")
]
Device = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="cpu or cuda. By default a GPU, if a model is wide."),
]
Space = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The search space that defines its own classes."),
]


FieldOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--field",
        metavar="PART=FORMAT",
        help="How to read a record's question, steps or answer: question='{Body} {Question}'.",
    ),
]


def parse_fields(texts: Sequence[str] | None) -> dict[str, str]:
    fields = {}
    for text in texts or ():
        part, equals, template = text.partition("=")
        if not equals:
            raise InputError(f"--field takes PART=FORMAT, as in answer='{{Answer}}', not {text!r}")
        fields[part.strip()] = template
    return fields


def parse_overrides(texts: Sequence[str] | None) -> dict[str, Any]:
    from lyot_ray.config.resolve import Typed

    overrides: dict[str, Any] = {}
    for text in texts or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals or not key:
            raise InputError(f"--set takes KEY=VALUE, not {text!r}")
        typed = Typed(value)
        overrides[key] = typed.literal if isinstance(typed.literal, dict | list) else typed
    return overrides


def sweeps_at(
    results: str, endpoint: str | None, names: Sequence[str] | None, *, starting: bool = False
) -> list["SweepFolder"]:
    from lyot_ray.store.location import Location
    from lyot_ray.store.reading import find_sweeps

    return find_sweeps(Location.parse(results, endpoint), *names or (), starting=starting)


def one_sweep_at(results: str, endpoint: str | None, names: Sequence[str]) -> "SweepFolder":
    folder, *others = sweeps_at(results, endpoint, names)
    if others:
        raise InputError("this command takes one --sweep at a time")
    return folder
