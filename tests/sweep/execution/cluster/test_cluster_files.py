"""The cluster files, checked offline."""

import re
import subprocess
from pathlib import Path

import botocore.session
import pytest
import yaml
from botocore.exceptions import ParamValidationError
from botocore.validate import validate_parameters
from helpers import ROOT
from ray.autoscaler._private.util import prepare_config, validate_config

from lyot_ray.config.resolve import resolve
from lyot_ray.sweep.execution.cluster.connection import capacity_with_autoscaler
from lyot_ray.sweep.planning.capacity import Node


def prepared(name):
    config = prepare_config(yaml.safe_load((ROOT / name).read_text()))
    validate_config(config)
    return config


@pytest.mark.parametrize("name", ["cluster.yaml", "docs/lab-cluster.yaml"])
def test_a_file_passes_rays_schema_and_exposes_nothing(name):
    config = prepared(name)
    commands = " ".join(str(value) for key, value in config.items() if key.endswith("commands"))
    assert "--dashboard-host=127.0.0.1" in commands
    assert re.findall(r"pip install (-q -c constraints.txt)?", commands).count("") == 0
    assert config["auth_mode"] == "token"
    assert "security_group" not in config["provider"]
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())


def test_aws_would_accept_the_node_settings():
    config, session = prepared("cluster.yaml"), botocore.session.get_session()
    ec2 = session.get_service_model("ec2")
    launch, count = ec2.operation_model("RunInstances").input_shape, {"MinCount": 1, "MaxCount": 1}
    for kind in config["available_node_types"].values():
        validate_parameters({**kind["node_config"], **count}, launch)
        assert kind["node_config"]["InstanceType"] in ec2.shape_for("InstanceType").enum
    with pytest.raises(ParamValidationError):
        validate_parameters({"InstanceTyp": "m5.large", **count}, launch)
    assert config["provider"]["region"] in session.get_available_regions("ec2")
    assert set(config["provider"]) == {"type", "region", "cache_stopped_nodes"}


def test_each_node_has_a_role_that_may_use_the_bucket():
    setup = yaml.safe_load((ROOT / "docs/aws-setup.yaml").read_text())["Resources"]
    parts = {name: resource["Properties"] for name, resource in setup.items()}
    roles = {p["InstanceProfileName"]: p["Roles"][0]["Ref"] for p in parts.values() if "Roles" in p}
    for kind in prepared("cluster.yaml")["available_node_types"].values():
        role = parts[roles[kind["node_config"]["IamInstanceProfile"]["Name"]]]
        assert {"Ref": "UseResults"} in role["ManagedPolicyArns"]


def test_the_bucket_drops_abandoned_parts():
    bucket = yaml.safe_load((ROOT / "docs/aws-setup.yaml").read_text())["Resources"]["Results"]
    (rule,) = bucket["Properties"]["LifecycleConfiguration"]["Rules"]
    s3 = botocore.session.get_session().get_service_model("s3")
    validate_parameters(rule, s3.shape_for("LifecycleRule"))
    assert rule.keys() == {"Status", "AbortIncompleteMultipartUpload"}  # so no result expires


def test_a_cluster_scaled_to_zero_still_counts_its_gpus():
    config = prepared("cluster.yaml")
    assert config["available_node_types"]["gpu"]["min_workers"] == 0
    capacity = capacity_with_autoscaler([Node(cpus=0, gpus=0)], config)
    assert capacity.gpus == capacity.runs_at_once(resolve("card")) == config["max_workers"]


def test_a_new_node_waits_for_apts_lock():
    """`apt-get update` exits with 100 while the boot's own update runs, whatever its options."""
    stand_ins = """
    sudo() { echo "$*" >> calls; [ "$(wc -l < calls)" -gt 3 ] || return 100; }
    sleep() { :; }
    """
    for command in prepared("cluster.yaml")["setup_commands"][:2]:
        subprocess.run(["bash", "-c", stand_ins + command], check=True)
    calls = Path("calls").read_text().splitlines()
    assert ["update" in call for call in calls] == [True] * 4 + [False]


@pytest.mark.parametrize("name", ["slurm-node.sbatch", "slurm-nodes.sbatch"])
def test_a_slurm_script_asks_for_a_gpu(name):
    assert re.search(r"^#SBATCH --gpus-per-node=\d", (ROOT / "docs" / name).read_text(), re.M)
