"""`lyot rm`."""

import io
import re
import shutil
from pathlib import Path

import pytest
from helpers import TINY, folder_at, read_table, stored_run

import lyot_ray
from lyot_ray.store.claim import claim
from lyot_ray.store.identity import sibling_key
from lyot_ray.store.reading import read_runs

STUDY = Path("results/study")


def files():
    return {file for file in Path("results").rglob("*") if file.is_file()}


@pytest.mark.parametrize("answer", ["", "\n", "n\n"])
def test_it_says_what_will_go_and_asks_first(ids, lyot, monkeypatch, answer):
    before = files()
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    result = lyot("rm", "study/quick/*")
    assert result.code == 1
    assert all(part in result.out for part in ("2 run(s)", ids.quick, ids.other_seed, "kB"))
    assert files() == before


def test_it_deletes_all_of_a_run_and_nothing_else(ids, lyot, monkeypatch):
    lyot_ray.evaluate([ids.quick, ids.slow])
    for run_id in (ids.quick, ids.slow):
        for name in (f"errors/{run_id}.txt", f"wandb/offline-run-1-{run_id}-abc/run.wandb"):
            (STUDY / name).parent.mkdir(parents=True, exist_ok=True)
            (STUDY / name).touch()
    others = {file for file in files() if ids.quick not in str(file)}
    shutil.copy(STUDY / f"runs/{ids.quick}.parquet", STUDY / "runs/conflicted copy.parquet")
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert lyot("rm", ids.quick).code == 0
    assert files() == others
    assert set(read_table(STUDY, "metrics").run_id) == {ids.slow, ids.other_seed}


def test_without_checkpoints_the_record_stays_and_cant_be_overwritten(ids, lyot):
    key = sibling_key(read_runs(folder_at("results", "study"), ids.slow)[0])
    before, shared = lyot("compare").out, STUDY / f"shared/{key}/epoch-0001-a.safetensors"
    shared.parent.mkdir(parents=True)
    shared.write_bytes(b"12345")
    weights = sum(file.stat().st_size for file in files() if file.suffix == ".safetensors")
    freed = lyot_ray.remove("study/quick/*", checkpoints=True)
    assert shared.exists()
    assert freed + lyot_ray.remove(ids.slow, checkpoints=True) == weights
    assert not list(STUDY.rglob("*.safetensors"))
    advice = re.search(r"To train just those on.*\n.*lyot tune.*\n", before)[0]
    assert lyot("compare").out == before.replace(advice, "")
    assert read_table(STUDY, "runs").checkpoint.isna().all()
    assert "no checkpoints" in lyot("rm", ids.quick, "--checkpoints").err
    with pytest.raises(lyot_ray.InputError, match="checkpoints are gone"):
        lyot_ray.train({**TINY, "max_epochs": 5}, sweep="study")


def test_one_bad_name_or_a_running_sweep_stops_it_all(ids, lyot):
    shutil.copytree(STUDY, "results/busy")
    before = files()
    assert lyot("rm", "study/quick/0", "study/quick/7", "--yes").is_refusal("study/quick/7")
    with claim(folder_at("results", "busy"), print):
        assert lyot("rm", "study/quick/0", "busy/quick/0", "--yes").is_refusal("'busy' is running")
    assert files() == before


def test_a_sweep_with_no_runs_left_is_gone_but_not_the_users_files(ids, lyot):
    shutil.copytree(STUDY, "results/kept")
    (STUDY / "notes.txt").touch()
    assert lyot("rm", "study/*/*", "--yes").code == 0
    assert {file.name for file in STUDY.iterdir()} == {"notes.txt", ".lock"}
    assert set(lyot_ray.compare().sweep) == set(lyot_ray.list_sweeps().sweep) == {"kept"}


def test_the_stock_goes_only_with_the_last_run(folder, lyot):
    first, second = (stored_run(folder, "arm", seed, 0.5) for seed in range(2))
    folder.put(folder.cache / "model-0", b"weights")
    assert lyot("rm", first.run_id, "--yes").code == 0
    assert (folder.cache / "model-0").exists()
    assert lyot("rm", second.run_id, "--yes").code == 0
    assert not folder.cache.exists()
