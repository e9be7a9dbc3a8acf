"""The package, installed away from the checkout. Its dependencies are those of this Python."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from helpers import ROOT, TINY, runs_by_arm


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def make(*arguments):
    return subprocess.run(["make", "-f", ROOT / "Makefile", *arguments], capture_output=True)


def python_that_claims(path, version):
    """It is this Python, but for the version that `-c` sees."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    claim = f"import sys; sys.version_info = {version}"
    Path(path).write_text(f'#!/bin/sh\nexec {sys.executable} -c "{claim}; $2"\n')
    Path(path).chmod(0o755)


@pytest.mark.parametrize("version", [(3, 10), (3, 15)])
def test_a_python_with_no_wheels_is_refused_and_its_venv_is_made_anew(version):
    python_that_claims("bin/python", version)
    for name in ("pyproject.toml", "constraints.txt"):
        Path(name).touch()
    refused = make("install", "PYTHON=bin/python")
    assert b"needs Python 3.11 to 3.14" in refused.stderr
    assert not Path(".venv").exists()

    python_that_claims(".venv/bin/python", version)
    Path(".venv/installed").touch()
    assert b"venv --clear" in make("--dry-run", "install").stdout
    python_that_claims(".venv/bin/python", (3, 14))
    assert b"pip install" not in make("--dry-run", "install").stdout


@pytest.mark.slow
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
