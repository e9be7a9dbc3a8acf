"""A run's row in the store, before it has trained."""

import json
from collections.abc import Mapping
from typing import Any

from lyot_ray.config.run_config import RunConfig
from lyot_ray.config.staging import Gated
from lyot_ray.provenance import code_version
from lyot_ray.records import Status
from lyot_ray.store.identity import new_run_id
from lyot_ray.store.schema import RunRow


def new_row(config: RunConfig, sweep: str, arm: str, varied: Mapping[str, Any]) -> RunRow:
    """A new run's row. `varied` holds the values that a grid or a sampler chose for it."""
    gated = config.staging if isinstance(config.staging, Gated) else None
    config_id = config.config_id
    return RunRow(
        sweep=sweep,
        run_id=new_run_id(config_id, config.seed),
        config_id=config_id,
        arm=arm,
        varied=json.dumps(varied, sort_keys=True),
        seed=config.seed,
        profile=config.profile,
        curriculum=config.curriculum.name,
        loss=config.loss.name,
        staging=config.staging.name,
        gate=gated.metric if gated else None,
        threshold=gated.threshold if gated else None,
        config=config.as_json(),
        max_epochs=config.max_epochs,
        status=Status.RUNNING,
        code_version=code_version(),
    )
