"""Ray Tune's grids and samplers, drawn the same way every time."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from lyot_ray.config.profiles import Settings
from lyot_ray.errors import InputError
from lyot_ray.settings import Config, is_variable

MOST_POINTS = 10_000


def separate(*layers: Settings) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The layers' fixed settings, and the grids and samplers that no later layer overrides."""
    fixed: list[dict[str, Any]] = []
    variables: dict[str, Any] = {}
    for layer in layers:
        fixed.append({})
        for key, value in sorted(_flattened(layer), key=lambda item: item[0].count(".")):
            for covered in [k for k in variables if k == key or k.startswith(f"{key}.")]:
                del variables[covered]
            # The variable keeps its place among the layers, so later ones can still refine it.
            fixed[-1][key] = value
            if is_variable(value):
                variables[key] = value
    return fixed, variables


def at_point(layers: list[dict[str, Any]], variables: Settings, point: Settings) -> list[Settings]:
    """The layers with each variable replaced by its value, and overridden ones dropped."""
    return [
        {
            key: point[key] if is_variable(value) else value
            for key, value in layer.items()
            if not is_variable(value) or variables.get(key) is value
        }
        for layer in layers
    ]


def _flattened(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in sorted(settings.items(), key=lambda item: item[0] != "name"):
        if isinstance(value, Mapping) and value and not is_variable(value):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def points(variables: Settings, samples: int) -> list[dict[str, Any]]:
    """Every grid point, `samples` times over. More samples only add to the list."""
    if not variables:
        return [{}]
    from ray.tune.search.variant_generator import generate_variants

    state = np.random.RandomState(0)
    variants = (
        {key: _native(value) for key, value in spec["config"].items()}
        for _ in range(samples)
        for _, spec in generate_variants({"config": dict(variables)}, random_state=state)
    )
    try:
        with _seeded_globals():
            drawn = list(islice(variants, MOST_POINTS + 1))
    except Exception as error:
        raise InputError(f"Ray Tune can't draw {', '.join(variables)}: {error}") from None
    if not 0 < len(drawn) <= MOST_POINTS:
        raise InputError(f"{', '.join(variables)} must give between 1 and {MOST_POINTS:,} points")
    return drawn


def as_data(point: Settings) -> dict[str, Any]:
    return {k: v.settings() if isinstance(v, Config) else v for k, v in point.items()}


def _native(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


@contextmanager
def _seeded_globals() -> Iterator[None]:
    """`tune.sample_from` runs the user's function, which draws from the global generators."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
