"""Ray Tune's grids and samplers, drawn the same way every time."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from lyot_ray.config.profiles import Settings
from lyot_ray.errors import InputError, describe_error
from lyot_ray.settings import Config, dotted, is_variable, native
from lyot_ray.sweep.planning.sample_from import seeing_all

MOST_POINTS = 10_000


def separate(*layers: Settings) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The layers' fixed settings, and the grids and samplers that no later layer overrides."""
    fixed: list[dict[str, Any]] = []
    variables: dict[str, Any] = {}
    for layer in layers:
        fixed.append({})
        for key, value in sorted(dotted(layer), key=lambda item: item[0].count(".")):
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


def points(
    variables: Settings, samples: int, fixed: Callable[[], Settings] = dict
) -> list[dict[str, Any]]:
    """Every grid point, `samples` times over. More samples only add to the list.

    `fixed` gives the other settings, for `tune.sample_from` to read.
    """
    if not variables:
        return [{}]
    from ray.tune.search.variant_generator import generate_variants

    state, fixed = np.random.RandomState(0), cache(fixed)
    spec = {"config": {key: seeing_all(value, fixed) for key, value in variables.items()}}
    variants = (
        {key: native(value) for key, value in variant["config"].items()}
        for _ in range(samples)
        for _, variant in generate_variants(spec, random_state=state)
    )
    try:
        with _seeded_globals():
            drawn = list(islice(variants, MOST_POINTS + 1))
    except Exception as error:
        # Tune's own error names no cause.
        cause = describe_error(error.__context__) if error.__context__ else error
        raise InputError(f"Ray Tune can't draw {', '.join(variables)}: {cause}") from None
    if not 0 < len(drawn) <= MOST_POINTS:
        raise InputError(f"{', '.join(variables)} must give between 1 and {MOST_POINTS:,} points")
    return drawn


def count_points(variables: Settings) -> int | None:
    """The most points that the samplers can give, or None where one of them has no end."""
    from ray.tune.search.sample import Categorical, Integer, Quantized

    sizes = []
    for domain in variables.values():
        if isinstance(domain, Categorical):
            sizes.append(len(domain.categories))
        elif isinstance(domain, Integer):  # with a step, it includes its upper end
            span, sampler = domain.upper - domain.lower, domain.get_sampler()
            sizes.append(span // sampler.q + 1 if isinstance(sampler, Quantized) else span)
        else:
            return None
    return math.prod(sizes)


def as_data(point: Settings) -> dict[str, Any]:
    return {k: v.settings() if isinstance(v, Config) else v for k, v in point.items()}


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
