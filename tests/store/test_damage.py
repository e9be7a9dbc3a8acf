"""One damaged file keeps nothing else from being read, and there is a way out."""

import errno
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import TINY

import lyot_ray
from lyot_ray.errors import LyotWarning

TABLES = ("runs", "metrics", "predictions")
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    return results, [lyot_ray.train({**TINY, "seed": seed}, results=results) for seed in (0, 1)]


@pytest.fixture
def ids(trained):
    shutil.copytree(trained[0], "results")
    return [row.run_id for row in trained[1]]


def halve(table, run_id):
    file = Path("results/python", table, f"{run_id}.parquet")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    return file


@pytest.mark.parametrize("table", TABLES[:2])
def test_the_other_runs_are_read_with_one_warning(lyot, ids, table):
    file = halve(table, ids[0])
    reads = [["compare"], ["query", f"SELECT DISTINCT run_id FROM {table} WHERE stage >= 0"]]
    for command in (*reads, ["report", "--sweep=python", "--out=report"]):
        result = lyot(*command)
        assert (result.code, result.err.count(file.name)) == (0, 1), result
        assert f"`lyot rm python/{ids[0]}`" in result.err
    assert lyot(*reads[1], "--format=json").json() == [{"run_id": ids[1]}]
    assert lyot("ls", "--sweep=python").code == lyot("show", "python/default/1").code == 0
    with pytest.warns(LyotWarning, match=file.name):
        lyot_ray.compare()


@pytest.mark.parametrize("table", TABLES)
def test_rm_deletes_the_run(lyot, ids, table):
    halve(table, ids[0])
    assert lyot("rm", ids[0], "--yes").code == 0
    assert not list(Path("results").rglob(f"{ids[0]}*"))
    assert lyot_ray.load().run_id.tolist() == ids[1:]


def test_a_run_whose_row_is_damaged_isnt_called_unknown(lyot, ids):
    halve("runs", ids[0])
    assert lyot("show", ids[0][:8]).is_refusal("is damaged", "lyot rm")


@pytest.mark.filterwarnings("ignore::lyot_ray.errors.LyotWarning")
@pytest.mark.parametrize("table", TABLES)
def test_continuing_rebuilds_the_file_from_the_checkpoint(ids, table):
    def content():
        found = pd.read_parquet(f"results/python/{table}/{ids[0]}.parquet")
        return found.filter(regex="^(?!heartbeat|.*_seconds|.*checkpoint)")

    before = content()
    halve(table, ids[0])
    lyot_ray.train(TINY)
    pd.testing.assert_frame_equal(content(), before)


def test_a_sweep_rebuilds_an_ended_runs_metrics_with_no_ray(lyot, ids):
    file = halve("metrics", ids[0])
    result = lyot("tune", "results/python")
    assert (result.code, "Rebuilt" in result.err, "Nothing is left" in result.err) == (
        0,
        True,
        True,
    )
    assert pd.read_parquet(file).epoch.max() == TINY["max_epochs"]


def test_a_git_lfs_pointer_is_named_as_one(lyot, ids):
    Path("pointer").write_text(POINTER)
    assert lyot("audit", "./pointer").is_refusal("Git LFS")
    assert lyot("probe", "./pointer").is_refusal("Git LFS")
    shutil.copy("pointer", f"results/python/runs/{ids[0]}.parquet")
    assert lyot("compare").is_refusal(ids[0], "git lfs pull")


def test_a_read_only_store_is_refused(monkeypatch):
    def refuse(*_, **__):  # root may write whatever the permissions say
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Path, "mkdir", refuse)
    with pytest.raises(lyot_ray.InputError, match="can't be written: Read-only"):
        lyot_ray.train(TINY)
