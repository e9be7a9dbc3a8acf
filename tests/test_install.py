"""The package, installed away from the checkout. Its dependencies are those of this Python."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from helpers import ROOT, TINY, runs_by_arm

pytestmark = pytest.mark.slow


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_bundled_sweep_runs(source):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT)
        (package,) = Path("dist").iterdir()
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    (site,) = Path("venv/lib").glob("*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install = ["install", "--no-deps", "--no-build-isolation", "--ignore-installed", package]
    run("venv/bin/python", "-m", "pip", *install)
    assert "/venv/" in run("venv/bin/python", "-c", "import lyot_ray; print(lyot_ray.__file__)")

    short = {key: value for key, value in TINY.items() if key not in ("task", "staging")}
    settings = (f"--set={k}={v}" for k, v in short.items() if k != "model.n_positions")
    table = run(
        "venv/bin/lyot", "tune", "star2x5", "--profile=laptop", "--arm=s2x5r-clock", *settings
    )
    assert "s2x5r-clock" in table
    row = runs_by_arm(Path("results/star2x5")).loc["s2x5r-clock"]
    assert row.status == "exhausted"
    assert ("git" in row.code_version) == (source == "git")
