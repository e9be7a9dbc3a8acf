"""An arm that starts from another's best weights, and text through a real Ray."""

import json
import shlex
from pathlib import Path

import pytest
import torch
from helpers import folder_at, read_table
from tiny_text import save_model, settings_in

import lyot_ray
from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.config.resolve import recorded_config
from lyot_ray.store.location import Location
from lyot_ray.store.reading import read_runs
from lyot_ray.training.state import RunState

TEXT = {"curriculum": "text", "staging": "none"}
HEIR = {"init.arm": "text", "staging.start": 1, "max_epochs": 3}


def write_space(base, **arms):
    space = f"SearchSpace(base={base}, arms={arms}, profiles=['pretrained'])"
    Path("space.py").write_text(f"from lyot_ray import SearchSpace\nspace = {space}\n")


def planned(lyot, *more):
    return lyot("tune", "space.py", "--dry-run", "--format=json", *more).json()


def test_an_heir_brings_its_parent_and_changes_with_it(gpt2, lyot):
    write_space(gpt2, coconut=HEIR, text=TEXT, other={})
    runs = planned(lyot, "--arm=coconut", "--seeds=2")
    assert sorted((r["arm"], r["seed"]) for r in runs) == [
        (a, s) for a in ("coconut", "text") for s in (0, 1)
    ]
    write_space(gpt2, coconut=HEIR, text=TEXT | {"optimizer.lr": 1e-5})
    assert planned(lyot)[0]["run_id"] != runs[0]["run_id"]
    write_space(gpt2, coconut=HEIR | {"init.arm": "renamed"}, renamed=TEXT)
    assert planned(lyot)[0]["run_id"] == runs[0]["run_id"]


@pytest.mark.parametrize("space", ["gsm8k", "gsm8k_llama"])
def test_the_bundled_spaces_plan(gpt2, lyot, space):
    assert lyot("tune", space, f"--set=model.pretrained={gpt2['model.pretrained']}").is_refusal(
        "no file data/"
    )
    roomy = save_model("roomy", "qwen3", positions=256)
    tiny = [f"--set=task={gpt2['task']}", f"--set=model.pretrained={roomy}", "--seeds=1"]
    runs = lyot("tune", space, *tiny, "--dry-run", "--format=json").json()
    assert [run["action"] for run in runs] == ["train"] * 13
    (coconut,) = (run["config"] for run in runs if run["arm"] == "coconut")
    assert (coconut["init"]["arm"], coconut["staging"]["start"]) == (runs[0]["arm"], 1)


def test_a_space_on_text_is_audited(gpt2, lyot):
    write_space(gpt2, text=TEXT)
    found = lyot("audit", "space.py", "--format=json").json()
    assert (found["tasks"], found["shortcuts"], set(found["overlap"].values())) == (72, {}, {0})


def test_in_a_grid_each_point_has_its_own_parent(gpt2, lyot):
    write_space(gpt2 | {"optimizer.lr": {"grid_search": [1e-3, 2e-3]}}, coconut=HEIR, text=TEXT)
    heirs = [run["config"] for run in planned(lyot) if run["arm"] == "coconut"]
    assert len({config["init"]["source"] for config in heirs}) == 2 == len(planned(lyot)) / 2


@pytest.mark.parametrize(
    ("arms", "words"),
    [
        ({"coconut": HEIR, "txet": TEXT}, "unknown arm 'text'"),
        ({"coconut": HEIR, "text": {"init.arm": "coconut"}}, "in a circle"),
        (
            {"coconut": HEIR, "text": TEXT | {"batch_size": {"grid_search": [2, 4]}}},
            "several configs",
        ),
        (
            {"coconut": HEIR | {"init.checkpoint": "space.py"}, "text": TEXT},
            "either a checkpoint or an arm",
        ),
    ],
)
def test_a_parent_that_cant_be_is_refused(gpt2, lyot, arms, words):
    write_space(gpt2, **arms)
    assert lyot("tune", "space.py").is_refusal(words)


def test_a_parent_of_another_shape_or_with_no_space_is_refused(gpt2, llama, lyot):
    write_space(gpt2, coconut=HEIR, text=TEXT | {"model.pretrained": llama["model.pretrained"]})
    assert lyot("tune", "space.py").is_refusal("to start from the arm text, set")
    with pytest.raises(lyot_ray.InputError, match="run the search space that has both arms"):
        lyot_ray.train(gpt2 | HEIR, profile="pretrained")


@pytest.mark.slow
def test_a_sweep_on_text(tune, lyot):
    """Two workers have uneven shares of the last batch, and start from the sweep's own cache."""
    base = settings_in(Path("files").absolute()) | {"model.dropout": 0, "batch_size": 10}
    lines = Path(base["task"]["train"]).read_text().splitlines(keepends=True)
    Path(base["task"]["train"]).write_text("".join(lines[:33]))
    codi = {
        "curriculum": "codi",
        "precision": "float32",
        "model.lora": {"r": 2, "dropout": 0},
        "staging": "none",
        "max_epochs": 1,
        "hardware.tokens_at_once": 150,
    }
    write_space(base, coconut=HEIR | {"workers": 2}, text=TEXT, codi=codi | {"workers": 2})
    assert (result := tune("--set=logging.wandb=off").finish()).code == 0, result.err

    folder = folder_at("results", "space")
    rows = {row.arm: row for row in read_runs(folder)}
    assert {row.status for row in rows.values()} == {"exhausted"}
    assert {file.name.partition("-")[0] for file in folder.cache.children()} == {
        "model",
        "records",
        "tokens",
    }
    state = RunState.initial(recorded_config(json.loads(rows["coconut"].config)))
    state.load_starting_weights(folder)
    best = Checkpoint.read(Location(rows["text"].best_checkpoint))
    inherited = best.weights.backbone | {"wte.weight": best.weights.backbone["wte.weight"].clone()}
    opening = state.config.model.tokens.tokenizer.encode("<<", add_special_tokens=False).ids[0]
    inherited["wte.weight"][-3:] = inherited["wte.weight"][opening]  # its parent never used them
    torch.testing.assert_close(state.model.backbone.weights(), inherited, atol=0, rtol=0)

    def values(sweep, run_id, metric):
        table = read_table(Path("results", sweep), "metrics").sort_values("epoch")
        return table[(table.run_id == run_id) & (table.metric == metric)].value.tolist()

    assert values("space", rows["coconut"].run_id, "init/epoch") == [len(best.history)]
    start = {"init.checkpoint": f"space/text/0@{len(best.history)}"}
    command = shlex.split(lyot_ray.describe(rows["coconut"].run_id)["command"])
    assert f"init.checkpoint='{start['init.checkpoint']}'" in command
    for arm, own in {
        "coconut": start | {"staging.start": 1, "max_epochs": 3},
        "codi": codi,
    }.items():
        alone = lyot_ray.train(base | own, profile="pretrained", arm=arm, sweep="alone")
        expected = values("alone", alone.run_id, "train/loss")
        assert values("space", rows[arm].run_id, "train/loss") == pytest.approx(expected, rel=1e-4)

    lyot("rm", "space/text/0", "--yes")
    for space in ("space.py", "results/space"):
        more = "--arm=coconut", "--set=max_epochs=4", "--dry-run", "--format=json"
        (run,) = lyot("tune", space, *more).json()
        assert (run["run_id"], run["action"]) == (rows["coconut"].run_id, "continue from epoch 3")
