"""The store on S3."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow
import pytest
from drivers import wait_until, write_space
from helpers import stored_run

from lyot_ray import InputError
from lyot_ray.store.claim import LEASE_NAME, Lease
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location


@pytest.fixture
def folder(s3):
    return SweepFolder(Location.parse(s3.results, s3.url), "space")


@pytest.mark.slow
def test_readers_see_past_the_first_thousand_objects(s3, folder, lyot):
    first = stored_run(folder, "arm", 0, 0.5)
    with ThreadPoolExecutor(4) as pool:
        others = (replace(first, run_id=f"run{seed}", seed=seed) for seed in range(1, 1010))
        list(pool.map(folder.write_run, others))
    (row,) = lyot("compare", *s3.options, "--format", "json").json()
    assert row["seeds"] == 1010


def test_a_missing_bucket_is_refused(s3, lyot):
    options = "--results", "s3://absent/prefix", "--s3-endpoint", s3.url
    assert lyot("tune", "chain10", *options).is_refusal("s3://absent doesn't exist")


@pytest.mark.slow
def test_a_lease_is_refused_while_it_beats_and_taken_when_it_stops(folder):
    lease, file = Lease(folder, beat_seconds=0.2, lapse_seconds=3), folder.root / LEASE_NAME
    with lease.held(print):
        left_behind = file.read()
        with pytest.raises(InputError, match="another driver"), lease.held(print):
            pass
    assert not file.exists()

    folder.put(file, left_behind)
    with lease.held(print) as lost:
        assert file.read() != left_behind
        wait_until(lambda: folder.put(file, b"an intruder\n") or lost.wait(0.5), 20)
    assert Lease(folder).lapse_seconds + Lease(folder).beat_seconds <= 60


@pytest.mark.slow
def test_a_sweep_rides_out_an_outage(s3, folder, tune, lyot, tmp_path):
    write_space(tmp_path, "base={**TINY, 'staging': Pausing()}")
    driver = tune("--profile", "laptop", *s3.options)
    driver.held_worker()
    (listed,) = lyot("ls", *s3.options, "--format", "json").json()
    assert (listed["is_running"], listed["statuses"]) == (True, {"running": 1})
    s3.is_down = True
    driver.release()
    wait_until(lambda: s3.dropped > 20)
    time.sleep(5)  # longer than the S3 client's own retries
    s3.is_down = False
    result = driver.finish()
    assert result.code == 0, result.err

    sql = """SELECT status, checkpoint, list(epoch ORDER BY epoch) AS epochs
             FROM runs JOIN metrics USING (run_id) WHERE metric = 'train/loss' GROUP BY ALL"""
    (row,) = lyot("query", sql, *s3.options, "--format", "json").json()
    assert (row["status"], row["epochs"]) == ("exhausted", [1, 2, 3, 4])
    source = f"{row['checkpoint']}?endpoint_override={s3.url}"
    assert lyot("export", source, "--out", "model.pt").code == 0
    assert len((folder.root / "wandb").children()) == 1
    assert not (folder.root / LEASE_NAME).exists()
    assert not (tmp_path / "results").exists()

    assert lyot("eval", "space/default/0", *s3.options).code == 0
    assert lyot("rm", "space/default/0", "--yes", *s3.options).code == 0
    assert folder.root.sizes() == {}


@pytest.mark.slow
def test_ctrl_c_within_an_upload_leaves_no_empty_object(folder, monkeypatch, request):
    def interrupted(content, as_usual=pyarrow.py_buffer):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)
        return as_usual(content)

    folder.put(file := folder.root / "file", b"old")
    monkeypatch.setattr(pyarrow, "py_buffer", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with pytest.raises(KeyboardInterrupt):
        folder.put(file, b"new")
    assert file.read() in (b"old", b"new")
    assert wait_until(lambda: file.read() == b"new", 20)
