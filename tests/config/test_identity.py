"""Two runs that compute different things never share an id."""

import json
import os
import subprocess
import sys
from collections import deque
from pathlib import Path

import pytest
import torch
import value_cases as cases
from helpers import TINY, tiny
from value_cases import HEADER, READ, loss_code

from lyot_ray import InputError, Loss, train
from lyot_ray.config.run_config import RunConfig
from lyot_ray.sweep.planning.space import load_space

FACTORY = """
def scaled(weight):
    class Scaled(Loss):
        name = "scaled"
        shift: float = 0.0
        def __call__(self, log_probs, label, valid):
            return weight + self.shift
    return Scaled()
space = SearchSpace(arms={"one": {"loss": scaled(1)}, "two": {"loss": scaled(2)}})
"""


def arms_of(code):
    Path("space.py").write_text(HEADER + code)
    return load_space(Path("space.py").absolute()).arms


def config_of(code):
    return tiny(arms_of(f"{code}\nspace = SearchSpace(arms=dict(a=dict(loss=Mine())))")["a"])


def on_a_worker(config):
    return RunConfig.model_validate(json.loads(json.dumps(config.settings())))


SCALER = "class Scaler:\n    def __init__(self): self.scale = scale\n"


@pytest.mark.parametrize(
    "case",
    [
        *cases.FROM_OUTSIDE,
        (f"W = torch.tensor([{READ}])", "W"),
        (f"if {READ} > 1:\n    def f(): return 2\nelse:\n    def f(): return 1", "f()"),
        (f"act = torch.relu if {READ} > 1 else torch.tanh", "act(log_probs)"),
        (f"scale = 1.0\nif {READ} > 1: scale = 5.0\n{SCALER}", "Scaler().scale"),
        (f"W = 1.0\nif {READ} > 1: W = 5.0\ndef put(box): box.W = W", "put(self)"),
        (f'STATE = {{}}\nSTATE["w"] = {READ}', 'STATE.setdefault("w", 0)'),
        (f"SEEN = []\ndef note(x): SEEN.append(x)\nnote({READ})", "note(1) or SEEN[0]"),
        (f"{cases.TABLE}W = sum(table())\nglobals().update(W={READ})", "W"),
    ],
    ids=cases.name_of,
)
def test_a_value_from_outside_the_source_is_part_of_the_id(case):
    first, again, other = (cases.config_of(case, weight).run_id for weight in "112")
    assert first == again != other


@pytest.mark.parametrize("use", ["FACTOR", "self.own", "helper()", "beside.FACTOR"])
def test_planning_runs_the_users_code_once(lyot, use):
    table = "def table():\n    print('made', __name__ == 'beside')\n    return 2.0\n"
    Path("beside.py").write_text(f"{table}FACTOR = table()")
    sys.modules.pop("beside", None)
    before = f"import beside\n{table}FACTOR = table()\ndef helper(w=table()): return w"
    code = loss_code(before, f"{use} * log_probs[..., 0]", "own: ClassVar = table()")
    Path("my.py").write_text(f"{HEADER}{code}space = SearchSpace(base=dict({TINY}, loss=Mine()))")
    result = lyot("tune", "my.py", "--profile=laptop", "--seeds=3", "--dry-run")
    assert (result.code, result.out.count("made True"), result.out.count("made False")) == (0, 1, 3)


def test_a_class_has_one_id_in_its_own_space_and_in_another_until_it_changes(lyot, monkeypatch):
    def write(factor):
        code = loss_code(f"FACTOR = {factor}", "-FACTOR * log_probs[..., 0]")
        Path("my.py").write_text(f"{HEADER}{code}space = SearchSpace(base=dict(loss=Mine()))")

    write(2)
    options = ("--profile=scratch", "--dry-run", "--format=json")
    (own,) = lyot("tune", "my.py", *options).json()
    elsewhere = ("tune", "single", "--classes=my.py", "--set=loss=mine", *options)
    repeat = (*elsewhere, f"--set=loss.source={own['config']['loss']['source']}")
    assert (
        lyot(*elsewhere).json()[0]["run_id"] == lyot(*repeat).json()[0]["run_id"] == own["run_id"]
    )
    write(30)
    monkeypatch.setattr(Loss, "replaced_classes", deque(maxlen=0))  # as in a new process
    assert lyot(*repeat).is_refusal("class Mine has changed")


def test_another_process_finds_the_same_id():
    before = f'W = {{"a", "b", "c", {READ}}}, torch.ones(2) * {READ}, lambda x: x in {{"p", "q"}}'
    os.environ["WEIGHT"] = "2"
    ours = config_of(loss_code(before, "W")).loss.source()
    code = "from pathlib import Path; from lyot_ray.sweep.planning.space import load_space\n"
    code += "print(load_space(Path('space.py').absolute()).arms['a']['loss'].source())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ours


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("def helper(): return 1", "def helper(): return 2"),
        ("def helper(w=1): return w", "def helper(w=2): return w"),
        ("W = 1\ndef helper(): return W", "W = 2"),
        ("helper = torch.zeros", "helper = torch.ones"),
        ("class helper: w = 1", "class helper: w = 2"),
    ],
)
def test_a_helper_redefined_in_a_notebook_changes_the_id(first, second):
    notebook = {"__name__": "notebook"}

    def run_id(cell):
        exec(cell, notebook)
        return tiny({"loss": notebook["Mine"]()}).run_id

    assert run_id(HEADER + loss_code(first, "helper()")) == run_id(first) != run_id(second)


def test_a_notebooks_class_follows_its_base():
    def run_id(base):
        exec(f"{HEADER}class Mine({base}): name = 'mine'", notebook := {"__name__": "notebook"})
        return tiny({"staging": notebook["Mine"]()}).run_id

    assert run_id("Threshold") != run_id("Revisit")


@pytest.mark.parametrize(
    "code",
    [
        "Base = BASE\nclass Mine(Base): name = 'mine'",
        "def make(base):\n    class Mine(base): name = 'mine'\n    return Mine\nMine = make(BASE)",
    ],
)
def test_a_base_that_is_chosen_as_the_file_runs(code):
    def run_id(weight):
        os.environ["WEIGHT"] = weight
        chosen = code.replace("BASE", f"Threshold if {READ} > 1 else Revisit")
        arms = arms_of(f"{chosen}\nspace = SearchSpace(arms=dict(a=dict(staging=Mine())))")
        return tiny(arms["a"]).run_id

    assert run_id("1") == run_id("1") != run_id("2")


def test_a_factorys_classes_have_their_own_ids_and_each_trains():
    configs = [tiny(arm, {"loss.shift": 0.5}) for arm in arms_of(FACTORY).values()]
    assert configs[0].run_id != configs[1].run_id
    arms_of(FACTORY)  # as a worker does
    for config, expected in zip(configs, [1.5, 2.5], strict=True):
        assert on_a_worker(config).run_id == config.run_id
        for each in (config, on_a_worker(config)):
            assert each.loss(torch.zeros(1), None, None) == expected


@pytest.mark.parametrize(
    "option",
    ["gamma: float = 2", "gamma: tuple[float, ...] = (1, 2)", "gamma: float = None"],
)
def test_a_loosely_typed_default_has_one_id_on_the_driver_and_the_worker(option):
    config = config_of(loss_code("", "self.gamma", option))
    assert on_a_worker(config).run_id == config.run_id


def test_an_open_file_counts_by_its_type_and_is_no_option():
    log, other = (
        config_of(loss_code(f"LOG = sys.__std{name}__", "LOG")) for name in ("out", "err")
    )
    assert log.run_id == other.run_id
    with pytest.raises(InputError, match="an option holds a PosixPath"):
        _ = config_of(loss_code("", "0", "file: Path = Path('a')")).run_id


def test_a_cache_that_the_class_fills_changes_no_id():
    loss = config_of(loss_code("SEEN = {}", "SEEN.setdefault(1, 2) * -log_probs[..., 0]")).loss
    first, again = (train({**TINY, "loss": type(loss)()}) for _ in range(2))
    assert first == again
