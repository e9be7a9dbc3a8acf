"""What people see while a sweep runs."""

import io
from dataclasses import replace

import pytest
from drivers import PATIENCE_SECONDS
from helpers import ROOT, TINY, folder_at, tiny
from rich.console import Console

from lyot_ray.config.resolve import resolve
from lyot_ray.store.reading import read_history, read_runs
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.training.run import Observer, execute
from lyot_ray.watching import live
from lyot_ray.watching.progress import Progress, Standing, Turn

GATE = {"name": "threshold", "metric": "coverage", "threshold": 0.8}


@pytest.fixture(scope="module")
def history():
    folder = folder_at(ROOT / "results", "star2x5-scratch-unpruned")
    (row,) = (r for r in read_runs(folder) if (r.arm, r.seed) == ("s2x5r-coverage", 0))
    return read_history(folder, row.run_id)


def standing(history, staging=GATE):
    return Standing.of(resolve("scratch", {"staging": staging}), history)


def lines(*turns, columns=80, height=24):
    console = Console(file=(text := io.StringIO()), width=200)
    console.print(live.table(Progress(turns, 3, 8, 500), columns, height))
    return text.getvalue().splitlines()


def test_a_run_stands_by_the_score_that_its_gate_waits_for(history):
    first_stage = [record for record in history if record.stage == 0][:-1]
    found = standing(first_stage)
    assert first_stage[-1].scores["eval/acc"].value < 0.1
    assert (found.stage, found.score, found.threshold) == (0, "coverage", 0.8)
    assert found.value == first_stage[-1].scores["stage0/coverage"].value
    assert 0 == min(found.history) < max(found.history) < 1
    end = standing(history)
    assert (end.stage, end.score, end.threshold, len(end.history)) == (5, "answer", 0.99, 8)
    assert (standing(first_stage, "clock").score, standing(first_stage, "clock").threshold) == (
        "acc",
        None,
    )


@pytest.mark.parametrize(
    "name", ["a", "grid threshold=0.8 matrix_lr=0.004", "[b]宽" * 30, "\x1b[2J"]
)
def test_it_fits_80_columns_whatever_the_name(history, name):
    late = replace(standing(history[:14]), epoch=1200, max_epochs=2000, stage=10, last_stage=20)
    shown = lines(Turn("a", name, 12, "", late), Turn("b", "b", 0, "warm-up: step 3", None))
    assert max(Console().measure(line).maximum for line in shown if "[b]" not in line) <= 80
    assert f"1200/2000 10/20 coverage {late.value:.2f}/0.80 ▁" in shown[1]
    assert shown[1].endswith("climbing")
    assert shown[2].endswith("warm-up: step 3")
    assert shown[3] == "3 of 8 ended; up to 8 min left"
    assert "\x1b" not in shown[1]


def test_runs_that_dont_fit_the_height_are_counted():
    shown = lines(*[Turn(str(n), "a", n, "starting", None) for n in range(50)], height=10)
    assert (len(shown), shown[-1][:16]) == (10, "42 more training")


def test_a_pipe_gets_a_line_for_each_stage_and_for_a_long_warm_up(history, capsys, monkeypatch):
    with live.watching() as view:
        for now, activity in enumerate(["starting", *(f"warm-up: step {n}" for n in range(9))]):
            monkeypatch.setattr(live.time, "monotonic", lambda now=now: now)
            view.show(Progress([Turn("id", "arm", 0, activity, None)]))
        for epochs in range(1, len(history) + 1):
            view.show(Progress([Turn("id", "arm", 0, "", standing(history[:epochs]))]))
    warm_up, first, *others = capsys.readouterr().err.splitlines()
    assert warm_up == "arm seed 0: warm-up: step 5"
    assert first == "arm seed 0: epoch 1/60, stage 0/5, coverage 0.00/0.80, not begun"
    assert len(others) == 5


def test_a_run_says_how_far_it_is_before_its_first_epoch(folder):
    (observer := Observer()).doing = (said := []).append
    execute(tiny(), folder, new_row(tiny(), "sweep", "arm", {}), observer)
    topics = list(dict.fromkeys(each.partition(":")[0] for each in said))
    assert topics == [
        "loading the model",
        "warm-up",
        "its first epoch",
        "",
        "scoring the test tasks",
    ]
    assert "its first epoch: step 2/3" in said


@pytest.mark.slow
def test_a_notebook_gets_one_output_that_is_kept_up_to_date():
    from jupyter_client.manager import run_kernel

    base, messages = {**TINY, "max_epochs": 40, "stall": None}, []
    cell = f"import lyot_ray\ntable = lyot_ray.run_sweep(lyot_ray.SearchSpace(base={base}))"
    with run_kernel() as kernel:
        reply = kernel.execute_interactive(
            cell, output_hook=messages.append, timeout=PATIENCE_SECONDS
        )
    assert reply["content"]["status"] == "ok", reply
    shown = [each for each in messages if "display_data" in each["msg_type"]]
    assert [each["msg_type"] for each in shown].count("display_data") == 1
    assert any(
        "stage" in (text := each["content"]["data"]["text/plain"]) and "▁" in text for each in shown
    )
    assert "exhausted at step 120" in "".join(each["content"].get("text", "") for each in messages)
