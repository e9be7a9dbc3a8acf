"""`lyot ls`."""

from dataclasses import replace
from pathlib import Path

from helpers import folder_at, stored_run, tiny

import lyot_ray
from lyot_ray.store.claim import claim
from lyot_ray.store.reading import read_runs
from lyot_ray.sweep.planning.rows import new_row


def test_sweeps_come_with_their_disk_use(ids, lyot):
    Path("results/study/wandb").mkdir()
    Path("results/study/wandb/latest-run").symlink_to(Path("results/study/checkpoints").absolute())
    (sweep,) = lyot("ls", "--format", "json").json()
    weights = sum(file.stat().st_size for file in Path("results").rglob("*.safetensors"))
    tables = sum(file.stat().st_size for file in Path("results").rglob("*.parquet"))
    assert (sweep["sweep"], sweep["statuses"]) == ("study", {"exhausted": 3})
    assert sweep["checkpoint_bytes"] == weights
    assert 0 <= sweep["bytes"] - weights - tables < 1000
    assert "3 exhausted" in lyot("ls").out


def test_a_sweeps_runs_come_with_epoch_stage_and_score(ids, lyot):
    runs, stored = lyot_ray.list_runs("study"), lyot_ray.load().set_index("run_id")
    assert runs.run_id.tolist() == [ids.slow, ids.quick, ids.other_seed]
    assert runs.test_acc.tolist() == stored.test_acc[runs.run_id].tolist()
    line = next(line for line in lyot("ls", "--sweep", "study").out.splitlines() if "[c]" in line)
    assert line.split()[:7] == [ids.slow, "a/b", "[c]", "0", "exhausted", "4/4", "2"]


def test_runs_are_queued_until_they_start_and_to_go_on_only_while_their_driver_lives():
    def statuses():
        return lyot_ray.list_runs().set_index("arm").status.to_dict()

    folder, new = folder_at("results"), new_row(tiny(), "sweep", "new", {})
    with claim(folder, print):
        folder.write_queue([new])
        assert statuses() == {"new": "queued"}
        assert lyot_ray.list_sweeps().is_running.tolist() == [True]
        stored_run(folder, "extended", 0, 0.5)
        folder.write_queue([new, *read_runs(folder)])
        assert statuses() == {"new": "queued", "extended": "queued"}
        folder.write_run(replace(new, epochs=1))
        assert statuses() == {"new": "running", "extended": "queued"}
    assert statuses()["extended"] == "exhausted"
    assert lyot_ray.list_sweeps().is_running.tolist() == [False]


def test_an_empty_store_is_listed_and_a_missing_one_refused(lyot):
    assert lyot("ls").is_refusal("no folder")
    Path("results").mkdir()
    assert lyot("ls", "--format", "json").json() == []
