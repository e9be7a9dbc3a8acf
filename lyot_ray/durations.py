"""Lengths of time, as people write and read them."""

import re
from datetime import timedelta
from numbers import Real

from lyot_ray.errors import InputError

UNITS = {"s": 1, "min": 60, "m": 60, "h": 3600, "d": 86_400}


def parse_duration(given: str | float | timedelta) -> float:
    """A length of time in seconds.

    Text needs a unit, as Slurm would read minutes and `timeout` seconds.
    """
    if isinstance(given, Real | timedelta):
        seconds = given.total_seconds() if isinstance(given, timedelta) else float(given)
    else:
        part, text = rf"\s*(\d+\.?\d*|\.\d+)\s*({'|'.join(UNITS)})\s*", str(given).lower()
        parts = re.findall(part, text) if re.fullmatch(f"({part})+", text) else []
        seconds = sum(float(count) * UNITS[unit] for count, unit in parts)
    if not 0 < seconds < 1e9:
        raise InputError(f"--time takes a length such as 90s, 30m, 2h or 1h30m, not {given!r}")
    return seconds


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
