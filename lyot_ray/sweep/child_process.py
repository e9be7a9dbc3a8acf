"""Runs `lyot tune` in a process of its own, for a caller that has other work to do.

A driver sets Ray up through the environment before importing it, takes over signals and standard
output, and has all its children killed if it dies. None of that may happen to a notebook.
"""

import ast
import signal
import subprocess
import sys
import warnings
from collections.abc import Sequence
from datetime import timedelta
from numbers import Real
from pathlib import Path

from lyot_ray.config.profiles import PROFILES
from lyot_ray.errors import InputError, unknown
from lyot_ray.settings import native
from lyot_ray.store.folder import SweepFolder
from lyot_ray.sweep.planning.plan import Choices
from lyot_ray.sweep.planning.space import checked_seeds

ERROR, FAILED = "error: ", "Failed: "
"""How the command's last line starts, for bad input and for runs that failed."""


def tune_arguments(
    file: Path,
    folder: SweepFolder,
    profile: str,
    choices: Choices,
    address: str | None,
    time: str | float | timedelta | None,
) -> list[str]:
    if profile not in (profiles := ["auto", *PROFILES]):
        raise unknown("profile", profile, profiles)
    options = {"name": folder.name, "results": folder.results.address, "profile": profile}
    arguments = [str(file), *(f"--{option}={value}" for option, value in options.items())]
    arguments += [f"--address={address}"] if address else []
    arguments += [f"--arm={arm}" for arm in choices.arms]
    arguments += [f"--vouch={run}" for run in choices.vouch]
    if time is not None:
        seconds = time.total_seconds() if isinstance(time, timedelta) else time
        arguments.append(f"--time={seconds}{'s' * isinstance(seconds, Real)}")
    if choices.seeds is not None:
        seeds, is_count = checked_seeds(choices.seeds), isinstance(native(choices.seeds), int)
        arguments += [f"--seeds={len(seeds)}"] if is_count else [f"--seed={s}" for s in seeds]
    for key, value in native(dict(choices.overrides)).items():
        try:
            ast.literal_eval(repr(value))
        except (ValueError, SyntaxError):
            message = f"settings holds plain values: put {key}={value!r} in the space itself"
            raise InputError(message) from None
        arguments.append(f"--set={key}={value!r}")
    return (
        arguments
        + ["--no-early-stop"] * (not choices.early_stop)
        + ["--no-share"] * (not choices.share)
    )


def tune_in_a_child(arguments: Sequence[str]) -> None:
    """Its progress goes to `sys.stderr`. An interruption stops its runs in good order."""
    ending, was_interrupted = "", False
    with subprocess.Popen(
        [sys.executable, "-m", "lyot_ray.tune", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # or Ctrl-C would reach it twice, which means not to wait
    ) as child:
        while child.returncode is None:
            try:
                for line in child.stderr or ():
                    if ending or line.startswith((ERROR, FAILED)):
                        ending += line
                    else:
                        print(line, end="", file=sys.stderr, flush=True)
                child.wait()
            except KeyboardInterrupt:
                was_interrupted = True
                child.send_signal(signal.SIGINT)
    if was_interrupted or child.returncode == 130:
        raise KeyboardInterrupt
    if ending.startswith(ERROR):
        raise InputError(ending.removeprefix(ERROR).strip())
    if ending:
        warnings.warn(ending.strip(), stacklevel=3)
    elif child.returncode:
        raise RuntimeError(f"the sweep's driver ended with exit code {child.returncode}")
