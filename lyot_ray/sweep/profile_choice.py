"""What `--profile auto` goes by: the sweep's runs so far, or else the hardware."""

from collections.abc import Callable, Collection, Sequence

from lyot_ray.config.profiles import GPU_PROFILE
from lyot_ray.errors import InputError
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.cluster.capacity import Capacity


def profiles_in_use(stored: Collection[RunRow]) -> set[str]:
    """Runs that never got an epoch out of a GPU don't tie their sweep to one."""
    if all(row.profile == GPU_PROFILE and not row.epochs for row in stored):
        return set()
    return {row.profile for row in stored}


def suited_profile(
    profiles: Sequence[str], capacity: Callable[[], Capacity], is_dry: bool
) -> tuple[str, str]:
    """The first of a space's profiles that the hardware suits, and why."""
    first, *others = profiles
    if first != GPU_PROFILE:
        return first, "as the space names it first" if others else "as the space names no other"
    found = capacity()
    hardware, problem = f"{found.owner} has {found.gpus or 'no'} GPU(s)", found.gpu_problem()
    if problem:
        hardware = f"torch can't use the GPU of {found.owner} ({problem})"
    elif found.may_grow and not found.gpus:
        hardware += f" now; --profile {GPU_PROFILE} would wait for one"
    hardware += "; a dry run goes by this machine" if is_dry else ""
    for profile in profiles:
        if profile != GPU_PROFILE or (found.gpus and not problem):
            return profile, f"as {hardware}"
    raise InputError(
        f"the space names only the {first} profile, which needs a GPU, and {hardware}: "
        "choose one with --profile"
    )
