"""The shipped studies match their spaces and their write-up, and work in a fresh clone."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, SHIPPED_SWEEPS, code_blocks, folder_at

import lyot_ray
from lyot_ray.analysis.questions import load_comparisons
from lyot_ray.config.resolve import resolve
from lyot_ray.store.reading import read_runs
from lyot_ray.sweep.planning.space import find_space, load_space

RESULTS = ROOT / "results"
STUDY, SOLVED = "star2x5-scratch", "star2x5-scratch/s2x5r-uniform-cover60/0"
CLIMBERS, FULL_SIZE_SWEEP = "star2x5-climbers", "star2x5-card-bf16"
STAGE_SCORES = "acc", "set_acc", "coverage"
PAGE, FULL_SIZE, SUMS, DEPTH, WORD_PROBLEMS = (
    (ROOT / f"docs/studies/{name}.md").read_text()
    for name in ("star2x5", "full-size", "sums", "depth", "word-problems")
)


def is_a_run_of(row, config):
    return config.identity(json.loads(row.config)) == config.identity()


@pytest.fixture
def clone():
    for name in (STUDY, CLIMBERS):
        shutil.copytree(RESULTS / name, Path("results", name))


@pytest.mark.parametrize(
    ("command", "count"),
    [
        ("star2x5_scratch", 70),
        ("star2x5_climbers", 15),
        ("star2x5_scratch_gates", 15),
        ("star2x5_study --no-early-stop", 72),
    ],
)
def test_a_store_is_all_that_its_space_asks_for(lyot, command, count):
    name, *flags = command.split()
    runs = lyot("tune", name, *flags, "--results", RESULTS, "--dry-run", "--format", "json").json()
    space = load_space(find_space(name))
    folder = folder_at(RESULTS, space.name)
    assert len(runs) == len(read_runs(folder)) == count
    assert all(run["action"].startswith("keep") for run in runs)
    assert {row.status for row in read_runs(folder)} <= {"solved", "exhausted"}
    assert load_comparisons(folder) == list(space.comparisons)


def test_the_page_has_each_climbers_own_ending():
    runs = lyot_ray.load(sweep=CLIMBERS, results=RESULTS).sort_values("seed")
    for arm, own in runs.groupby("arm"):
        cells = (
            f"{r.steps:,}" if r.status == "solved" else f"{r.test_acc:.3f}"
            for r in own.itertuples()
        )
        assert re.search(rf"^\| {arm} .*\| {'; '.join(cells)} \|$", PAGE, re.M)


@pytest.mark.parametrize(("sweep", "arms"), [("word-problems", 5), ("word-problems-3000", 2)])
def test_the_tables_of_word_problems_are_those_of_their_stores(sweep, arms):
    table = lyot_ray.compare(sweep, results=RESULTS)
    assert len(table) == arms
    pages = [WORD_PROBLEMS, *[(ROOT / "README.md").read_text()] * (arms == 5)]
    for arm, test, longer in table[["arm", "test_acc", "test/longer/acc"]].to_numpy():
        for page in pages:
            assert re.search(rf"^\| `{arm}` .*\| {test:.3f} \| {longer:.3f} \|", page, re.M)


def test_the_verdicts_on_word_problems_are_the_stores_on_all_its_seeds(lyot):
    options = "--sweep", "word-problems", "--results", RESULTS, "--format", "markdown"
    printed = lyot("compare", *options).out.replace("| acc | 5 |", "|")
    verdicts = re.findall(r"^\| \S+ against \S+ \| [+-].*", printed, re.M)
    assert len(verdicts) == 4
    assert all(verdict in WORD_PROBLEMS for verdict in verdicts)


def test_the_study_is_under_ten_megabytes():
    sweeps = (STUDY, f"{STUDY}-gates")
    files = [file for sweep in sweeps for file in (RESULTS / sweep).rglob("*")]
    assert sum(file.stat().st_size for file in files) < 10_000_000


@pytest.mark.parametrize("sweep", SHIPPED_SWEEPS)
def test_a_store_names_no_place_on_a_machine(sweep):
    text = pd.read_parquet(RESULTS / sweep / "runs").to_csv()
    assert not re.findall(r"(?<![\w/])/\w+/\S*", text)


def test_the_shipped_checkpoint_repeats_its_score(clone, lyot):
    (scored,) = lyot("eval", SOLVED, "--format", "json").json()
    stored = lyot_ray.load(sweep=STUDY).dropna(subset="checkpoint")
    assert stored.run_id.tolist() == [scored["run_id"]]
    assert scored["acc"] == pytest.approx(stored.test_acc.item(), abs=0.002)
    assert scored["acc"] > 0.99


def test_the_manuals_example_opens_it(clone, capsys):
    exec(code_blocks("docs/graph-probe.md", "python")[-1], {})
    assert "0.99" in capsys.readouterr().out


def test_the_pages_tables_are_the_stores(lyot):
    options = "--results", RESULTS, "--format", "markdown"
    printed = "".join(lyot("compare", "--sweep", name, *options).out for name in (STUDY, CLIMBERS))

    def rows(text):
        lines = re.findall(r"^\| (?:\d \| )?(s2x5.*)", text, re.M)
        return [
            [cell.strip() for cell in line.split("|") if cell.strip() and ";" not in cell]
            for line in lines
        ]

    theirs = rows(printed)
    assert len(rows(PAGE)) == 14 + 6 + 3 + 2
    for row in rows(PAGE):
        assert any(other[: len(row)] == row for other in theirs), row


def full_size_run(sweep, arm):
    """The run's row, and its metrics by epoch."""
    (row,) = (row for row in read_runs(folder_at(RESULTS, sweep)) if row.arm == arm)
    metrics = lyot_ray.load("metrics", sweep=sweep, results=RESULTS)
    own = metrics[metrics.run_id == row.run_id]
    return row, own.pivot(index="epoch", columns="metric", values="value")


@pytest.mark.parametrize(
    ("arm", "float32_sweep"),
    [("s2x5r-coverage", "star2x5-card-coverage"), ("s2x5r-adaptive", "star2x5-card")],
)
def test_the_full_size_runs_are_the_card_profiles_own_and_the_page_has_their_lookups(
    arm, float32_sweep
):
    space = load_space(find_space("star2x5"))
    lookups = []
    for sweep, settings in {FULL_SIZE_SWEEP: {"precision": "bf16"}, float32_sweep: {}}.items():
        row, metrics = full_size_run(sweep, arm)
        assert is_a_run_of(row, resolve("card", space.base, space.arms[arm], settings))
        lookups.append((metrics["stage0/set_acc"] > 0.9).idxmax())
    assert f"| `{arm}` | {lookups[0]} | {lookups[1]} | {row.epochs} |" in FULL_SIZE


@pytest.mark.parametrize(
    ("arm", "heading", "status"),
    [
        ("s2x5r-coverage", "Our arm solves the task", "solved"),
        ("s2x5r-adaptive", "The card's best arm", "exhausted"),
    ],
)
def test_the_page_has_each_full_size_run_as_it_is_stored(arm, heading, status):
    row, metrics = full_size_run(FULL_SIZE_SWEEP, arm)
    section = " ".join(FULL_SIZE.split(f"## {heading}\n")[1].split("\n## ")[0].split())
    last = metrics.loc[row.epochs].map("{:.3f}".format)
    assert row.status == status
    length = f"{row.epochs} epochs, or {row.steps:,} steps"
    assert f"{length}, with a test accuracy of {last['test/acc']}" in section
    for stage in range(5):
        acc, set_acc, coverage = (last[f"test/stage{stage}/{each}"] for each in STAGE_SCORES)
        cells = rf"\| {stage} \| {acc} \| \S+ \| {set_acc} \| \S+ \| {coverage} "
        assert re.search(cells, section)
    on_target, on_other = last["thought1/target_arm"], last["thought1/other_arms"]
    assert f"{on_target} on the target's branch and {on_other} on the other" in section
    assert f"gets {last['thought1/strongest']} and the other {last['thought1/weakest']}" in section


def test_the_readme_says_how_far_the_cards_best_arm_got():
    row, _ = full_size_run(FULL_SIZE_SWEEP, "s2x5r-adaptive")
    readme = " ".join((ROOT / "README.md").read_text().split())
    assert f"only {row.epochs} of its 189 epochs" in readme
    assert f"{row.test_acc:.3f} after {row.epochs} epochs" in readme


@pytest.mark.slow
def test_each_figures_command_draws_it(clone, lyot):
    commands = re.findall(r"^lyot (report .*)# (\S+\.png)$", PAGE.replace("\\\n", ""), re.M)
    assert len(commands) == PAGE.count("![") > 0
    for command, picture in commands:
        arguments = shlex.split(command)
        assert lyot(*arguments).code == 0, command
        assert Path(arguments[-1], picture).is_file()


def test_the_prosqa_model_is_its_spaces_and_needs_no_hint_of_the_depth():
    shutil.copytree(RESULTS / "prosqa", "results/prosqa")
    (row,) = read_runs(folder_at("results", "prosqa"))
    space = load_space(find_space("prosqa"))
    assert is_a_run_of(row, resolve("laptop", space.base, space.arms["dag-ball"]))
    stored = lyot_ray.load("predictions")[:200]
    model = lyot_ray.load_model("prosqa/dag-ball/0")
    assert model.thoughts(stored.prompt).isfinite().all(dim=2).sum(dim=1).unique().tolist() == [6]
    assert (stored.answer == model.answer(stored.prompt)).mean() > 0.99
    on_the_file = lyot_ray.load("evaluations").query("depth.isna() and thoughts.isna()")
    assert f"| {on_the_file.acc.item():.3f}" in DEPTH


def test_the_table_of_sums_is_that_of_its_stores():
    tables = (lyot_ray.compare(name, results=RESULTS) for name in ("sequences-4", "sequences"))
    by_arm = {}
    for row in (row for table in tables for row in table.itertuples()):
        budget = ">500" if row.arm == "grpo" else ">3,000"
        steps = budget if pd.isna(row.steps_to_solve) else f"{row.steps_to_solve:,.0f}"
        by_arm.setdefault(row.arm, []).append(
            f"{5 * row.solved:.0f}/5 | {row.test_acc:.3f} | {steps}"
        )
    assert len(by_arm) == 13
    assert all(f"| `{arm}` | {' | '.join(cells)} |" in SUMS for arm, cells in by_arm.items())


def test_grpo_raised_each_seeds_sampled_accuracy():
    runs, scores = (
        lyot_ray.load(t, results=RESULTS, sweep="sequences-4") for t in ("runs", "evaluations")
    )
    sampled = scores.query("depth.isna()").merge(runs[["run_id", "arm", "seed"]])
    by_seed = sampled.pivot(index="seed", columns="arm", values="acc")
    assert (by_seed.grpo > by_seed["colar-likelihood"]).all()
    assert all(" | ".join(f"{acc:.3f}" for acc in by_seed[arm]) in SUMS for arm in by_seed)
