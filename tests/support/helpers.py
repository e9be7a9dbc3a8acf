"""What many tests share: a config that trains in an instant, and ways to look at a store."""

import json
import re
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import safetensors.torch
import torch

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.methods.predictions import Predictions
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.reading import read_runs
from lyot_ray.sweep.planning.plan import Choices
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.sweep.request import Request
from lyot_ray.sweep.rules.observer import RunObserver
from lyot_ray.sweep.sweep import Sweep
from lyot_ray.training.data import RunData
from lyot_ray.training.run import execute

ROOT = Path(__file__).parents[2]
SHIPPED_SWEEPS = re.findall(r"^\| `(.+?)`", (ROOT / "results/README.md").read_text(), re.M)

TINY = {
    "task": {"name": "star", "arms": 2, "length": 2},
    "model.n_embd": 16,
    "model.n_positions": 64,
    "data.validation_graphs": 50,
    "data.test_graphs": 50,
    "warmup": {"length": 16, "batch_size": 4, "max_steps": 4},
    "staging": {"name": "clock", "epochs_per_stage": 1},
    "batch_size": 8,
    "steps_per_epoch": 3,
    "max_epochs": 4,
}
CARD_LIKE = {
    "model.dropout": 0.1,
    "optimizer": "adamw",
    "stage_mixing": "sampled",
    "data.train_graphs": 40,
    "shuffle_nodes": True,
    "reset_optimizer": "stage",
    "weight_average": None,
    "lr_schedule": {"name": "cosine", "warmup_steps": 4, "steps": 9},
}
EVERY_EPOCH_SAVED = {"logging.checkpoint_every": 1}
"""By default a run saves as time allows, so one slow write would skip the saves after it."""

KEYS = {"runs": [], "metrics": ["epoch", "metric"], "predictions": ["task"]}


@dataclass
class Result:
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def is_refusal(self, *words):
        """Exit code 2, with a short message that holds these words."""
        message = self.err[self.err.find("error: ") :]
        assert self.code == 2, self
        assert "Traceback" not in self.err
        assert len(message.splitlines()) <= 2, message
        assert all(word in message for word in words), message
        return True


def tiny(*layers):
    return resolve("laptop", TINY, *layers)


def first_batch(config, stage, device="cpu"):
    return next(RunData(config).blocks(1, stage)).to(device)


def loss_at(state, stage):
    return state.objective()(first_batch(state.config, stage))["loss"]


def train_on_laptop(settings, **options):
    return lyot_ray.train(settings, profile="laptop", **options)


def folder_at(results, name="sweep"):
    return SweepFolder(Location.parse(results), name)


def stored_run(folder, arm, seed, test_acc, settings=None, **columns):
    """Write a finished run's row, without training it."""
    config = resolve("laptop", settings or {}, {"seed": seed})
    ending = {"status": "exhausted", "epochs": 40, "steps": 4000, "test_n": 1000, **columns}
    row = replace(new_row(config, folder.name, arm, {}), test_acc=test_acc, **ending)
    folder.write_run(row)
    return row


def read_table(sweep, name):
    """A table by plain pandas, checked to hold each row once."""
    table = pd.read_parquet(sweep / name)
    assert not table.duplicated(["sweep", "run_id", *KEYS[name]]).any()
    return table


def runs_by_arm(sweep):
    for name in KEYS:
        if (sweep / name).exists():
            read_table(sweep, name)
    return read_table(sweep, "runs").set_index("arm")


def losses(sweep, run_id):
    metrics = read_table(sweep, "metrics")
    own = metrics[(metrics.run_id == run_id) & (metrics.metric == "train/loss")]
    return own.sort_values("epoch").value.tolist()


def assert_same_tensors(checkpoint, other, **tolerance):
    ours, theirs = (safetensors.torch.load_file(path) for path in (checkpoint, other))
    torch.testing.assert_close(ours, theirs, **(tolerance or {"rtol": 0, "atol": 0}))


def as_predicted(probabilities):
    """An evaluator's predictions from a model that gives these, [task, stage, token]."""
    last = probabilities[:, -1]
    return [
        Predictions.of(
            probabilities,
            probabilities.argmax(axis=2),
            last.argmax(axis=1)[:, None],
            last.max(axis=1),
            np.zeros(len(last), np.int64),
        )
    ]


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def example_of(page, name):
    """The block of a page that defines that class."""
    (code,) = (each for each in code_blocks(page, "python") if f"class {name}(" in each)
    return code


def readmes_answer(folder):
    """The function that an export's README defines."""
    (code,) = re.findall(r"```python\n(.*?)```", Path(folder, "README.md").read_text(), re.DOTALL)
    with chdir(folder):
        exec(code, names := {})
    return names["answer"]


def train_in_order(space, folder, overrides=None, *, arms=(), seeds=None, steps=None):
    """As `tune` would, but in this process. Returns the rows of the runs that were due."""

    class Counting(RunObserver):
        def doing(self, activity):
            if steps is not None and ": step " in activity:
                steps.append(activity)

    choices = Choices(arms, seeds, overrides or {})
    sweep = Sweep(
        Request(space=space, folder=folder, profile="auto", choices=choices, address=None),
        SimpleNamespace(note=print),
    )
    due = sweep.preview()[0].due
    for run in sorted(due, key=lambda run: bool(run.config.init)):
        execute(run.config, folder, run.row, Counting(run.config, folder, run.row.run_id))
    return [read_runs(folder, run.row.run_id)[0] for run in due]
