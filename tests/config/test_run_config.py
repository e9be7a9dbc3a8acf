"""A config's id, and its way through JSON."""

from helpers import tiny

import lyot_ray
from lyot_ray.config.resolve import resolve


def test_a_runs_id_follows_what_it_computes():
    same = [{"max_epochs": 99}, {"stall": None}, {"logging.wandb": "off"}, {"hardware.threads": 2}]
    changed = [{}, {"seed": 1}, {"loss": "set"}, {"task.arms": 3}, {"staging.epochs_per_stage": 2}]
    assert {tiny(settings).run_id for settings in same} == {tiny().run_id}
    assert len({tiny(settings).run_id for settings in changed}) == len(changed)


def test_a_config_survives_its_own_json():
    config = resolve("laptop", {"staging": lyot_ray.Threshold(metric="coverage", patience=3)})
    assert type(config).model_validate(config.settings()) == config
