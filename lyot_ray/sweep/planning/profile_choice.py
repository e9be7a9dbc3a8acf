"""A sweep has one profile: that of its runs so far, or else one that the hardware suits."""

import shlex
from collections.abc import Collection, Sequence

from lyot_ray.config.profiles import GPU_PROFILE
from lyot_ray.errors import InputError
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning.capacity import Capacity
from lyot_ray.training.gpu_check import gpu_remedy


def profile_in_use(stored: Collection[RunRow]) -> str | None:
    """Runs that never got an epoch out of a GPU don't tie their sweep to one."""
    return min((r.profile for r in stored if r.profile != GPU_PROFILE or r.has_begun), default=None)


def check_one_profile(
    stored: Collection[RunRow], profile: str, sweep: str, command: Sequence[str] = ()
) -> None:
    """Refuse a second profile in one sweep. `command` is what the user typed, if anything."""
    if (in_use := profile_in_use(stored)) not in (None, profile):
        raise InputError(
            f"the sweep {sweep!r} has the {in_use} profile, and a sweep never mixes two. "
            f"Give the {profile} runs {_own_sweep(command, profile, sweep)}"
        )


def suited_profile(
    profiles: Sequence[str], capacity: Capacity, sweep: str, command: Sequence[str]
) -> tuple[str, str]:
    """The first of a space's profiles that the hardware suits, and why."""
    why, problem = f"{capacity.owner} has {capacity.gpus or 'no'} GPU(s).", capacity.gpu_problem()
    if problem:
        why = f"torch can't use the GPU of {capacity.owner} ({problem}). {gpu_remedy(problem)}"
    elif capacity.may_grow and not capacity.gpus:
        why = f"{why[:-1]} now; --profile {GPU_PROFILE} would wait for one."
    suited = [p for p in profiles if p != GPU_PROFILE or (capacity.gpus and not problem)]
    if not suited:
        raise InputError(f"choose a --profile: the space's {GPU_PROFILE} needs a GPU, and {why}")
    if problem:
        why += f"\nThen give the {GPU_PROFILE} runs {_own_sweep(command, GPU_PROFILE, sweep)}"
    return suited[0], why


def _own_sweep(command: Sequence[str], profile: str, sweep: str) -> str:
    name = f"{profile}-{sweep}"
    if not command:
        return f"a name of their own, such as {name!r}"
    words = list(command)
    if profile not in command:
        words.append(f"--profile={profile}")
    words.append(f"--name={name}")
    return f"a name of their own:\n  {shlex.join(words)}"
