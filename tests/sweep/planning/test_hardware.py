"""Choosing a profile and a number of runs by the hardware. Nothing here starts Ray."""

import math
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, TINY, folder_at, stored_run

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.limits import usable_cores
from lyot_ray.sweep.execution.cluster.connection import capacity_with_autoscaler, cluster_address
from lyot_ray.sweep.planning.capacity import Capacity, Node
from lyot_ray.sweep.planning.slots import Slots
from lyot_ray.sweep.request import Result
from lyot_ray.sweep.sweep import Sweep
from lyot_ray.training.gpu_check import gpu_problem, gpu_remedy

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
    monkeypatch.setattr("lyot_ray.sweep.planning.capacity.gpu_problem", lambda: tries.append(1))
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
    assert (run["profile"], run["run_id"]) == ("scratch", row.run_id)

    def train(*_):
        shutil.copytree("elsewhere/python/runs", "results/space/runs", dirs_exist_ok=True)
        shutil.copytree("elsewhere/python/metrics", "results/space/metrics")
        return Result()

    monkeypatch.setattr(Sweep, "_train", train)
    assert lyot("tune", "space.py").code == 0
    assert lyot_ray.load().profile.tolist() == ["scratch"]


@pytest.mark.parametrize(
    ("profile", "memory", "at_once", "threads"),
    [("scratch", 64, 16, 1), ("scratch", 4, 4, 1), ("card", 4, 1, 16), ("card", 8, 3, 5)],
)
@pytest.mark.skipif(sys.platform != "linux", reason="the figures are those of forked workers")
def test_runs_fit_in_the_memory_limit(monkeypatch, profile, memory, at_once, threads):
    monkeypatch.setattr("lyot_ray.sweep.planning.memory.usable_memory", lambda: memory * GB)
    slots = Slots(Capacity([Node(16, 0)]), [config := resolve(profile)] * 20, is_local=True)
    assert (slots.at_once, slots.is_short_of_memory) == (at_once, at_once < 16)
    assert slots.resources(config) == {"CPU": threads}


@pytest.fixture
def roomy(monkeypatch):
    monkeypatch.setattr("lyot_ray.sweep.planning.memory.usable_memory", lambda: 512 * GB)


@pytest.mark.parametrize(
    ("profile", "settings", "runs", "threads"),
    [
        ("card", {}, 1, 8),
        ("card", {}, 3, 2),
        ("card", {}, 20, 1),
        ("card", {"workers": 2}, 1, 4),
        ("card", {"hardware.threads": 1}, 1, 1),
        ("scratch", {}, 1, 1),
    ],
)
def test_a_wide_run_gets_its_share_of_the_cores(roomy, profile, settings, runs, threads):
    config, machine = resolve(profile, settings), Capacity([Node(8, 0)])
    assert Slots(machine, [config] * runs, is_local=True).resources(config) == {"CPU": threads}
    assert Slots(machine, [config] * runs, is_local=False).resources(config) == {"CPU": 1}


@pytest.mark.slow
def test_a_lone_wide_run_trains_on_all_cores_under_the_same_id():
    settings = {**TINY, "model.n_embd": 256, "max_epochs": 1, "staging": "none"}
    row = lyot_ray.train(settings)
    assert row.hardware.endswith(f"threads {usable_cores()}")
    assert row.run_id == resolve("scratch", settings, {"hardware.threads": 1}).run_id


@pytest.mark.parametrize("runs", [1, 4, 8, 9, 15, 16, 17, 23, 32, 50])
def test_runs_share_a_gpu_only_when_they_outnumber_them(roomy, runs):
    config = resolve("card", {"hardware.gpu_share": 0.25})
    slots, held = Slots(Capacity([Node(64, 8)]), [config] * runs, is_local=True), []
    free = [1.0] * 8
    for _ in range(slots.at_once):  # as Ray places them: on the fullest GPU that has room
        held.append(slots.resources(config, held))
        fullest = min(room for room in free if room > held[-1]["GPU"] - 1e-4)
        free[free.index(fullest)] -= held[-1]["GPU"]
    assert slots.at_once == min(runs, 32)
    assert free.count(1.0) == max(8 - runs, 0)
    assert min(each["GPU"] for each in held) == 1 / math.ceil(slots.at_once / 8)


OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040)"


def test_an_old_driver_gets_a_build_to_install_and_a_command_that_goes_on(
    lyot, listed_gpu, monkeypatch
):
    def printed_command(result):
        (line,) = (line for line in result.err.splitlines() if line.startswith("  lyot "))
        return shlex.split(line)[1:]

    monkeypatch.setattr("lyot_ray.sweep.planning.capacity.gpu_problem", lambda: OLD_DRIVER)
    first = lyot("tune", "single", "--dry-run", "--format=json")
    assert first.json()[0]["profile"] == "scratch"
    release = torch.__version__.partition("+")[0]
    assert f"pip install torch=={release}+cu126 --index-url=" in first.err
    assert lyot("tune", "single", "--profile=card").is_refusal(OLD_DRIVER, "+cu126")

    stored_run(folder_at("results", "single"), "default", 0, 0.5)
    monkeypatch.setattr("lyot_ray.sweep.planning.capacity.gpu_problem", lambda: None)
    refused = lyot("tune", "single", "--profile", "card", "--seeds", "2")
    assert refused.is_refusal("never mixes")
    for result, runs in ((first, 1), (refused, 2)):
        again = lyot(*printed_command(result), "--dry-run", "--format=json")
        assert [run["profile"] for run in again.json()] == ["card"] * runs
        assert "warning" not in again.err


def test_another_fault_isnt_put_down_to_the_build():
    assert "pip" not in gpu_remedy("CUDA error: out of memory")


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


@pytest.mark.parametrize(("capability", "advice"), [("9.0", "+cu126"), ("12.0", "driver 580")])
def test_a_gpu_that_is_too_new_for_the_older_build_gets_a_driver(monkeypatch, capability, advice):
    failed = subprocess.CompletedProcess([], 1, OLD_DRIVER)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: failed)
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: f"{capability}\n")
    assert advice in gpu_remedy(gpu_problem())


def test_a_sweep_that_would_fill_the_disk_is_refused_before_it_trains(lyot, monkeypatch):
    """Each of the card's six runs keeps three checkpoints of 57 MB."""
    space = (
        "SearchSpace(arms={'a': {}, 'b': {'loss': 'set'}}, comparisons=[Comparison(a='a', b='b')])"
    )
    Path("space.py").write_text(f"from lyot_ray import *\nspace = {space}")
    command = "tune", "space.py", "--profile=card"
    assert "up to 1.0 GB of disk" in lyot(*command, "--seeds=3", "--dry-run", "--format=json").err
    assert "10.9 GB" in lyot(*command, "--until-verdict", "--dry-run", "--format=json").err
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**9))
    assert lyot(*command, "--seeds=3").is_refusal("1.02 GB", "1 GB free")
