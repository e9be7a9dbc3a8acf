"""`lyot replay`."""

from typing import Annotated

import typer

from lyot_ray.analysis.tables import Table
from lyot_ray.cli.options import DEFAULT_RESULTS, Endpoint, Form, Results, one_sweep_at
from lyot_ray.cli.output import Format, show


def replay(
    sweep: Annotated[
        list[str], typer.Option(metavar="NAME", help="One that ran with --no-early-stop.")
    ],
    orders: Annotated[int, typer.Option(min=1, help="How many arrival orders to draw.")] = 20,
    at_once: Annotated[int, typer.Option(min=1, help="How many runs train at a time.")] = 2,
    results: Results = DEFAULT_RESULTS,
    endpoint: Endpoint = None,
    form: Form = Format.TABLE,
) -> None:
    """Show what early stopping would have saved, and at what loss."""
    folder = one_sweep_at(results, endpoint, sweep)
    from lyot_ray.sweep.rules.replay import WINNING_ACCURACY, summaries, unpruned_curves

    curves = unpruned_curves(folder)
    records = list(summaries(curves, orders, at_once))
    columns = ("rule", "seed", "steps saved", "at least", "winners stopped")
    rows = [
        (
            *(r["rule"], r["seed"], f"{r['saved']:.0%}", f"{r['least_saved']:.0%}"),
            f"{r['winners_stopped']:.3g}/{r['winners']}",
        )
        for r in records
    ]
    title = f"Early stopping, replayed: {folder.name}, {curves[0].row.profile} profile"
    notes = [
        f"Means over {orders} arrival orders, with {at_once} runs at a time.",
        f"A winner reaches {WINNING_ACCURACY} if left alone. ASHA reads eval/acc, by epoch.",
    ]
    show(Table.of(records), form, [Table(columns, rows, title, notes)])
