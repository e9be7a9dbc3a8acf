"""Adapters: what trains, what a checkpoint holds, and where its base comes from."""

import re
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import assert_same_tensors, first_batch, folder_at, readmes_answer, train_in_order
from tiny_text import forget_what_was_loaded, settings_in
from word_tasks import SMALL

import lyot_ray
from lyot_ray import InputError, SearchSpace
from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.config.resolve import resolve
from lyot_ray.errors import LyotWarning
from lyot_ray.model.packed import Packed
from lyot_ray.store.location import Location
from lyot_ray.sweep.planning.checks import Checker
from lyot_ray.sweep.planning.disk import run_bytes
from lyot_ray.training.sizes import sizes_of
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper

TEXT = {"curriculum": "text", "staging": "none", "max_epochs": 1, "model.max_new_tokens": 12}
LORA = {"model.lora": {"r": 2}, "reset_optimizer": "never"}


def train(*layers, **options):
    settings = {key: value for layer in layers for key, value in layer.items()}
    return lyot_ray.train(settings, profile="pretrained", **options)


def begun(*layers):
    (state := RunState.initial(resolve("pretrained", *layers))).load_starting_weights(None)
    return state


def logits_of(causal_lm):
    with torch.no_grad():
        return causal_lm.eval()(torch.tensor([[5, 0, 7, 291, 9]])).logits


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
@pytest.mark.parametrize("embeddings", ["none", "special", "all"])
def test_only_adapters_train_and_merging_them_changes_no_result(architecture, embeddings):
    settings = settings_in("files", architecture)
    state = begun(settings, LORA, {"model.lora.embeddings": embeddings, "weight_average": 0.5})
    backbone, plain = state.model.backbone, begun(settings).model.causal_lm
    torch.testing.assert_close(logits_of(backbone.causal_lm), logits_of(plain))
    base = {name: each.clone() for name, each in backbone.base().items()}
    batch = first_batch(state.config, 1)
    assert type(backbone.train().backend(batch)) is Packed
    for _ in range(2):
        Stepper(state.objective(), state)(batch)

    torch.testing.assert_close(backbone.base(), base, rtol=0, atol=0)
    others = [name for name in backbone.weights() if ".lora_" not in name]
    expected = {"none": 0, "special": 1, "all": 1 if architecture == "gpt2" else 2}[embeddings]
    assert len(others) == expected
    assert len(state.optimizer.tensors()) == 3 * len(backbone.weights())
    assert sizes_of(state.config).trained == sum(map(torch.numel, backbone.weights().values()))
    for model in (state.model, state.ema):
        found = logits_of(model.causal_lm)
        assert not torch.allclose(found, logits_of(plain), atol=1e-3)
        merged = logits_of(model.backbone.merged().causal_lm)
        torch.testing.assert_close(merged, found, rtol=0, atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_frozen_matrices_may_be_held_in_bf16(gpt2, precision):
    own = {"precision": precision, "model.dropout": 0}
    whole, half = (begun(gpt2, LORA, own, {"model.lora.frozen": f}) for f in ("float32", "bf16"))
    assert {each.dtype for each in half.optimizer.parameters} == {torch.float32}
    assert sizes_of(half.config).frozen_bytes < 0.8 * sizes_of(whole.config).frozen_bytes
    losses = [Stepper(s.objective(), s)(first_batch(s.config, 1))["loss"] for s in (whole, half)]
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.01)
    torch.testing.assert_close(
        *(logits_of(s.model.causal_lm) for s in (whole, half)), rtol=0, atol=0.1
    )


def test_a_checkpoint_names_its_base_resumes_exactly_and_loads_without_the_model(lyot):
    settings = settings_in("files") | TEXT | LORA | {"model.lora.dropout": 0.1, "max_epochs": 2}
    train(settings, {"max_epochs": 1}, sweep="resumed")
    resumed, row = train(settings, sweep="resumed"), train(settings)
    assert_same_tensors(resumed.checkpoint, row.checkpoint)
    saved = safetensors.torch.load_file(row.checkpoint)
    assert all(".lora_" in name for name in saved if name.startswith("transformer."))
    size = sum(each.nbytes for name, each in saved.items() if not name.startswith("lineage"))
    assert size == pytest.approx(run_bytes(resolve("pretrained", settings), 1), rel=0.05)

    stored = lyot_ray.load("predictions", sweep="python")
    shutil.copy(row.checkpoint, "alone.safetensors")
    assert (
        lyot_ray.load_model("alone.safetensors").answer(stored.prompt) == stored.prediction.tolist()
    )
    shutil.rmtree(settings["model.pretrained"])
    forget_what_was_loaded()
    (model := lyot_ray.load_model(row)).export("exported")
    assert model.answer(stored.prompt) == stored.prediction.tolist()
    # The added tokens are frozen copies of `<<`, so rounding chooses among the four.
    by_readme = re.sub(r"<\|[\w-]+\|>", "<<", readmes_answer("exported")(stored.prompt[0]))
    assert by_readme == stored.prediction[0]
    assert lyot_ray.load_model("exported").answer(stored.prompt) == stored.prediction.tolist()

    assert lyot("predict", "alone.safetensors", "files/test.txt").is_refusal("base is missing")
    (base,) = Path("results/python/bases").glob("*-weights")
    shutil.copy(base, base.name)
    assert lyot("predict", "alone.safetensors", "files/test.txt").code == 0


def test_an_arm_goes_from_a_full_model_to_adapters_and_on_to_others(gpt2):
    still = {"optimizer.lr": 1e-12}
    arms = {
        "full": {},
        "adapted": LORA | {"init.arm": "full"},
        "same": LORA | still | {"init.arm": "adapted"},
        "other": still | {"model.lora": {"r": 3}, "init.arm": "adapted"},
        "whole": still | {"init.arm": "adapted"},
    }
    space = SearchSpace(base=gpt2 | TEXT, arms=arms, profiles=["pretrained"])
    folder = folder_at("results", "arms")
    rows = {row.arm: row for row in train_in_order(space, folder)}
    logits = {arm: logits_of(lyot_ray.load_model(row.checkpoint).gpt2) for arm, row in rows.items()}
    assert not torch.allclose(logits["adapted"], logits["full"], atol=1e-3)
    for arm in ("same", "other", "whole"):
        torch.testing.assert_close(logits[arm], logits["adapted"], rtol=0, atol=1e-4)
    bases = {arm: Checkpoint.read(Location(row.checkpoint)).base for arm, row in rows.items()}
    assert bases["same"] == bases["adapted"] != bases["other"]
    assert bases["full"] is bases["whole"] is None
    kept = {file.name for file in folder.bases.children() if file.name.startswith("base-")}
    assert kept == {bases["adapted"].key, bases["other"].key}

    Path(str(folder.bases / bases["other"].key)).write_bytes(
        Path(str(folder.bases / bases["same"].key)).read_bytes()
    )
    with pytest.raises(InputError, match="is damaged"):
        lyot_ray.load_model(rows["other"].checkpoint)


def test_a_model_from_random_weights_takes_adapters_too():
    settings = SMALL | {"task": "digit-sum", "model.lora": {"r": 2, "embeddings": "all"}}
    lyot_ray.train(settings | {"max_epochs": 1}, sweep="resumed")
    resumed, row = lyot_ray.train(settings, sweep="resumed"), lyot_ray.train(settings)
    assert_same_tensors(resumed.checkpoint, row.checkpoint)
    stored = lyot_ray.load("predictions", sweep="python")
    assert lyot_ray.load_model(row).answer(stored.prompt) == stored.prediction.tolist()


def test_targets_choose_layers_and_must_match_some(gpt2, llama):
    def adapted(settings, targets):
        weights = begun(settings, {"model.lora.targets": targets}).model.backbone.weights()
        return {name.partition(".lora_")[0].split(".", 2)[2] for name in weights}

    assert adapted(llama, "queries-values") == {"self_attn.q_proj", "self_attn.v_proj"}
    assert adapted(gpt2, "queries-values") == {"attn.c_attn"}
    assert adapted(gpt2, ["c_fc", "attn.c_proj"]) == {"mlp.c_fc", "attn.c_proj"}
    with pytest.raises(InputError, match="'q_proj', which matches none of c_attn, c_proj, c_fc"):
        Checker().check(resolve("pretrained", gpt2, {"model.lora.targets": ["c_fc", "q_proj"]}))


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_each_method_takes_steps_under_its_recipe(architecture):
    quick = {"model.lora.r": 2, "max_epochs": 1, "steps_per_epoch": 2, "model.max_new_tokens": 3}
    quick = settings_in("files", architecture, positions=160) | quick
    row = None
    for method in ("codi", "pccot", "sim-cot", "colar", "grpo"):
        own = {"curriculum": method, "curriculum.thoughts": 2}
        if method == "grpo":
            own |= {"init.checkpoint": row.checkpoint, "curriculum.group": 2}
        row = train(quick, own, arm=method)
        assert (row.status, row.steps) == ("exhausted", 2), row.reason


def test_adapters_on_random_weights_train_under_muon_and_outlive_the_shared_folder():
    settings = SMALL | {"task": "digit-sum", "model.lora.r": 2, "warmup": None, "max_epochs": 1}
    row = lyot_ray.train(settings, profile="scratch")
    shutil.rmtree("results/python/shared", ignore_errors=True)
    assert lyot_ray.evaluate(row).acc.item() == row.test_acc
    lyot_ray.remove(row, checkpoints=True)
    assert not Path("results/python/bases").exists()


def test_the_base_goes_with_the_last_checkpoint_however_that_is_named(gpt2):
    train(gpt2, TEXT, LORA, {"max_epochs": 2, "tested": "last"})
    with pytest.warns(LyotWarning, match="@2 .* got the run's test score"):
        lyot_ray.remove("python/default/0@last", checkpoints=True)
    assert Path("results/python/bases").exists()
    lyot_ray.remove("python/default/0@1", checkpoints=True)
    assert not Path("results/python/bases").exists()
    assert lyot_ray.load().checkpoint.isna().all()


@pytest.mark.parametrize("change", [{"model.lora.alpha": 4}, {"model.lora": None}], ids=str)
def test_a_fork_keeps_its_parents_adapters(gpt2, change):
    train(gpt2, TEXT, LORA)
    with pytest.raises(InputError, match=r"a fork can't change model\.lora.* init\.checkpoint"):
        train(gpt2, TEXT, LORA, change, {"fork": "python/default/0@1", "max_epochs": 2})
