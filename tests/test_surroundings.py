"""The same results in any shell, locale or notebook."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, stored_run

from lyot_ray.sweep.execution.cluster.connection import join_cluster

LYOT = (sys.executable, "-m", "lyot_ray")
PICTURES = """
import lyot_ray
lyot_ray.report("python", "report", results={results!r})
model = lyot_ray.load_model("python/default/0", results={results!r})
model.lens("<eos> 0 1 | 2 3 [Q] 1 3 [R] 0").savefig("lens.png")
"""


def results_of(row):
    return str(Path(row.checkpoint).parents[3])


@pytest.mark.slow
def test_figures_ignore_the_users_backend_and_style(barely_trained, lyot):
    results = results_of(barely_trained)
    assert lyot("report", "--sweep=python", "--out=plain", "--results", results).code == 0
    Path("matplotlibrc").write_text("text.usetex: True\nlines.linewidth: 9\nsavefig.bbox: tight")
    environment = os.environ | {"MPLBACKEND": "module://an_absent_package.backend"}
    code = PICTURES.format(results=results)
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert Path("lens.png").stat().st_size
    for figure in (figures := list(Path("plain").glob("*.png"))):
        assert Path("report", figure.name).read_bytes() == figure.read_bytes()
    assert figures


def test_a_tilde_means_the_home_folder(barely_trained, lyot, tmp_path):
    os.environ["HOME"] = str(home := tmp_path / "home")
    home.mkdir()
    (home / "results").symlink_to(results_of(barely_trained))
    (home / "tasks.txt").write_text("<eos> 0 1 | 2 3 [Q] 1 3 [R] 0")
    (home / "space.py").write_text((ROOT / "search_spaces/single.py").read_text())
    run, store = "python/default/0", "--results=~/results"
    for command in [
        ("report", "--sweep=python", "--out=~/report", store),
        ("export", run, "--out=~/model", store),
        ("predict", "~/model", "~/tasks.txt", "--space=~/space.py"),
        ("probe", run, "--picture=~/task.png", "--graphs=10", store),
        ("audit", "~/tasks.txt"),
    ]:
        assert lyot(*command).code == 0, command
    assert {"report", "model", "task.png"} <= {child.name for child in home.iterdir()}
    assert not Path("~").exists()


@pytest.mark.parametrize("text", ["2024", "7160048e7370", "1_000", "true", "none", "0x10", "1,2"])
def test_a_text_setting_keeps_its_text(lyot, text):
    options = ("--profile=scratch", "--dry-run", "--format=json")
    (run,) = lyot("tune", "single", f"--set=logging.wandb_project={text}", *options).json()
    assert run["config"]["logging"]["wandb_project"] == text
    refusal = lyot("tune", "single", f"--set=init.checkpoint={text}", *options)
    assert refusal.is_refusal(f"no checkpoint at {text},")


def test_none_can_be_one_of_a_settings_words(lyot):
    settings = ("--set=curriculum=atc", "--set=curriculum.budget=none", "--set=stall=none")
    (run,) = lyot("tune", "single", *settings, "--dry-run", "--format=json").json()
    assert (run["config"]["curriculum"]["budget"], run["config"]["stall"]) == ("none", None)


def test_output_is_utf8_and_may_be_cut_short(folder):
    stored_run(folder, "λ-base", 0, 0.5)
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    table = subprocess.check_output([*LYOT, "compare", "--format=csv"], env=environment)
    assert "λ-base" in table.decode()
    query = [*LYOT, "query", "FROM range(100000)", "--format=csv"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_stale_ray_address_is_named():
    os.environ["RAY_ADDRESS"] = "127.0.0.1:no-port"
    with pytest.raises(ValueError, match="your RAY_ADDRESS"):
        join_cluster(os.environ["RAY_ADDRESS"], {})
