"""GPT-2's back ends against an oracle that has no cache, no padding and no batch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import tiny
from scipy import stats
from tripwires import Gated

from lyot_ray.config.resolve import resolve
from lyot_ray.methods.stages import StageMix
from lyot_ray.model import context, narrow, tuned
from lyot_ray.model.backbone import Backbone
from lyot_ray.model.gelu import gelu_
from lyot_ray.model.gpt2 import build_gpt2
from lyot_ray.model.latent import LatentModel
from lyot_ray.model.rollout import Rollout
from lyot_ray.training.data import RunData
from lyot_ray.training.objective import Objective
from lyot_ray.training.truncation import label_states

RAGGED = {
    "task": {"name": "dag", "nodes": 10, "max_edges": 12, "min_depth": 1, "max_depth": 3},
    "curriculum.budget": "depth",
}
BACK_ENDS = ("narrow", "wide", "plain")
EXACT = {"rtol": 0, "atol": 1e-9}


def model_and_batch(settings, stage, rows=6):
    config = tiny(settings)
    gpt2 = build_gpt2(config.model, config.layout.vocabulary).double()
    torch.manual_seed(0)
    with torch.no_grad():  # or the biases would be 0 and the gains alike, which hides mistakes
        for parameter in gpt2.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    rng = np.random.default_rng(1)
    tasks = RunData(config).sampler.fresh(rows, rng)
    return gpt2, config.curriculum.encode(tasks, stage, config.layout, rng)


def oracle_logits(gpt2, batch, think=lambda state, row, position: state):
    """Each row alone, with the whole sequence run again for every position."""
    found = []
    for row in range(len(batch)):
        tokens = torch.tensor(batch.context[row, batch.padding[row] :])
        sequence, states = gpt2.transformer.wte(tokens), []
        for position in range(batch.label_positions[row].max() + 1):
            token = gpt2.transformer.wte(torch.tensor(batch.suffix[row, position]))
            given = (
                think(states[-1], row, position - 1) if batch.is_thought[row, position] else token
            )
            sequence = torch.cat([sequence, given[None]])
            output = gpt2.transformer(inputs_embeds=sequence[None], use_cache=False)
            states.append(output.last_hidden_state[0, -1])
        found.append(torch.stack(states)[batch.label_positions[row]])
    return gpt2.lm_head(torch.stack(found))


def latent(gpt2, settings=None):
    config = tiny(settings or {})
    shape = config.model.model_copy(update={"n_embd": gpt2.config.n_embd})
    backbone = Backbone(gpt2, shape, config.vocabulary)
    return LatentModel(backbone, config.method, config.thought.build)


def logits_on(back_end, model, batch, tracked_passes=99):
    model, batch = model if isinstance(model, LatentModel) else latent(model), batch.to("cpu")
    backend = model.backend(
        batch, runs_straight=back_end == "narrow", needs_keys=back_end == "plain"
    )
    rollout = Rollout(model, batch, backend, batch.thoughts + 1 - tracked_passes)
    return model.logits(label_states(model.think(rollout)))


def loss_of(gpt2, settings, batch):
    return Objective(latent(gpt2, settings), tiny(settings))(batch.to("cpu"))["loss"]


def with_gradients(model, logits):
    mixture = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)).double()
    names, parameters = zip(*model.named_parameters(), strict=True)
    gradients = torch.autograd.grad((logits * mixture).sum(), parameters)
    return {"logits": logits, **dict(zip(names, gradients, strict=True))}


def assert_loops_match_oracle(gpt2, batch):
    expected = with_gradients(gpt2, oracle_logits(gpt2, batch))
    for back_end in BACK_ENDS:
        found = with_gradients(gpt2, logits_on(back_end, gpt2, batch))
        torch.testing.assert_close(found, expected, **EXACT)


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("stage", range(4))
def test_padded_rows_of_mixed_depth(layers, stage):
    gpt2, batch = model_and_batch({**RAGGED, "model.n_layer": layers}, stage)
    assert len(set(batch.padding)) > 1
    assert stage < 3 or len(set(batch.is_thought.sum(axis=1))) > 1
    assert_loops_match_oracle(gpt2, batch)


def test_a_padded_row_that_is_alone_in_its_batch():
    gpt2, batch = model_and_batch(RAGGED, stage=2)
    assert_loops_match_oracle(gpt2, batch[batch.padding.argmax(keepdims=True)])


@pytest.mark.parametrize("stage", range(6))
def test_every_stage_of_star2x5(stage):
    settings = {"task.length": 5, "model.n_positions": 80}
    assert_loops_match_oracle(*model_and_batch(settings, stage, rows=3))


@pytest.mark.parametrize(
    "settings", [{"c_thought": 2}, {"max_latent_stage": 1}, {"curriculum": "pause"}], ids=str
)
def test_other_layouts(settings):
    assert_loops_match_oracle(*model_and_batch({**RAGGED, **settings}, stage=1))


@pytest.mark.parametrize("task", [RAGGED, {}], ids=["ragged", "star"])
def test_the_savings_that_only_wide_models_take(task, monkeypatch):
    monkeypatch.setattr(context, "CHUNK_VALUES", 1 << 16)
    monkeypatch.setattr(tuned, "REUSE_FROM_VALUES", 1)
    gpt2, batch = model_and_batch({**task, "model.n_embd": 168}, stage=2)
    assert context._first_projection(gpt2.transformer, batch.context.shape[1])
    assert_loops_match_oracle(gpt2, batch)


@pytest.mark.parametrize("thought", ["projected", "mixture", "forced", Gated()], ids=str)
def test_both_loops_feed_back_a_thought(thought):
    forced = {"name": "mixture", "teacher_forcing": True}
    settings = {**RAGGED, "thought": forced if thought == "forced" else thought}
    gpt2, batch = model_and_batch(settings, stage=3)
    both = latent(gpt2, settings)
    with torch.no_grad():
        for parameter in both.added_parameters():
            parameter += 0.1 * torch.randn_like(parameter)

    def think(state, row, position):
        tokens = gpt2.transformer.wte.weight
        if thought == "forced":
            return tokens[batch.valid[row, position]].mean(dim=0)
        if thought == "mixture":
            return gpt2.lm_head(state).softmax(dim=0) @ tokens
        return both.thought(state[None])[0]

    expected = with_gradients(both, oracle_logits(gpt2, batch, think))
    assert not torch.allclose(expected["logits"], oracle_logits(gpt2, batch))
    for back_end in BACK_ENDS:
        found = with_gradients(both, logits_on(back_end, both, batch))
        torch.testing.assert_close(found, expected, **EXACT)


@pytest.mark.parametrize("passes", [1, 2, 9])
def test_atcs_truncation_fixes_all_before_a_rows_last_passes(passes):
    trees = {
        "task": {"name": "twin-dag", "nodes": 8, "max_edges": 10, "min_depth": 1, "max_depth": 3}
    }
    settings = {**trees, "curriculum": "atc", "backprop_passes": passes}
    (gpt2, _), config = model_and_batch(trees, stage=0), tiny(settings)
    tasks = RunData(config).sampler.fresh(8, rng := np.random.default_rng(1)).reordered(rng)
    batch = config.curriculum.collate(tasks, StageMix(2, 0.5, False), config.layout, rng)
    assert set(batch.label_positions[:, 0]) == {0, 1, 2}

    def alone(row):
        """With no cache: hooks cut the earlier tokens' keys, values and states from the graph."""
        tokens = torch.tensor([*batch.context[row, batch.padding[row] :], batch.suffix[row, 0]])
        thoughts = int(batch.label_positions[row, 0])
        fixed = len(tokens) + thoughts - passes if thoughts >= passes else 0

        def fix(module, given, output):
            return torch.cat([output[:, :fixed].detach(), output[:, fixed:]], dim=1)

        body = gpt2.transformer
        hooks = [
            part.register_forward_hook(fix)
            for part in (*(b.attn.c_attn for b in body.h), body.ln_f)
        ]
        sequence = body.wte(tokens)
        for _ in range(thoughts + 1):
            state = body(inputs_embeds=sequence[None], use_cache=False).last_hidden_state[0, -1]
            sequence = torch.cat([sequence, state[None]])
        for hook in hooks:
            hook.remove()
        return -gpt2.lm_head(state).log_softmax(dim=0)[batch.label[row, 0]]

    expected = sum(alone(row) for row in range(8)) / 8
    found = loss_of(gpt2, settings, batch)
    torch.testing.assert_close(with_gradients(gpt2, found), with_gradients(gpt2, expected), **EXACT)


def test_one_pass_scores_each_stage_as_a_pass_of_its_own_would():
    gpt2, whole = model_and_batch({}, stage=2)
    at_once = logits_on("narrow", gpt2, whole)
    for stage in range(3):
        alone = oracle_logits(gpt2, model_and_batch({}, stage)[1])
        torch.testing.assert_close(at_once[:, stage], alone[:, -1], **EXACT)


def test_the_fast_gelu_is_gpt2s():
    x = torch.linspace(-40, 40, 1 << 19, dtype=torch.float64).view(-1, 64).requires_grad_()
    bias = torch.linspace(-1, 1, 64, dtype=torch.float64, requires_grad=True)
    ours, stock = gelu_(x.clone(), bias), torch.nn.functional.gelu(x + bias, approximate="tanh")
    slopes = [torch.autograd.grad((y * 2).sum(), (x, bias)) for y in (ours, stock)]
    torch.testing.assert_close((ours, slopes[0]), (stock, slopes[1]), **EXACT)
    with torch.no_grad():
        torch.testing.assert_close(gelu_(x.clone(), bias), stock, **EXACT)


def test_the_narrow_models_take_the_narrow_layer_and_the_cards_doesnt():
    for profile, expected in {"scratch": True, "laptop": True, "card": False}.items():
        config = resolve(profile)
        block = build_gpt2(config.model, config.layout.vocabulary).transformer.h[0]
        assert narrow.is_narrow(block, torch.zeros(())) == expected


def test_truncated_backpropagation_changes_gradients_and_not_logits():
    gpt2, batch = model_and_batch({}, stage=2)
    full, roomy, cut = (
        with_gradients(gpt2, logits_on("narrow", gpt2, batch, passes)) for passes in (99, 3, 1)
    )
    cut_if_wide = with_gradients(gpt2, logits_on("wide", gpt2, batch, 1))
    torch.testing.assert_close((roomy, cut), (full, cut_if_wide), **EXACT)
    torch.testing.assert_close(cut["logits"], full["logits"], **EXACT)
    # Only the first passes see these two positions, so no gradient may reach them.
    early = slice(batch.context.shape[1], batch.context.shape[1] + 2)
    assert full["transformer.wpe.weight"][early].any(dim=1).all()
    assert not cut["transformer.wpe.weight"][early].any()


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("mixing", ["sampled", "expected"])
def test_each_label_is_truncated_to_its_own_last_passes(passes, mixing):
    gpt2, batch = model_and_batch(RAGGED, stage=3, rows=8)
    mix = StageMix(3, 0.9, in_expectation=mixing == "expected")
    weights = mix.weights(8, np.random.default_rng(0)).astype(np.float64)
    settings = RAGGED | {"backprop_passes": passes}

    def alone(row, stage):
        """The loss of one label, from a row that ends with it."""
        own = batch[row : row + 1].cut(batch.label_positions[row, stage] + 1)
        log_probs = logits_on("narrow", gpt2, own, passes).log_softmax(-1)
        return -log_probs[0, stage, batch.label[row, stage]]

    expected = sum(weights[row, s] * alone(row, s) for row, s in np.argwhere(weights)) / 8
    found = loss_of(gpt2, settings, replace(batch, weights=weights))
    torch.testing.assert_close(with_gradients(gpt2, found), with_gradients(gpt2, expected), **EXACT)


@pytest.mark.parametrize("passes", [1, 2])
def test_a_row_at_stage_0_teaches_all_that_it_would_without_truncation(passes):
    gpt2, batch = model_and_batch({}, stage=2)
    batch = replace(batch, weights=np.array([[1.0, 0, 0]] * len(batch)))
    cut, full = (
        with_gradients(gpt2, loss_of(gpt2, settings, batch))
        for settings in ({"backprop_passes": passes}, {})
    )
    torch.testing.assert_close(cut, full, **EXACT)


@pytest.mark.parametrize(
    ("settings", "matters"),
    [
        ({"backprop_passes": 2}, True),
        ({"backprop_passes": 3}, False),
        ({"backprop_passes": 2, "uniform_prob": 0}, False),
        ({"backprop_passes": 2, "uniform_prob": 0, **RAGGED}, True),
    ],
)
def test_truncation_matters_where_a_label_precedes_the_last_passes(settings, matters):
    assert tiny(settings).truncates_each_label == matters


@pytest.mark.parametrize(
    "kind", ["transformer.drop", "attn_dropout", "resid_dropout", "mlp.dropout"]
)
def test_each_dropout_keeps_gpt2s_distribution(kind):
    gpt2, batch = model_and_batch({}, stage=2, rows=1)
    copies = batch[np.zeros(2000, np.int64)]

    def samples(back_end, rate):
        for name, module in gpt2.named_modules():
            if name.endswith(kind):
                module.p = rate
        with torch.no_grad():
            return logits_on(back_end, gpt2.train(), copies).flatten(1).numpy()

    def smallest_corrected_p(a, b):
        return stats.ks_2samp(a, b, method="asymp").pvalue.min() * a.shape[1]

    stock = samples("plain", 0.3)
    assert smallest_corrected_p(samples("wide", 0.3), stock) > 0.001
    assert smallest_corrected_p(samples("wide", 0.15), stock) < 0.001  # the test has power


def test_the_card_profile_has_the_cards_size():
    config = resolve("card")
    with torch.device("meta"):
        assert build_gpt2(config.model, config.layout.vocabulary).num_parameters() == 14_994_432
