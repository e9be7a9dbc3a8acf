"""Short names for runs and their settings."""

import json
from collections.abc import Collection, Iterable, Mapping
from itertools import groupby
from typing import Any

from lyot_ray.settings import without_places
from lyot_ray.store.schema import RunRow

SHORTEST_RANGE = 4


def setting_text(value: Any) -> str:
    if isinstance(value, Mapping):
        options = ", ".join(f"{k}={setting_text(v)}" for k, v in value.items() if k != "name")
        return f"{value.get('name', '')}({options})" if options else str(value.get("name", ""))
    if isinstance(value, float):  # whole if someone could have typed it, and rounded if drawn
        return f"{value:.5g}" if float(f"{value:.5g}") == value else f"{value:.3g}"
    return str(without_places(value))


def short_key(key: str, among: Collection[str]) -> str:
    """The last part of a dotted key, unless another of those keys ends in it too."""
    last = key.rpartition(".")[2]
    return last if sum(other.rpartition(".")[2] == last for other in among) == 1 else key


def config_label(row: RunRow) -> str:
    """The arm, with whatever a grid or a sampler chose."""
    varied = json.loads(row.varied)
    parts = (f"{short_key(key, varied)}={setting_text(value)}" for key, value in varied.items())
    return " ".join([row.arm, *parts])


def run_label(row: RunRow) -> str:
    return f"{config_label(row)} seed {row.seed}"


def seeds_text(seeds: Collection[int]) -> str:
    """Seeds as text, where four or more in a row read as a range: `seeds 2, 7 to 59`."""
    parts: list[str] = []
    for _, numbered in groupby(enumerate(sorted(seeds)), lambda each: each[1] - each[0]):
        row = [str(seed) for _, seed in numbered]
        parts += [f"{row[0]} to {row[-1]}"] if len(row) >= SHORTEST_RANGE else row
    return f"{'seeds' if len(seeds) > 1 else 'seed'} {', '.join(parts)}"


def span_text(values: Collection[int]) -> str:
    return f"{min(values):,}" + (f" to {max(values):,}" if max(values) > min(values) else "")


def chance_note(chances: Iterable[float]) -> str:
    shown = sorted({round(each, 2) for each in chances})
    return (
        f"Chance is {' to '.join(f'{each:g}' for each in sorted({shown[0], shown[-1]}))}."
        if shown
        else ""
    )


def staging_label(row: RunRow) -> str:
    if row.gate:
        return f"{row.staging} {row.gate} {f'{row.threshold:g}' if row.threshold else 'by stage'}"
    pace = json.loads(row.config)["staging"].get("epochs_per_stage")
    return f"{row.staging} {pace}" if pace else row.staging
