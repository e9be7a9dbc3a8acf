"""Choosing a profile and a number of runs by the hardware. Nothing here starts Ray."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, TINY, folder_at, stored_run

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.sweep.cluster.capacity import Capacity, Node
from lyot_ray.sweep.cluster.connection import capacity_with_autoscaler, cluster_address
from lyot_ray.sweep.execution.runtime import Runtime
from lyot_ray.sweep.execution.slots import Slots
from lyot_ray.sweep.sweep import Ending, Sweep

GB = 1 << 30


@pytest.fixture
def listed_gpu(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("this machine's GPU works")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def test_a_gpu_that_torch_cant_use_isnt_chosen(lyot, listed_gpu):
    result = lyot("tune", "star2x5", "--arm=s2x5r-clock", "--dry-run", "--format=json")
    assert result.json()[0]["profile"] == "scratch"
    assert "torch can't use the GPU of this machine (" in result.err
    assert lyot("tune", "chain10", "--profile=card").is_refusal("can't use", "hardware.device=cpu")


def test_a_working_gpu_is_chosen_and_only_a_gpu_run_tries_it(lyot, listed_gpu, monkeypatch):
    def profile(*options):
        return lyot("tune", "single", "--dry-run", "--format=json", *options).json()[0]["profile"]

    tries = []
    monkeypatch.setattr("lyot_ray.sweep.cluster.capacity.gpu_problem", lambda: tries.append(1))
    assert (profile("--profile=scratch"), tries) == ("scratch", [])
    assert (profile("--profile=card", "--set=hardware.device=cpu"), tries) == ("card", [])
    assert (profile(), tries) == ("card", [1])


def test_a_cpu_run_asks_cuda_for_nothing(monkeypatch):
    """Asking for a stream, as torch's AdamW does at each step, takes a GPU's memory."""
    cuda = torch.device("cuda")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: cuda)
    monkeypatch.setattr(torch.accelerator, "current_stream", pytest.fail)
    monkeypatch.setattr(torch.cuda, "_lazy_init", pytest.fail)
    assert lyot_ray.train(TINY).status == "exhausted"


def test_a_gpu_that_never_trained_doesnt_hold_the_sweep_to_its_profile(lyot, monkeypatch):
    row = lyot_ray.train(TINY, results="elsewhere")
    folder = folder_at("results", "space")
    stored_run(folder, "default", 1, None, profile="card", status="failed", epochs=0, steps=0)
    Path("space.py").write_text(f"import lyot_ray\nspace = lyot_ray.SearchSpace(base={TINY})")
    (run,) = lyot("tune", "space.py", "--dry-run", "--format=json").json()
    assert (run["profile"], run["run_id"]) == ("laptop", row.run_id)

    def train(*_):
        shutil.copytree("elsewhere/python/runs", "results/space/runs", dirs_exist_ok=True)
        shutil.copytree("elsewhere/python/metrics", "results/space/metrics")
        return Ending()

    monkeypatch.setattr(Sweep, "_train", train)
    assert lyot("tune", "space.py").code == 0
    assert lyot_ray.load().profile.tolist() == ["laptop"]


@pytest.mark.parametrize(
    ("profile", "memory", "at_once", "trials"),
    [("scratch", 64, 16, 17), ("scratch", 4, 4, 4), ("card", 4, 1, 1), ("card", 8, 3, 3)],
)
@pytest.mark.skipif(sys.platform != "linux", reason="the figures are those of forked workers")
def test_runs_fit_in_the_memory_limit(monkeypatch, profile, memory, at_once, trials):
    monkeypatch.setattr("lyot_ray.sweep.execution.memory.usable_memory", lambda: memory * GB)
    slots = Slots(Capacity([Node(16, 0)]), [resolve(profile)], Runtime())
    assert (slots.at_once, slots.trials, slots.is_short_of_memory) == (
        at_once,
        trials,
        at_once < 16,
    )


def test_kuberay_scaled_to_zero_is_asked_for_nodes():
    head, gpu, card = Node(cpus=2, gpus=0), Node(cpus=4, gpus=1), resolve("card")
    assert capacity_with_autoscaler([head], {}).worker_resources(card) == {"CPU": 1}
    os.environ["KUBERNETES_SERVICE_HOST"] = "127.0.0.1"
    assert capacity_with_autoscaler([head], {}).worker_resources(card) == {"CPU": 1, "GPU": 1}
    clusters = (capacity_with_autoscaler([head] + [gpu] * up, {}) for up in (0, 1, 2))
    assert [cluster.runs_at_once(card) for cluster in clusters] == [1, 2, 4]


def test_a_cluster_file_counts_only_while_its_autoscaler_runs():
    file = Path.home() / "ray_bootstrap_config.yaml"
    file.write_bytes((ROOT / "cluster.yaml").read_bytes())
    assert cluster_address(None) is None
    options = ["--gcs-address=127.0.0.1:6379", f"--autoscaling-config=~/{file.name}"]
    waits = [sys.executable, "-c", "import sys; sys.stdin.read()", *options]
    with subprocess.Popen(waits, stdin=subprocess.PIPE):
        assert cluster_address(None) == "auto"
        os.environ["HOME"] = str(shutil.copytree(Path.home(), Path.home() / "another"))
        assert cluster_address(None) is None
