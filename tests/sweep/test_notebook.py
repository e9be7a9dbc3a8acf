"""`run_sweep`, with classes that have no file."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from drivers import PATIENCE_SECONDS
from helpers import TINY, code_blocks
from tripwires import scaled

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.sweep.planning.packing import pack

EXAMPLE = code_blocks("docs/notebook.md", "python")[0]
CELLS = f"""
import json, os, signal
import lyot_ray

TINY = {TINY}
weight = 1.0

class Weighted(lyot_ray.Loss):
    name = "weighted"

    def __call__(self, log_probs, label, valid):
        return -weight * log_probs.gather(-1, label[..., None])[..., 0]

def surroundings():
    return dict(os.environ), signal.getsignal(signal.SIGINT)

space, found = lyot_ray.SearchSpace(base=TINY, arms={{"mine": {{"loss": "weighted"}}}}), []
for weight in (1.0, 3.0):
    alone = lyot_ray.train({{**TINY, "loss": Weighted()}}, profile="laptop", results="alone")
    before = surroundings()
    table = lyot_ray.run_sweep(space, profile="laptop", settings={{"logging.wandb": "off"}})
    assert surroundings() == before
    metrics = (lyot_ray.load("metrics", results=place) for place in ("results", "alone"))
    losses = [m[(m.run_id == alone.run_id) & (m.metric == "train/loss")].value for m in metrics]
    found.append([len(table), *map(list, losses)])
print(json.dumps(found))
"""


def in_a_new_interpreter(code):
    command = [sys.executable, "-c", code]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
def test_the_example_runs():
    checks = "\nassert table.solved.tolist() == [1] and model.thoughts(prompt).shape == (2, 64)"
    result = in_a_new_interpreter(EXAMPLE + checks)
    assert "solved at step" in result.stderr
    assert "\n6\n" in result.stdout


@pytest.mark.slow
def test_twice_in_one_process_with_a_value_changed_between():
    first, second = json.loads(in_a_new_interpreter(CELLS).stdout)
    assert (first[0], second[0]) == (1, 2)
    assert first[1] == first[2]
    assert second[1] == second[2]
    assert second[1][0] == pytest.approx(3 * first[1][0], rel=0.01)


def test_a_packed_space_plans_the_same_runs_in_another_process():
    class Fixed(lyot_ray.Staging):
        name = "chosen-by-name"

        def next_stage(self, history, last_stage):
            return last_stage

    arms = {"a": {"loss": scaled(2)}, "b": {"loss": scaled(5), "staging": "chosen-by-name"}}
    file = pack(lyot_ray.SearchSpace(base=TINY, arms=arms, profiles=["laptop"]), Path.cwd())
    command = ["tune", str(file), "--dry-run", "--format=json"]
    result = in_a_new_interpreter(f"from lyot_ray.cli.app import main; main({command})")
    expected = [resolve("laptop", TINY, arm).run_id for arm in arms.values()]
    assert [run["run_id"] for run in json.loads(result.stdout)] == expected


@pytest.mark.parametrize(
    ("space", "options", "words"),
    [
        (
            "star2x5",
            {"profile": "laptop", "arms": "s2x5r-covrage"},
            "did you mean 's2x5r-coverage'",
        ),
        ("star2x5", {"profile": "lapotp"}, "did you mean 'laptop'"),
        ("star2x5", {"settings": {"loss": scaled(2)}}, "in the space itself"),
        ("star2x5", {"seeds": 0}, "seeds must be"),
        ("star2x5", {"time": -1}, "such as 90s"),
        ({"loss": "ce"}, {}, "not a dict"),
        (lyot_ray.SearchSpace(scheduler=threading.Lock()), {}, "can't be sent"),
    ],
)
def test_bad_input_raises(space, options, words):
    with pytest.raises(lyot_ray.InputError, match=words):
        lyot_ray.run_sweep(space, **options)
