"""Which runs are siblings, and how far one would go along another's epochs.

Siblings are runs that differ only in staging. They are the same, bit for bit, until their rules
choose different stages. So one of them, the leader, trains while the others wait. The leader
keeps a checkpoint for the first epoch at which a follower would go another way. The follower then
copies it, and goes on like any run that resumes.
"""

import json
from collections.abc import Sequence

from lyot_ray.config.run_config import RunConfig
from lyot_ray.fingerprint.source import short_hash
from lyot_ray.records import EpochRecord
from lyot_ray.settings import PACING
from lyot_ray.store.schema import RunRow
from lyot_ray.training.endings import has_ever_stalled, own_ending, stalled

MAY_DIFFER = PACING | {"max_epochs", "stall", "logging"}
"""Workers, threads and our own code are no part of a run's id, but they change its rounding."""


def sibling_key(row: RunRow) -> str:
    config = json.loads(row.config)
    same = {key: value for key, value in config.items() if key not in MAY_DIFFER}
    if every := config["logging"].get("keep_every"):  # a follower needs its leader to keep them
        same["keep_every"] = every
    return short_hash([json.dumps(same, sort_keys=True), _code(row)])


def warmup_key(row: RunRow, config: RunConfig) -> str:
    """Runs with other curricula and losses still have the same warm-up."""
    return short_hash([config.warmup_id, config.hardware.settings(), _code(row)])


def _code(row: RunRow) -> str:
    return (row.code_version or "").partition(" ")[0]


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
    """None where the rule fails. That is for its own run to meet, and no other."""
    try:
        return config.stage_after(history)
    except Exception:
        return None
