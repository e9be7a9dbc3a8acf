"""`compare`, `query` and `report` on stores with known contents."""

import csv
import subprocess
import sys
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import TINY, folder_at, stored_run

import lyot_ray
from lyot_ray.records import EpochRecord, Score
from lyot_ray.store.schema import FORMAT_KEY, SCHEMAS

SET = {"loss": "set"}
ODD_NAME = "=a|b_<i>&'\\x $1% [red]"


def store_arm(folder, arm, accuracies, settings=None, **columns):
    return [
        stored_run(folder, arm, seed, accuracy, settings, **columns)
        for seed, accuracy in enumerate(accuracies)
    ]


def flowing(result):
    return " ".join(result.out.split())


def test_a_row_sums_up_its_seeds(folder, rows):
    for seed, (status, steps) in enumerate([("solved", 900), ("solved", 1500), ("pruned", 2000)]):
        stored_run(folder, "arm", seed, [0.9, 0.92, 0.88][seed], status=status, steps=steps)
    row = rows()["arm"]
    assert (row["seeds"], row["solved"], row["test_acc"]) == pytest.approx((3, 2 / 3, 0.9))
    assert (row["low"], row["high"]) == (None, None)
    assert row["by_seed"] == {"0": 0.9, "1": 0.92, "2": 0.88}
    assert row["steps_to_solve"] == 1500  # dropping the unsolved run would give 1,200
    assert row["endings"] == {"solved": 2, "pruned": 1}
    stored_run(folder, "arm", 3, 0.9)
    assert (rows()["arm"]["low"], rows()["arm"]["high"]) == pytest.approx((0.874, 0.926), abs=1e-3)


def test_two_configs_under_one_name_are_never_pooled(folder, lyot):
    stored_run(folder, "arm", 0, 0.6)
    stored_run(folder, "arm", 1, 0.9, SET)
    assert [row["test_acc"] for row in lyot("compare", "--format", "json").json()] == [0.6, 0.9]
    assert "no interval under 4 seeds" in flowing(lyot("compare"))


def test_no_table_mixes_two_profiles(folder, lyot):
    stored_run(folder, "narrow", 0, 0.6)
    stored_run(folder, "wide", 0, 0.9, SET, profile="card")
    card, laptop = lyot("compare").out.split("Test accuracy")[1:]
    assert ("wide" in card, "narrow" in card, "wide" in laptop) == (True, False, False)


def test_the_cards_figure_stands_only_beside_the_cards_arm(folder, rows, lyot):
    stored_run(folder, "s2x5r-adaptive", 0, 0.99)
    stored_run(folder, "s2x5r-clock", 0, 0.9, SET)
    assert [row["card_acc"] for row in rows().values()] == [0.991, None]
    assert "15M" in lyot("compare").out


def test_misleading_levels_and_bad_endings_stay_in_sight(folder, rows, lyot):
    for share, accuracy in enumerate([0.51, 0.74, 1.0, 0.9]):
        stored_run(folder, str(accuracy), 0, accuracy, {"uniform_prob": share / 10})
    stored_run(folder, "broken", 0, None, SET, status="failed", reason="the disk filled")
    found = rows()
    for arm, word in {"0.51": "chance", "0.74": "single branch", "1.0": "ceiling"}.items():
        assert word in found[arm]["warning"]
    assert found["0.9"]["warning"] is None
    assert "the disk filled" in lyot("compare").out


def test_equal_steps_carry_only_finished_runs_forward(folder, rows, lyot):
    endings = [("solved", 2), ("pruned", 2), ("exhausted", 5), ("failed", 2)]
    for share, (status, epochs) in enumerate(endings):
        settings, steps = {"uniform_prob": share / 10}, 100 * epochs
        row = stored_run(folder, status, 0, 1.0, settings, status=status, steps=steps)
        curve = [
            EpochRecord(
                e, 100 * e, 0, {"eval/acc": Score(e / 10, 9), "eval/no_candidate": Score(0)}
            )
            for e in range(1, epochs + 1)
        ]
        folder.write_metrics(row.run_id, curve)
    at_400 = {arm: row["eval_acc"] for arm, row in rows("--at-step", 400).items()}
    assert at_400 == {"solved": 0.2, "pruned": 0.2, "exhausted": 0.4, "failed": None}
    assert "Validation accuracy at step 400" in lyot("compare", "--at-step", 400).out


def test_grouping_by_a_config_key(folder, rows, lyot):
    store_arm(folder, "a", [0.6, 0.8])
    store_arm(folder, "b", [0.8, 1.0], {"curriculum": "path"})
    store_arm(folder, "c", [0.5, 0.5], SET)
    pooled = {name: row["test_acc"] for name, row in rows("--by", "loss").items()}
    assert pooled == pytest.approx({"ce": 0.8, "set": 0.5})
    assert lyot("compare", "--by", "los").is_refusal("did you mean 'loss'")


@pytest.mark.parametrize(
    ("seeds", "gap", "options", "verdict"),
    [
        (6, 0.2, [], "better"),
        (6, -0.2, ["--paired"], "worse"),
        (6, 0.004, [], "unresolved"),
        (3, 0.2, [], "too few seeds"),
        (5, 0.2, ["--paired"], "too few seeds"),
    ],
)
def test_verdicts(folder, rows, seeds, gap, options, verdict):
    base = 0.7 + np.arange(seeds) / 100
    store_arm(folder, "a", base + gap)
    store_arm(folder, "b", base, SET)
    (found,) = rows("--versus", "a", "--versus", "b", *options)["a"]["verdicts"]
    assert (found["verdict"], found["warnings"]) == (verdict, [])


def test_more_comparisons_need_more_evidence(folder, rows):
    store_arm(folder, "a", [0.9, 0.91, 0.92, 0.93])
    store_arm(folder, "b", [0.6, 0.61, 0.62, 0.63], SET)
    store_arm(folder, "c", [0.6, 0.61, 0.62, 0.63], {**SET, "curriculum": "pause"}, max_epochs=9)
    (alone,) = rows("--versus", "a", "--versus", "b")["a"]["verdicts"]
    first, second = rows("--versus", "a", "--versus", "b", "--versus", "c")["a"]["verdicts"]
    assert (alone["p"], first["p"]) == pytest.approx((2 / 70, None))
    assert (alone["verdict"], first["verdict"], first["next_look"]) == (
        "better",
        "too few seeds",
        5,
    )
    assert "differ in 2 settings: curriculum, loss" in second["warnings"][0]
    assert "differ in budget" in second["warnings"][1]


def rewrite(file, table):
    pq.write_table(table, file.path)


def test_a_stale_heartbeat_reads_as_interrupted(folder, lyot):
    stored_run(folder, "alive", 0, None, status="running")
    dead = asdict(stored_run(folder, "dead", 0, None, SET, status="running"))
    dead["heartbeat"] = datetime.now(UTC) - timedelta(minutes=5)
    rewrite(folder.file("runs", dead["run_id"]), pa.Table.from_pylist([dead], SCHEMAS["runs"]))
    found = lyot("query", "SELECT status FROM runs ORDER BY arm", "--format", "json").json()
    assert found == [{"status": "running"}, {"status": "interrupted"}]


def test_problems_with_a_store_are_named(folder, lyot):
    assert lyot("compare").is_refusal("no sweeps")
    file = folder.file("runs", stored_run(folder, "arm", 0, 0.5).run_id)
    assert lyot("compare", "--sweep", "swep").is_refusal("did you mean 'sweep'")
    assert lyot("compare", "--results", "results/sweep").is_refusal("folder above")
    assert lyot("query", "SELEC 1").is_refusal("bad SQL", "SELEC")
    assert lyot("query", "SELECT arms FROM runs").is_refusal("bad SQL", "arms")
    assert lyot("query", "COPY runs TO 'out.csv'").is_refusal("one SELECT")

    folder.put(folder.file("metrics", "cut"), file.read()[:-9])
    assert "cut.parquet is damaged" in lyot("query", "SELECT max(value) FROM metrics").err
    rewrite(file, pq.read_table(file.path).replace_schema_metadata({FORMAT_KEY: "99"}))
    assert lyot("compare").is_refusal(file.name, "newer lyot-ray")
    folder.put(file, b"")
    assert lyot("compare").is_refusal(file.name, "damaged")


def test_users_text_stays_text(lyot):
    sweep = "it's [a] *sweep*; --"
    lyot_ray.train(TINY, sweep=sweep, arm=ODD_NAME)
    assert ODD_NAME in lyot("compare").out
    assert lyot("query", "SELECT DISTINCT sweep FROM metrics", "--format", "json").json() == [
        {"sweep": sweep}
    ]
    (row,) = csv.DictReader(lyot("compare", "--format", "csv").out.splitlines())
    assert row["arm"] == f"'{ODD_NAME}"
    assert r"=a\|b\_\<i>&'\\x \$1% \[red]" in lyot("compare", "--format", "markdown").out
    latex = r"=a\textbar{}b\_\textless{}i\textgreater{}\&'\textbackslash{}x \$1\% {[}red{]}"
    assert latex in lyot("compare", "--format", "latex").out

    assert lyot("report", "--sweep", sweep, "--out", "report").code == 0
    page = Path("report/index.html").read_text()
    assert "b_&lt;i&gt;&amp;" in page
    assert "<i>" not in page


def test_the_report_needs_only_parquet_and_stands_alone(lyot):
    row = lyot_ray.train(TINY)
    folder_at("results", "python").checkpoints(row.run_id).delete()
    assert lyot("report", "--sweep", "python", "--out", "report").code == 0
    page = Path("report/index.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 5
    assert all(text in page for text in (row.code_version, row.hardware, "model.n_embd"))
    for figure in ("curves", "stages", "frontier", "lens"):
        assert Path(f"report/{figure}.pdf").read_bytes().startswith(b"%PDF")
    assert r"\toprule" in Path("report/results.tex").read_text()


def test_compare_imports_neither_torch_nor_ray(folder):
    stored_run(folder, "arm", 0, 0.5)
    code = "import sys; sys.modules.update(ray=None)\n"
    code += "import atexit; atexit.register(lambda: print('torch' in sys.modules))\n"
    code += "from lyot_ray.cli.app import main; main(['compare'])"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()[-1]) == (0, "False")
