"""Other architectures and looped models, held to an oracle and put through what GPT-2 can do."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, assert_same_tensors, tiny
from transformers import AutoModelForCausalLM

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.methods.choice import method_for
from lyot_ray.methods.labelled import Ring
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.checks import check_architecture
from lyot_ray.model.latent import LatentModel
from lyot_ray.store.upgrade import upgraded_config, was_computed_otherwise
from lyot_ray.training.data import RunData
from lyot_ray.training.truncation import label_states

RAGGED = {
    "task": {"name": "dag", "nodes": 10, "max_edges": 12, "min_depth": 1, "max_depth": 3},
    "curriculum.budget": "depth",
}
LLAMA, LOOPED = {"model.architecture": "llama"}, {"model.looped": True}
# Llama's norms and rotations work in float32 whatever the weights' type.
TOLERANCES = {"llama": 1e-4, "gpt_neox": 1e-4, "opt": 1e-9, "gpt_bigcode": 1e-9, "gpt2": 1e-9}


def backbone_and_batch(settings):
    config, rng = tiny(RAGGED, settings), np.random.default_rng(1)
    backbone = Backbone.build(config.model, config.layout.vocabulary).double()
    torch.manual_seed(0)
    with torch.no_grad():  # or the biases would be 0 and the gains alike, which hides mistakes
        for parameter in backbone.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    batch = config.curriculum.encode(RunData(config).sampler.fresh(6, rng), 3, config.layout, rng)
    assert len(set(batch.padding)) > 1 < len(set(batch.label_positions[:, -1]))
    return backbone, batch


def thinking_oracle(backbone, prompt, batch, row):
    sequence, states = backbone.embeddings(prompt[:-1]), []
    for slot in range(batch.label_positions[row].max() + 1):
        token = backbone.embeddings(torch.tensor(batch.suffix[row, slot]))
        sequence = torch.cat(
            [sequence, (states[-1] if batch.is_thought[row, slot] else token)[None]]
        )
        states.append(backbone.body(inputs_embeds=sequence[None], use_cache=False)[0][0, -1])
    return states


def looping_oracle(backbone, prompt, batch, row):
    embedded, hidden, states = backbone.embeddings(prompt)[None], 0, []
    for _ in range(batch.label_positions[row].max() + 1):
        hidden = backbone.body(inputs_embeds=embedded + hidden, use_cache=False)[0]
        states.append(hidden[0, -1])
    return states


def after_thinking(backbone, batch):
    method = method_for(Ring(), on_text=False, looped=backbone.shape.looped)
    return LatentModel(backbone, method, torch.nn.Identity).think(batch.to("cpu"))


@pytest.mark.parametrize("looped", [False, True])
@pytest.mark.parametrize("architecture", TOLERANCES)
def test_logits_and_gradients_are_those_of_each_row_alone(architecture, looped):
    backbone, batch = backbone_and_batch(
        {"model": {"architecture": architecture, "looped": looped}}
    )
    oracle, alone = looping_oracle if looped else thinking_oracle, []
    for row in range(len(batch)):
        prompt = torch.tensor([*batch.context[row, batch.padding[row] :], batch.suffix[row, 0]])
        alone.append(torch.stack(oracle(backbone, prompt, batch, row))[batch.label_positions[row]])
    results = []
    for states in (label_states(after_thinking(backbone, batch)), torch.stack(alone)):
        logits = backbone.head(states)
        results.append([logits, *torch.autograd.grad(logits.sin().sum(), backbone.parameters())])
    torch.testing.assert_close(*results, rtol=0, atol=TOLERANCES[architecture])


def test_a_loop_is_the_last_norm_of_the_blocks_of_the_state_plus_both_embeddings():
    backbone, batch = backbone_and_batch(LOOPED)
    row, body = batch[batch.padding.argmax(keepdims=True)], backbone.body
    prompt = torch.tensor([*row.context[0, row.padding[0] :], row.suffix[0, 0]])
    embedded, hidden = (body.wte(prompt) + body.wpe(torch.arange(len(prompt))))[None], 0
    for found in after_thinking(backbone, row).states[0]:
        hidden = hidden + embedded
        for block in body.h:
            hidden = block(hidden)
        hidden = body.ln_f(hidden)
        torch.testing.assert_close(found, hidden[0, -1], rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        {**LLAMA, "thought": "mixture", "model.options": {"tie_word_embeddings": False}},
        {"model.architecture": "gpt_neox", "thought": "projected", "model.dropout": 0.1},
        {**LLAMA, "curriculum": "atc", "backprop_passes": 1},
        LOOPED,
    ],
    ids=str,
)
def test_a_resumed_run_has_the_same_bits_and_its_checkpoint_its_score(settings):
    whole = lyot_ray.train({**TINY, **settings}, sweep="whole")
    lyot_ray.train({**TINY, **settings, "max_epochs": 2})
    resumed = lyot_ray.train({**TINY, **settings})
    assert_same_tensors(resumed.checkpoint, whole.checkpoint)
    assert resumed.flops == whole.flops > 0
    stored = lyot_ray.load("predictions", sweep="whole")
    assert lyot_ray.load_model(whole).answer(stored.prompt) == stored.prediction.tolist()
    assert b'\\"format\\": 5' in Path(whole.checkpoint).read_bytes()


@pytest.mark.parametrize("architecture", ["llama", "gpt_neox"])
def test_it_is_probed_exported_read_back_and_repeated(architecture, lyot):
    options = {"intermediate_size": 24, "tie_word_embeddings": architecture == "llama"}
    row = lyot_ray.train({**TINY, "model": {"architecture": architecture, "options": options}})
    assert len(lyot("probe", row.run_id, "--graphs=10", "--format=json").json()["patching"]) == 4
    assert lyot("export", row.run_id, "--out=model.pt").is_refusal("to a folder")
    assert lyot("export", row.run_id, "--out=folder").code == 0
    ours, tokens = lyot_ray.load_model(row), torch.arange(9)[None]
    theirs = AutoModelForCausalLM.from_pretrained("folder")
    assert (theirs.config.model_type, theirs.config.intermediate_size) == (architecture, 24)
    torch.testing.assert_close(theirs(tokens).logits, ours.gpt2(tokens).logits)
    prompts = ours.tasks(3).prompt
    assert lyot_ray.load_model("folder").thoughts(prompts).equal(ours.thoughts(prompts))
    command = shlex.split(lyot_ray.describe(row)["command"])[1:]
    assert lyot(*command, "--dry-run", "--format=json").json()[0]["run_id"] == row.run_id
    with pytest.raises(lyot_ray.InputError, match=f"model.architecture={architecture}"):
        lyot_ray.train({**TINY, "init.checkpoint": row.checkpoint})


def test_thoughts_mean_loops_and_compare_shows_what_they_cost(lyot, rows):
    plain = lyot_ray.train(TINY, arm="plain")
    lyot_ray.train({**TINY, "loss": "set"}, arm="set")
    assert "TFLOP" not in lyot("compare").out
    row = lyot_ray.train({**TINY, **LOOPED}, arm="looped")
    # Its epochs take 1, 2, 4 and 4 passes over 29 tokens, and the thoughts' 29, 30, 32 and 32.
    assert row.flops / plain.flops == pytest.approx(11 * 29 / 123, rel=0.03)
    assert "TFLOP" in lyot("compare").out
    assert rows()["looped"]["flops"] == row.flops

    model = lyot_ray.load_model(row)
    prompt = model.tasks(1).prompt[0]
    assert model.probabilities(prompt, 50).shape[0] == 51  # loops take no positions
    assert model.evaluate(thoughts=50).untrained_positions.max() == 0
    with pytest.raises(lyot_ray.InputError, match="every position"):
        model.answer(prompt, patch={1: torch.zeros(16)})
    assert (
        "looped" in lyot("probe", row.run_id, "--graphs=10", "--format=json").json()["no_patching"]
    )
    assert lyot("export", row.run_id, "--out=model.pt").is_refusal("looped")


@pytest.mark.parametrize("architecture", ["gemma", "xglm", "biogpt"])
def test_a_scaled_embedding_has_the_deviation_and_dropout_that_were_set(architecture):
    config = resolve("scratch", {"model.architecture": architecture})
    check_architecture(config.model, config.vocabulary)
    backbone, tokens = (
        Backbone.build(config.model, config.vocabulary).train(),
        torch.arange(40)[None],
    )
    assert backbone.embeddings(tokens).std().item() == pytest.approx(0.3, rel=0.05)
    assert backbone.causal_lm(tokens).logits.equal(backbone.causal_lm(tokens).logits)
    stored = config.settings()
    assert not was_computed_otherwise(upgraded_config(stored), config)
    del stored["model"]["pretrained"]  # as format 3 has it
    assert was_computed_otherwise(upgraded_config(stored), config)


def test_dropout_that_no_setting_reaches_is_refused(monkeypatch):
    monkeypatch.setattr("lyot_ray.model.architectures.DROPOUT", re.compile("dropout$"))
    config = resolve("scratch", {"model.architecture": "biogpt"})
    with pytest.raises(lyot_ray.InputError, match="drops values at random"):
        check_architecture(config.model, config.vocabulary)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("qwen2", {"sliding_window": 4, "use_sliding_window": True, "max_window_layers": 0}),
        ("gemma2", {"final_logit_softcapping": None}),
        ("llama", {"hidden_act": "silu", "attention_bias": True}),
    ],
)
def test_options_that_are_obeyed_pass(architecture, options):
    config = resolve("scratch", {"model": {"architecture": architecture, "options": options}})
    assert check_architecture(config.model, config.vocabulary) is None


def test_an_export_that_was_saved_again_runs_by_its_own_config():
    model = lyot_ray.load_model(lyot_ray.train({**TINY, **LLAMA}))
    model.export("folder")
    theirs = AutoModelForCausalLM.from_pretrained("folder")
    theirs.config.rope_parameters["rope_theta"] = 100.0
    theirs.save_pretrained("folder")
    tokens, changed = torch.arange(30)[None], AutoModelForCausalLM.from_pretrained("folder")
    found = lyot_ray.load_model("folder").gpt2(tokens).logits
    torch.testing.assert_close(found, changed(tokens).logits)
    assert not torch.allclose(found, model.gpt2(tokens).logits, atol=1e-4)


def test_a_profile_leaves_out_what_only_gpt2_has_and_sets_the_rest():
    config = resolve("scratch", LLAMA, {"model.options.rope_parameters.rope_theta": 100.0})
    assert config.model.position_init is config.model.mimetic_gain is None
    llama = Backbone.build(config.model, config.layout.vocabulary)
    assert llama.embeddings.weight.std().item() == pytest.approx(0.3, rel=0.05)
    assert llama.body.norm.weight.tolist() == pytest.approx([0.4] * 64)
    assert llama.causal_lm.config.rope_parameters["rope_theta"] == 100
    assert len(llama.matrices()) == 2 * 7
    usual = {"model": {"architecture": "gpt2", "looped": False, "options": {}}}
    assert resolve("scratch", usual).run_id == resolve("scratch").run_id


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model.architecture": "lama"}, "did you mean 'llama'"),
        ({"model.architecture": "openai-gpt"}, "takes no cache"),
        ({"model.architecture": "mamba"}, "no cache"),
        ({"model.architecture": "bert"}, "can't run"),
        ({"model.architecture": "gemma2"}, "caps its logits"),
        ({"model.architecture": "gemma2", "model.init_std": 0.002}, "caps its logits"),
        ({"model.architecture": "qwen2", "model.options.sliding_window": 8}, "has no effect"),
        ({"model.architecture": "olmo"}, "model.final_gain=1"),
        ({**LLAMA, "model.mimetic_gain": 2}, "only GPT-2 has mimetic_gain"),
        ({**LLAMA, "backprop_passes": 1}, "only GPT-2"),
        ({**LLAMA, "model.options.hidden_size": 8}, "follows from another setting"),
        ({**LLAMA, "model.options.hidden_acts": "relu"}, "did you mean 'hidden_act'"),
        ({**LLAMA, "model.options.auto_map": {"AutoModel": "x.Y"}}, "unknown option"),
        ({**LLAMA, "model.options.attn_implementation": "x/y"}, "unknown option"),
        ({**LOOPED, "thought": "projected"}, "no thought"),
        ({**LOOPED, "curriculum": "text"}, "feeds nothing back"),
    ],
    ids=str,
)
def test_what_cant_run_is_refused_before_ray_starts(lyot, monkeypatch, settings, words):
    monkeypatch.setattr("ray.init", None)
    options = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    assert lyot("tune", "single", "--profile=scratch", *options).is_refusal(words)
    assert not Path("results").exists()
