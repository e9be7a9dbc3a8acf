"""What runs start from. A fork copies its parent's checkpoint as its own, as a sibling does."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from lyot_ray.cache import IN_MEMORY, read_or_make
from lyot_ray.config.run_config import RunConfig
from lyot_ray.errors import InputError, describe_error, warn
from lyot_ray.model.config import Lora, with_description_cached
from lyot_ray.records import FINISHED
from lyot_ray.runs.lookup import StoredRun
from lyot_ray.store.folder import PARTWAY, SweepFolder, by_epoch
from lyot_ray.store.location import Location
from lyot_ray.store.reading import all_sweeps, read_runs
from lyot_ray.store.schema import RunRow
from lyot_ray.sweep.planning.checks import check_texts
from lyot_ray.tasks.splits import Split

if TYPE_CHECKING:
    from lyot_ray.checkpoints.format import Checkpoint
    from lyot_ray.checkpoints.lineage import Lineage
    from lyot_ray.sweep.planning.plan import PlannedRun


def check_start(seeds: Mapping[str, RunConfig], folder: SweepFolder) -> None:
    """Checks the start of one config's runs. A run that has begun no longer needs its parent."""
    config = next((each for key, each in seeds.items() if _is_new(key, folder)), None)
    if config is None:
        return
    if not any(read_runs(folder, run_id) for run_id in seeds):
        check_texts(config)
    if config.model.weights_key and not config.init and not config.fork:
        from lyot_ray.checkpoints.starting import pretrained_lineage

        return check_held_out(config, pretrained_lineage(config.model))
    if not config.fork and not (config.init and config.init.checkpoint):
        return
    from lyot_ray.training.state import RunState

    state = RunState.initial(config)
    if config.fork:
        start = _starting_checkpoint(config, folder)
        try:
            state.restore(start)
            config.stage_after(start.history)
        except Exception as error:
            raise InputError(f"the fork can't go on from there: {describe_error(error)}") from None
    else:
        state.load_starting_weights(folder)
    check_held_out(config, state.lineage)


def check_held_out(config: RunConfig, lineage: "Lineage") -> None:
    """Raises if the weights that a run starts from have trained on all of a held-out split."""
    from lyot_ray.training.seen import held_out

    for split in (Split.TEST, Split.VALIDATION):
        seen = held_out(config, lineage, split)[1]
        if seen.unknown and split is Split.TEST:
            warn(
                "the weights that it starts from trained on examples that are unknown here, "
                "and may include its held-out questions"
            )
        if count := seen.rows.sum():
            warn(
                f"the weights that it starts from have trained on {count:,} "
                f"{split.name.lower()} question(s), which are left out of that score"
            )


def awaited(config: RunConfig, run_id: str, folder: SweepFolder) -> tuple[str, int] | None:
    """The config's id and the seed of the run that this one has yet to start from."""
    if config.init and config.init.arm and _is_new(run_id, folder):
        return config.init.source(), config.seed
    return None


def check_awaited(
    due: Sequence["PlannedRun"], stored: Iterable[RunRow], folder: SweepFolder
) -> None:
    """A run that another waits for must be about to train, or have finished with checkpoints."""
    coming = {(run.row.config_id, run.row.seed) for run in due}
    finished = {(row.config_id, row.seed): row for row in stored if row.status in FINISHED}
    for run in due:
        if (parent := awaited(run.config, run.row.run_id, folder)) is None or parent in coming:
            continue
        if parent not in finished or _is_new(finished[parent].run_id, folder):
            raise InputError(
                f"{run.row.arm} seed {run.row.seed} starts from its init.arm's run of that seed, "
                "which this command doesn't train, and of which the sweep has no last checkpoints: "
                "run the search space that has both arms, or set init.checkpoint"
            )
        from lyot_ray.checkpoints.starting import parents_best

        assert run.config.init is not None
        try:
            parents_best(run.config.init, finished[parent], folder)
        except InputError as error:
            raise InputError(f"{run.row.arm} can't begin, as {error}") from None


def fill_cache(configs: Sequence[RunConfig], folder: SweepFolder) -> None:
    """Puts in the sweep what planning has fetched or tokenised, so that no worker needs to."""
    for key in (key for key in IN_MEMORY if not (folder.cache / key).exists()):
        folder.put(folder.cache / key, IN_MEMORY[key])
    # Adapters go first, as their base serves the other runs too.
    for model in sorted((c.model for c in configs if not c.init), key=lambda each: not each.lora):
        if (name := model.weights_key) and not (folder.bases / name).exists():
            from lyot_ray.model.pretrained import weights_file

            if not (file := (folder.bases if model.lora else folder.cache) / name).exists():
                folder.put(file, read_or_make(name, partial(weights_file, model)))
    for start in {c.init.checkpoint for c in configs if c.init and c.init.checkpoint}:
        from lyot_ray.checkpoints.format import DamagedCheckpointError, base_in

        with suppress(DamagedCheckpointError, OSError):  # another tool's file has no base
            if start.endswith(".safetensors") and (base := base_in(Location.parse(start))):
                base.keep_in(folder)


def start_fork(config: RunConfig, folder: SweepFolder, run_id: str) -> None:
    from lyot_ray.checkpoints.retention import RunCheckpoints

    has_trained = config.fork and any(r.epochs > r.forked_at for r in read_runs(folder, run_id))
    if config.fork and _is_new(run_id, folder) and not has_trained:
        RunCheckpoints(folder, run_id).adopt(_starting_checkpoint(config, folder), config)


def _is_new(run_id: str, folder: SweepFolder) -> bool:
    checkpoints = folder.checkpoints(run_id)
    return not by_epoch(checkpoints) and not (checkpoints / PARTWAY).exists()


def _starting_checkpoint(config: RunConfig, folder: SweepFolder) -> "Checkpoint":
    from lyot_ray.checkpoints.format import Checkpoint
    from lyot_ray.checkpoints.starting import other_sizes
    from lyot_ray.checkpoints.trained import vocabulary_in

    parent = _parent(config, folder)
    start = Checkpoint.read(parent.checkpoint())
    theirs = with_description_cached(start.config)
    if theirs["profile"] != config.profile:
        raise InputError(f"{parent} has the {theirs['profile']} profile, which its fork must keep")
    if needed := other_sizes(theirs["model"], vocabulary_in(theirs), config):
        raise InputError(f"a fork can't change the model's shape: {parent} has {needed}")
    ours, adapters = config.model.lora, theirs["model"]["lora"]
    if bool(ours) != bool(adapters) or (ours and not ours.computes_as(Lora(**adapters))):
        raise InputError(
            f"a fork can't change model.lora's r, alpha, targets or embeddings, and {parent} has "
            f"model.lora={adapters}: to go on from its weights with others, use init.checkpoint"
        )
    if theirs["optimizer"]["name"] != config.optimizer.name:
        warn(f"the fork of {parent} has another optimizer, so that starts afresh")
    elif theirs["reset_optimizer"] != "epoch":
        return start
    return replace(start, optimizer={})


def _parent(config: RunConfig, folder: SweepFolder) -> StoredRun:
    """A fork's parent, in the named sweep, or after a renaming in any that has its checkpoint."""
    fork = config.fork
    assert fork is not None
    found = [
        StoredRun(sweep, row)
        for sweep in all_sweeps(folder.results)
        for row in read_runs(sweep, fork.run)
    ]
    if not found:
        raise InputError(f"the run {fork.run}, which is to be forked, isn't in {folder.results}")

    def suits(run: StoredRun) -> tuple[bool, bool]:
        return fork.epoch in by_epoch(
            run.folder.checkpoints(fork.run)
        ), run.folder.name == fork.sweep

    return max(found, key=suits).at(fork.epoch)
