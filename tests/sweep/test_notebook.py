"""`run_sweep`, with classes that have no file."""

import json
import subprocess
import sys
import threading

import pytest
from drivers import PATIENCE_SECONDS
from helpers import TINY, code_blocks
from tripwires import scaled

import lyot_ray
from lyot_ray.config.resolve import resolve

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
    checks = "\nassert table.solved.tolist() == [1] and model.thoughts(prompt).shape == (3, 64)"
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


@pytest.mark.slow
def test_a_line_that_a_worker_or_the_driver_prints_is_no_error():
    class Noisy(lyot_ray.Loss):
        name = "noisy"

        def __call__(self, log_probs, label, valid):
            print("error: only a user's line", file=sys.stderr)
            return -log_probs.gather(-1, label[..., None])[..., 0]

    table = lyot_ray.run_sweep(lyot_ray.SearchSpace(base={**TINY, "loss": Noisy()}))
    assert table.endings.tolist() == [{"exhausted": 1}]


@pytest.mark.slow
def test_classes_reach_the_child_however_they_are_named_and_may_print_anything(capfd):
    class Loud(lyot_ray.Staging):
        name = "chosen-by-name"

        def next_stage(self, history, last_stage):
            print("error: not the sweep's own\nFailed: nor this", file=sys.stderr)
            return last_stage

    space = lyot_ray.SearchSpace(base={**TINY, "staging": "chosen-by-name"})
    given = {"loss": scaled(5)}
    table = lyot_ray.run_sweep(space, profile="laptop", settings=given, time=1)
    expected = resolve("laptop", space.base, given).run_id
    assert (table.arm.tolist(), lyot_ray.list_runs().run_id.tolist()) == (["default"], [expected])
    assert "error: not the sweep's own" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("space", "options", "words"),
    [
        (
            "star2x5",
            {"profile": "laptop", "arms": "s2x5r-covrage"},
            "did you mean 's2x5r-coverage'",
        ),
        ("star2x5", {"profile": "lapotp"}, "did you mean 'laptop'"),
        ("star2x5", {"seeds": 0}, "seeds must be"),
        ("star2x5", {"time": -1}, "such as 90s"),
        ({"loss": "ce"}, {}, "not a dict"),
        (lyot_ray.SearchSpace(scheduler=threading.Lock()), {}, "can't be sent"),
    ],
)
def test_bad_input_raises(space, options, words):
    with pytest.raises(lyot_ray.InputError, match=words):
        lyot_ray.run_sweep(space, **options)
