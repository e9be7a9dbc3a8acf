"""Which runs are siblings, and how far one would go along another's epochs.

Siblings are runs that differ only in staging. They are the same, bit for bit, until their rules
choose different stages. So one of them, the leader, trains while the others wait. The leader
keeps a checkpoint for the first epoch at which a follower would go another way. The follower then
copies it, and goes on like any run that resumes.
"""

from collections.abc import Sequence

from lyot_ray.config.run_config import RunConfig
from lyot_ray.fingerprint import short_hash
from lyot_ray.records import EpochRecord
from lyot_ray.store.identity import digest, package_hash
from lyot_ray.store.schema import RunRow
from lyot_ray.training.endings import has_ever_stalled, own_ending, stalled

WARMUP_READS = ("model", "init", "warmup", "precision")


def warmup_key(row: RunRow, config: RunConfig) -> str:
    """Runs with other curricula and losses still have the same warm-up."""
    shared = {k: v for k, v in config.identity().items() if k.split(".")[0] in WARMUP_READS}
    rows = config.seed, config.id_pool, len(config.vocabulary)
    return short_hash([digest(shared), rows, config.hardware.settings(), package_hash(row)])


def would_train(config: RunConfig, history: Sequence[EpochRecord]) -> bool:
    """Whether a run of this config would train just these epochs of a sibling's, or begin so."""
    return all(
        not own_ending(config, history[:done])
        and chosen_stage(config, history[:done]) == record.stage
        for done, record in enumerate(history)
        if done >= config.forked_at
    ) and not has_ever_stalled(config, history[:-1])


def ends_after(config: RunConfig, history: Sequence[EpochRecord]) -> bool:
    return bool(own_ending(config, history) or stalled(config, history))


def chosen_stage(config: RunConfig, history: Sequence[EpochRecord]) -> int | None:
    """The stage that a config's rule chooses next, or None where the rule fails.

    That failure is for the rule's own run to meet, and no other.
    """
    try:
        return config.stage_after(history)
    except Exception:
        return None
