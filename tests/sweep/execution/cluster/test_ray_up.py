"""A real `ray up` of docs/lab-cluster.yaml on two hosts. The tests run in order, on one cluster."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from drivers import PATIENCE_SECONDS, wait_until, write_space
from helpers import ROOT, losses, read_table
from hosts import GATEWAY, make_network, remove_network
from s3_server import KEYS, Relay
from tiny_text import settings_in

import lyot_ray

pytestmark = pytest.mark.cluster

BIN = Path(sys.executable).parent
TUNE = "python -m lyot_ray tune space.py"
PAUSING = "base={**TINY, 'staging': Pausing()}"


def lab_file(folder, head, worker):
    """The documented file. With no route out, hosts use this Python's packages in place of pip."""
    config = yaml.safe_load((ROOT / "docs/lab-cluster.yaml").read_text())
    config["provider"].update(head_ip=head.address, worker_ips=[worker.address])
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(folder / "key")}
    settings = {
        **KEYS,
        "TRIPWIRES": "$HOME",
        "AWS_EC2_METADATA_DISABLED": "true",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    }
    exports = " ".join(f"{name}={value}" for name, value in settings.items())
    config["setup_commands"][:2] = [
        f"ln -sfn {BIN.parent} ~/lyot-venv",
        f"echo 'export {exports}' >> ~/.lyot-settings",
    ]
    for role in ("head", "worker"):
        config[f"{role}_start_ray_commands"][-1] += " --num-cpus=1 --object-store-memory=200000000"
    (folder / "lab.yaml").write_text(yaml.safe_dump(config))
    return folder / "lab.yaml"


@pytest.fixture(scope="module")
def lab(tmp_path_factory, s3_port):
    folder = tmp_path_factory.mktemp("lab")
    head, worker = make_network(folder, ["head", "worker"])
    file, relay = lab_file(folder, head, worker), Relay(s3_port, GATEWAY)
    laptop = {"HOME": str(folder), "RAY_TMPDIR": str(folder), "RAY_UP_enable_autoscaler_v2": "0"}

    def start(command, *arguments):
        return subprocess.Popen(
            [BIN / "ray", command, file, *arguments],
            cwd=ROOT,
            env={**os.environ, **laptop, "RAY_USAGE_STATS_ENABLED": "0"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(process):
        output = process.communicate(timeout=PATIENCE_SECONDS)[0]
        print(output)
        return output

    def on_head(command):
        return finish(start("exec", f"cd ~/work && {command}; echo exit code $?"))

    try:
        assert "Ray runtime started" in finish(start("up", "--yes", "--no-config-cache"))
        # Only the head has the space and the code, so the worker must be sent both.
        shutil.copytree(ROOT / "lyot_ray", head.home / "work/lyot_ray")
        write_space(head.home / "work", PAUSING)
        wait_until(lambda: "/2.0 CPU" in on_head("sleep 3; ray status"))
        assert not (worker.home / "work").exists()
        yield SimpleNamespace(**locals())
    finally:
        relay.shutdown()
        remove_network([head, worker])


def test_a_results_folder_that_only_the_head_has_is_refused(lab):
    output = lab.on_head(f"{TUNE} --results mine")
    assert f"{lab.worker.address} doesn't see" in output
    assert "s3://BUCKET" in output
    assert "exit code 2" in output


def test_another_clusters_file_isnt_believed(lab):
    shutil.copytree(lab.head.home / ".ray", lab.head.home / "aws/.ray")
    shutil.copy(ROOT / "cluster.yaml", lab.head.home / "aws/ray_bootstrap_config.yaml")
    output = lab.on_head(f"HOME=~/aws {TUNE} --address auto --results mine")
    assert "Profile: scratch, as the cluster has no GPU(s)" in output


def test_a_ray_job_trains_one_run_across_both_nodes(lab):
    shared = lab.folder / "shared"
    tune = f"{TUNE} --results {shared} --set workers=2"
    assert "exit code 0" in lab.on_head(
        f"ray job submit --submission-id team --no-wait --working-dir . -- {tune}"
    )
    wait_until(lambda: all((host.home / "held").exists() for host in (lab.head, lab.worker)), 200)
    for host in (lab.head, lab.worker):
        (host.home / "released").touch()
    assert "succeeded" in lab.on_head("ray job logs --follow team")
    (row,) = read_table(shared / "space", "runs").itertuples()
    assert (row.status, len(losses(shared / "space", row.run_id))) == ("exhausted", 4)


def test_codi_trains_across_both_nodes_from_files_and_a_model_that_only_the_head_has(
    lab, lyot, monkeypatch
):
    base = settings_in("text") | {"staging": "none", "max_epochs": 2, "model.dropout": 0}
    base |= {"task.benchmarks": {"again": "text/test.txt"}, "precision": "float32"}
    codi = {"curriculum": "codi", "curriculum.thoughts": 2, "model.lora": {"r": 4, "dropout": 0}}
    shutil.copytree("text", work := lab.head.home / "work/text")
    write_space(work.parent, f"base={base}, arms={{'codi': {codi}}}, profiles=['pretrained']")
    store = ["--results", "s3://bucket/text", "--s3-endpoint", lab.relay.url]
    try:
        assert "exit code 0" in lab.on_head(f"{TUNE} --set workers=2 {' '.join(store)}")
    finally:
        write_space(work.parent, PAUSING)

    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    lyot_ray.train(base | codi, profile="pretrained", sweep="alone")
    sql = "SELECT metric, value FROM metrics WHERE metric SIMILAR TO '{}' ORDER BY metric, epoch"
    sql = sql.format("train/(loss|student|teacher|distillation)|test/(again/)?acc")
    on_the_cluster, here = (
        [row["value"] for row in lyot("query", sql, *place, "--format=json").json()]
        for place in (store, ["--sweep=alone"])
    )
    assert len(here) == 4 * 2 + 2
    assert on_the_cluster == pytest.approx(here, rel=1e-4)
    # The workers read copies of the files, and `eval` must find the head's own.
    scored = lab.on_head(f"python -m lyot_ray eval space/codi/0 --format csv {' '.join(store)}")
    assert "exit code 0" in scored


def test_a_sweep_on_both_nodes_survives_the_loss_of_one(lab, lyot, monkeypatch):
    for host in (lab.head, lab.worker):
        for flag in ("held", "released"):
            (host.home / flag).unlink(missing_ok=True)
    store = ["--results", "s3://bucket/results", "--s3-endpoint", lab.relay.url]
    sweep = lab.start("exec", f"cd ~/work && {TUNE} --seeds 3 {' '.join(store)}")
    wait_until(lambda: all((host.home / "held").exists() for host in (lab.head, lab.worker)), 200)
    lab.worker.power_off()
    (lab.head.home / "released").touch()
    lab.finish(sweep)
    assert sweep.returncode == 0

    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    sql = """SELECT seed, status,
        (SELECT list(epoch ORDER BY epoch) FROM metrics m
         WHERE m.run_id = r.run_id AND metric = 'train/loss') AS epochs,
        (SELECT count(*) FROM predictions p WHERE p.run_id = r.run_id) AS answers
        FROM runs r ORDER BY seed"""
    assert lyot("query", sql, *store, "--format", "json").json() == [
        {"seed": seed, "status": "exhausted", "epochs": [1, 2, 3, 4], "answers": 50}
        for seed in range(3)
    ]


def test_siblings_share_epochs_through_s3(lab, lyot, monkeypatch):
    arms = "{s: {'staging': Scripted(stages=s)} for s in ('0012', '0011', '0121')}"
    write_space(lab.head.home / "work", f"base=TINY, arms={arms}")
    store = ["--results", "s3://bucket/siblings", "--s3-endpoint", lab.relay.url]
    assert "exit code 0" in lab.on_head(f"{TUNE} {' '.join(store)}")
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    sql = "SELECT sum(steps) AS steps, sum(trained_steps) AS trained FROM runs"
    assert lyot("query", sql, *store, "--format", "json").json() == [{"steps": 36, "trained": 24}]


def test_ray_down(lab):
    assert lab.head.ray_processes()
    lab.finish(down := lab.start("down", "--yes"))
    assert down.returncode == 0
    assert wait_until(lambda: not lab.head.ray_processes(), 60)
