"""The tutorial's commands, in its order: on a toy model here, and as written in the slow test."""

import re
import shlex
from pathlib import Path

import pytest
from drivers import Driver
from helpers import ROOT, TINY, code_blocks, folder_at, train_in_order
from tiny_text import save_model

import lyot_ray
from lyot_ray.analysis.questions import save_comparisons
from lyot_ray.sweep.planning.space import load_space

PAGE, TEXT_PAGE = "docs/tutorial.md", "docs/text-tutorial.md"
LINES = [line for block in code_blocks(PAGE, "sh") for line in block.splitlines()]
DRY_RUN, TUNE, *READING = (shlex.split(line, comments=True)[1:] for line in LINES)


@pytest.fixture
def space():
    (code,) = code_blocks(PAGE, "python")
    Path(TUNE[1]).write_text(code)
    return load_space(Path(TUNE[1]).absolute())


def read_the_results(lyot):
    results = [lyot(*command) for command in READING]
    assert [result.code for result in results] == [0] * len(READING), results
    named = re.findall(r"report/\w+\.\w+|(?<=--picture )\S+", (ROOT / PAGE).read_text())
    assert [Path(file).is_file() for file in named] == [True] * 4
    return [result.out for result in results]


def test_its_commands_run(lyot, space):
    assert lyot(*DRY_RUN).out.count("train") == 8
    assert lyot(*TUNE, "--dry-run", "--format=json").code == 0
    for arm, settings in space.arms.items():
        lyot_ray.train({**TINY, **settings, "seed": 1}, sweep="first", arm=arm)
    save_comparisons(folder_at("results", "first"), space.comparisons)
    compared, *_ = read_the_results(lyot)
    assert re.search(r"lenient against baseline +acc .* too few seeds", compared)


@pytest.mark.slow
def test_it_ends_in_the_discovery_that_it_describes(lyot, space, tmp_path):
    Path("space.py").write_text(Path(TUNE[1]).read_text())
    driver = Driver(tmp_path, *TUNE[2:], "--name=first")
    driver.process.wait(660)
    assert driver.finish().code == 0
    compared, *probed, _ = read_the_results(lyot)
    assert re.search(r"lenient against baseline +acc +\d+ +-0\.[12]\d\d .* worse", compared)
    lenient, baseline = (float(re.search(r"In ([\d.]+)% of tasks", out)[1]) for out in probed)
    assert lenient > 90
    assert baseline < 10


def test_the_tutorial_for_text_runs_on_a_toy_model(lyot):
    problems, study, opening = code_blocks(TEXT_PAGE, "python")
    exec(problems.replace("800", "60").replace("200", "6"), {})
    tiny = save_model("tiny", positions=256)
    Path("study.py").write_text(study.replace("distilbert/distilgpt2", tiny))
    space = load_space(Path("study.py").absolute())
    train_in_order(space, folder_at("results", "study"), {"max_epochs": 1})
    lines = (line for block in code_blocks(TEXT_PAGE, "sh") for line in block.splitlines())
    for line in (each for each in lines if re.match("lyot (?!tune)", each)):
        assert lyot(*shlex.split(line)[1:]).code == 0, line
    assert "untrained" in Path("report/paper.tex").read_text()
    exec(opening, {})
