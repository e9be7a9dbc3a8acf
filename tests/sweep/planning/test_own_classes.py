"""A fault in a user's class is found before Ray starts."""

import sys
from pathlib import Path

import pytest
from drivers import write_space

BODIES = {
    "loss": ("Loss", "__call__(self, log_probs, label, valid)", "log_probs.gather(-1, label)"),
    "staging": ("Staging", "next_stage(self, history, last_stage)", "history[-1].scores['acc']"),
    "curriculum": ("Curriculum", "valid_nodes(self, tasks, hops)", "tasks.distances == hops"),
}


def space_with(setting, kind, method, result, arguments=""):
    code = (
        f"from lyot_ray import *\n\nclass Mine({kind}):\n    name = 'mine'\n    scale: float = 1\n"
    )
    Path("mine.py").write_text(f"{code}    def {method}:\n        return {result}\n")
    before = "from ray import tune\nfrom mine import Mine"
    write_space(Path(), f"base={{**TINY, '{setting}': Mine(), {arguments}}}, seeds=3", before)
    return "space.py"


@pytest.fixture(autouse=True)
def _no_ray(monkeypatch):
    monkeypatch.setattr("ray.init", None)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("dry", [(), ("--dry-run",)])
@pytest.mark.parametrize("setting", BODIES)
def test_a_class_that_raises_is_named_by_file_and_line(lyot, setting, dry):
    result = lyot("tune", space_with(setting, *BODIES[setting]), *dry)
    assert result.is_refusal("mine.py, line 7: ", "Error", "(arm default")
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("result", "words"),
    [("log_probs.sum(-1).detach()", ["has no gradient"]), ("log_probs", ["[row, stage]"])],
)
def test_a_loss_that_returns_the_wrong_thing_is_refused(lyot, result, words):
    file = space_with("loss", *BODIES["loss"][:2], result)
    assert lyot("tune", file, "--dry-run").is_refusal(*words, "Mine")


def test_each_option_of_a_grid_is_tried(lyot):
    grid = "'loss.scale': tune.grid_search([1, 0])"
    file = space_with("loss", *BODIES["loss"][:2], "1 / self.scale * log_probs[..., 0]", grid)
    assert lyot("tune", file, "--dry-run").is_refusal("ZeroDivisionError")


def test_a_class_that_needs_a_gpu_isnt_refused_on_a_cpu(lyot):
    file = space_with("loss", *BODIES["loss"][:2], "log_probs.cuda()[..., 0]")
    result = lyot("tune", file, "--dry-run")
    assert (result.code, "a trial step on this CPU failed" in result.err) == (0, True)


def test_a_rule_finds_every_stages_score_on_mixed_depths(lyot):
    reads = "int(history[-1].scores[f'stage{last_stage - 1}/coverage'].value > 2)"
    trees = "'task': Tree(nodes=14, min_depth=2, max_depth=4)"
    file = space_with("staging", *BODIES["staging"][:2], reads, trees)
    assert lyot("tune", file, "--dry-run").code == 0
