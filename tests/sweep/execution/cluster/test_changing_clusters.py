"""Clusters that grow, or can't. Each is a real `ray start`, in namespaces of its own."""

import os
import shlex
import sys
from pathlib import Path

import pytest
import yaml
from drivers import write_space
from helpers import ROOT, read_table
from ray.autoscaler._private.util import prepare_config

pytestmark = pytest.mark.cluster

BIN, STORE = Path(sys.executable).parent, Path("results/space")
START = "ray start --disable-usage-stats --object-store-memory=100000000"
OWN_DISK = "mkdir -p /tmp/ray; mount -t tmpfs none /tmp/ray"
HEAD = f"{OWN_DISK}; {START} --head --port=6379 --include-dashboard=false --num-cpus=0"

SHARED = """
from lyot_ray.sweep.execution.cluster import shared_storage
shared_storage.NETWORK_FILE_SYSTEMS = ""  # any disk passes for one that new nodes will mount
"""
NO_QUOTA = """
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.node_provider import NodeProvider

class Cloud(NodeProvider):
    def non_terminated_nodes(self, tag_filters):
        return ["head"] * (tag_filters.items() <= self.node_tags("head").items())

    def node_tags(self, node_id):
        tags = {"node-type": "head", "user-node-type": "head", "node-status": "up-to-date"}
        return {f"ray-{name}": value for name, value in tags.items()}

    def is_running(self, node_id):
        return True

    def internal_ip(self, node_id):
        return "127.0.0.1"

    def create_node(self, node_config, tags, count):
        raise NodeLaunchException("MaxSpotInstanceCountExceeded", "Max spot count exceeded", None)
"""


@pytest.fixture
def after(tune, tmp_path):
    """`lyot tune` on the cluster that a shell script starts. All of it ends with the command."""

    def run(script, *arguments, **environment):
        # Unless it finds this file, Ray asks the clouds' metadata addresses who hosts it.
        Path("ray_bootstrap_config.yaml").touch()
        shell = [ROOT / ".ci/offline", "sh", "-c", f'{{ {script}; }} >ray.log 2>&1; "$@"', "sh"]
        environment |= {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "PYTHONPATH": str(tmp_path),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": "a" * 64,
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }
        options = ("--address=auto", "--set=logging.wandb=off", *arguments)
        return tune(*options, launcher=shell, **environment)

    return run


def test_workers_that_join_late_are_used(after, tmp_path):
    write_space(tmp_path, "base={**TINY, 'staging': Pausing()}, seeds=2")
    worker = f"unshare --mount sh -c '{OWN_DISK}; {START} --address=127.0.0.1:6379 --num-cpus=1'"
    when = "until grep -q {0} stderr.txt; do sleep 1; done; ".format
    joins = f"{when('Training')}{worker}; {when(shlex.quote('seed 0: epoch'))}{worker}"
    # Seed 0 holds the first node until seed 1 has trained on the second.
    releases = f"{when(shlex.quote('seed 1: epoch'))}touch released"
    result = after(f"{HEAD}; ({joins}; {releases}) & true").finish()
    assert "--profile card would wait for one" in result.err
    assert "The cluster has grown: 2 run(s) at a time" in result.err
    assert read_table(STORE, "runs").status.tolist() == ["exhausted"] * 2


def test_a_deadline_holds_where_no_node_comes(after, tmp_path):
    write_space(tmp_path, "base=TINY, profiles=['laptop']")
    result = after(HEAD, "--time=40s").finish()
    assert (result.code, "seed 0 (not started)" in result.out) == (0, True), result.err


def test_two_runs_take_turns_on_one_core(after, tmp_path):
    base = "{**TINY, 'max_epochs': 100_000, 'stall': None}"
    write_space(tmp_path, f"base={base}, seeds=2, profiles=['laptop']")
    result = after(f"{HEAD} --num-cpus=1", "--time=200s").finish()
    assert result.code == 0, result.err
    assert read_table(STORE, "runs").status.tolist() == ["paused"] * 2


def test_a_gpu_that_ray_lists_and_torch_cant_use_isnt_chosen(after, tmp_path):
    write_space(tmp_path, "base=TINY")
    result = after(f"{HEAD} --num-cpus=1 --num-gpus=1", CUDA_VISIBLE_DEVICES="9").finish()
    assert "Profile: scratch, as torch can't use the GPU of the cluster (" in result.err
    assert result.code == 0, result.err


@pytest.mark.parametrize("version", [1, 2])
def test_a_cloud_with_no_quota_stops_the_sweep_after_one_wave(after, tmp_path, version):
    config = prepare_config(
        yaml.safe_load((ROOT / "cluster.yaml").read_text()) | {"max_workers": 2}
    )
    config |= {"provider": {"type": "external", "module": "cloud.Cloud"}, "file_mounts": {}}
    Path("cloud.py").write_text(NO_QUOTA)
    Path("cloud.yaml").write_text(yaml.safe_dump(config))
    write_space(
        tmp_path,
        "base=TINY, arms={loss: {'loss': loss} for loss in ('ce', 'set')}, seeds=3",
        SHARED,
    )
    head = f"{HEAD} --autoscaling-config={tmp_path}/cloud.yaml"
    as_ray_up_sets = {"RAY_CLOUD_INSTANCE_ID": "head", "RAY_NODE_TYPE_NAME": "head"}
    as_ray_up_sets["RAY_enable_autoscaler_v2"] = str(version - 1)
    result = after(head, "--wait=40", **as_ray_up_sets).finish()
    assert "Profile: card, as the cluster has 2 GPU(s)" in result.err
    assert "for a node with 1 CPU and 1 GPU free; `ray status` shows" in result.err
    assert "4 more run(s) weren't started" in result.err
    reasons = read_table(STORE, "runs").reason
    assert (result.code, len(reasons)) == (1, 2)
    assert all("within --wait 40; `ray status`" in each for each in reasons)
