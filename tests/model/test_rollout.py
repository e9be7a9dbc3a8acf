"""A rollout on each back end, against an oracle that has no cache, no padding and no batch."""

import numpy as np
import pytest
import torch
from helpers import first_batch
from tiny_text import settings_in
from word_tasks import SMALL, Ragged

from lyot_ray import InputError, Method
from lyot_ray.config.resolve import resolve
from lyot_ray.model.packed import Packed
from lyot_ray.model.plain import Plain
from lyot_ray.model.tuned import Tuned
from lyot_ray.training.state import RunState

ROWS = 4
CLOSE = {"rtol": 1e-5, "atol": 1e-5}  # Llama's norms and rotations round to float32


class Free(Method):
    name = "free-rollout"
    thoughts: int = 8


def built(back_end, **model):
    settings = {"curriculum": Free(), "batch_size": ROWS, "steps_per_epoch": 1}
    if back_end is Packed:
        text = settings_in("files", model.get("architecture", "gpt2"))
        config = resolve("pretrained", text, settings, {"model.dropout": 0})
    else:
        model = model or ({"architecture": "llama"} if back_end is Plain else {})
        config = resolve("scratch", SMALL, settings, {"task": Ragged(), "model": model})
    state = RunState.initial(config)
    state.load_starting_weights(None)
    return state.model.double(), first_batch(config, 0)


@pytest.fixture(params=[Tuned, Plain, Packed], ids=lambda kind: kind.__name__)
def parts(request):
    model, batch = built(request.param)
    assert type(model.backend(batch)) is request.param
    assert batch.is_padded
    return model, batch


def alone(model, batch, row, *added):
    """[position, width] from the prompt's last token on, with the whole row in one pass."""
    prompt = batch.prompt[row]
    inputs = torch.cat([model.embed(prompt[prompt >= 0]), *added])
    states = model.causal_lm.base_model(inputs_embeds=inputs[None], use_cache=False)[0][0]
    return states[(prompt >= 0).sum() - 1 :]


def vectors(model, *shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(*shape, model.width, generator=generator).double()


def assert_same(model, found, expected):
    def with_gradients(values):
        return values, *torch.autograd.grad(
            values.sin().sum(), list(model.parameters()), retain_graph=True, materialize_grads=True
        )

    torch.testing.assert_close(with_gradients(found), with_gradients(expected), **CLOSE)


def test_each_row_skips_what_its_mask_leaves_out(parts):
    model, batch = parts
    rollout, counts, last = model.start(batch), torch.tensor([0, 3, 1, 2]), vectors(model, ROWS, 2)
    for done in range(3):
        skipped = (done >= counts)[:, None]
        rollout.add(rollout.state.masked_fill(skipped, torch.nan), mask=done < counts)
    found, expected = rollout.feed(last), []
    for row, count in enumerate(counts):
        thoughts = []
        for _ in range(count):
            thoughts.append(alone(model, batch, row, *thoughts)[-1:])
        expected.append(alone(model, batch, row, *thoughts, last[row])[-2:])
        torch.testing.assert_close(
            rollout.thought_states[row, 3], alone(model, batch, row, *thoughts)[-1], **CLOSE
        )
    assert_same(model, found, torch.stack(expected))
    assert rollout.thought_mask.sum(dim=1).tolist() == [2, 5, 3, 4]
    assert not rollout.thoughts[0, :3].any()


@pytest.mark.parametrize("has_gradients", [True, False])
def test_forks_share_a_prefix_and_nothing_after_it(parts, has_gradients):
    model, batch = parts
    shared, ours, theirs = vectors(model, ROWS, 1), vectors(model, ROWS, 2), vectors(model, 8, 3)
    with torch.set_grad_enabled(has_gradients):
        rollout = model.start(batch)
        rollout.add(shared)
        pairs, same = rollout.fork(2), rollout.fork()
        first, copies = rollout.feed(ours[:, :1]), pairs.feed(theirs)
        same.feed(2 * ours)
        found = torch.cat([first, rollout.feed(ours[:, 1:])], dim=1), copies
    expected = (
        torch.stack([alone(model, batch, r, shared[r], ours[r])[2:] for r in range(ROWS)]),
        torch.stack([alone(model, batch, r // 2, shared[r // 2], theirs[r])[2:] for r in range(8)]),
    )
    torch.testing.assert_close(found, expected, **CLOSE)
    assert pairs.batch.answer.equal(batch.answer.repeat_interleave(2, dim=0))
    if has_gradients:
        assert_same(model, *(torch.cat([x.flatten() for x in both]) for both in (found, expected)))


@pytest.mark.parametrize("how", ["detach", "no_grad"])
def test_no_gradient_passes_a_stop_not_even_through_keys_and_values(parts, how):
    model, batch = parts
    early, late, expected = vectors(model, ROWS, 1), vectors(model, ROWS, 2), []
    rollout = model.start(batch)
    with torch.set_grad_enabled(how == "detach"):
        rollout.add(early)
    if how == "detach":
        rollout.detach()
    assert not rollout.state.requires_grad
    for row, prompt in enumerate(batch.prompt):
        body = model.causal_lm.base_model
        with torch.no_grad():
            inputs = torch.cat([model.embed(prompt[prompt >= 0]), early[row]])
            cache = body(inputs_embeds=inputs[None], use_cache=True)[1]
        expected.append(body(inputs_embeds=late[row][None], cache=cache, use_cache=True)[0][0])
    assert_same(model, rollout.feed(late), torch.stack(expected))


def test_reading_a_state_without_gradients_takes_none_from_what_was_added_with_them(parts):
    model, batch = parts
    rollout, added = model.start(batch), vectors(model, ROWS, 1)
    with torch.no_grad():
        rollout.logits()
    expected = torch.stack([alone(model, batch, row, added[row])[1:] for row in range(ROWS)])
    assert_same(model, rollout.feed(added), expected)


def test_the_log_probabilities_of_a_text_with_padding_anywhere(parts):
    model, batch = parts
    text = torch.cat([batch.steps.flatten(1), batch.answer], dim=1)
    assert ((text[:, :-1] < 0) & (text[:, 1:] >= 0)).any()
    found, expected = (rollout := model.start(batch)).log_probs(text), []
    for row, tokens in enumerate(text):
        states = alone(model, batch, row, model.embed(tokens := tokens[tokens >= 0]))
        expected.append(model.logits(states).log_softmax(dim=1)[range(len(tokens)), tokens])
        torch.testing.assert_close(rollout.state[row], states[-1], **CLOSE)
    assert_same(model, found[text >= 0], torch.cat(expected))
    assert not found[text < 0].any()


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_what_is_generated_has_the_models_own_log_probabilities(parts, temperature):
    model, batch = parts
    torch.manual_seed(0)
    written, expected = model.start(batch).generate(3, temperature), []
    for row, tokens in enumerate(written.tokens):
        states = alone(model, batch, row, model.embed(tokens := tokens[tokens >= 0]))[:-1]
        log_probs = (model.logits(states) / (temperature or 1)).log_softmax(dim=1)
        expected.append(log_probs[range(len(tokens)), tokens])
        assert temperature or log_probs.argmax(dim=1).equal(tokens)
    assert_same(model, written.log_probs[written.tokens >= 0], torch.cat(expected))


def test_samples_follow_the_models_distribution():
    model, batch = built(Tuned)
    torch.manual_seed(0)
    with torch.no_grad():
        rollout = model.start(batch[:1])
        expected = (rollout.logits()[0] / 2).softmax(dim=0)
        drawn = rollout.fork(20_000).generate(1, temperature=2.0).tokens[:, 0]
    shares = drawn.bincount(minlength=len(expected)) / len(drawn)
    assert shares.tolist() == pytest.approx(expected.tolist(), abs=0.012)


def test_every_layer(parts):
    model, batch = parts
    (rollout := model.start(batch, layers=True)).add(added := vectors(model, ROWS, 2))
    prompt = batch.prompt[0]
    inputs = torch.cat([model.embed(prompt[prompt >= 0]), added[0]])[None]
    expected = model.causal_lm.base_model(inputs_embeds=inputs, output_hidden_states=True)
    assert_same(model, rollout.layers[:, 0], torch.cat(expected.hidden_states)[:, -3:])


class Adapted(torch.nn.Module):
    """As peft's layers do, it shows its base's weights under their own names."""

    def __init__(self, base):
        super().__init__()
        self.base, self.weight, self.bias = base, base.weight, base.bias
        self.extra = torch.nn.Linear(*base.weight.shape).double()

    def forward(self, hidden):
        return self.base(hidden) + self.extra(hidden)


CHANGES = {
    "an adapter": lambda block: setattr(block.mlp, "c_fc", Adapted(block.mlp.c_fc)),
    "a hook": lambda block: block.mlp.register_forward_hook(lambda _, __, output: output.sin()),
    "a hook before": lambda block: block.ln_2.register_forward_pre_hook(lambda _, x: x[0].sin()),
    "another forward": lambda block: setattr(block.mlp, "forward", torch.sin),
    "another activation": lambda block: setattr(block.mlp, "act", torch.nn.ReLU()),
}


@pytest.mark.parametrize("back_end", [Tuned, Packed], ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_model_runs_as_it_stands(back_end, change):
    model, batch = built(back_end)
    before = model.start(batch).state
    CHANGES[change](model.causal_lm.transformer.h[0])
    assert type(model.backend(batch)) is Plain
    found = model.start(batch).state
    assert not torch.allclose(found, before)
    assert_same(model, found, torch.cat([alone(model, batch, row) for row in range(ROWS)]))


def test_the_tuned_gpt2_is_back_once_the_model_is_as_it_was():
    model, batch = built(Tuned)
    norm = model.causal_lm.transformer.h[0].ln_2
    model.causal_lm(batch.suffix, output_hidden_states=True)  # transformers adds hooks for that
    kinds = [type(model.backend(batch))]
    with norm.register_forward_hook(lambda *_: None):
        kinds.append(type(model.backend(batch)))
    kinds.append(type(model.backend(batch)))
    norm.eps = 1.0
    assert [*kinds, type(model.backend(batch))] == [Tuned, Plain, Tuned, Plain]


def test_gradient_checkpointing_is_refused():
    model, batch = built(Plain)
    model.causal_lm.gradient_checkpointing_enable()
    with pytest.raises(InputError, match="keeps no cache under gradient checkpointing"):
        model.start(batch)


def test_a_window_counts_no_skipped_position():
    def after_a_gap(model, batch):
        rollout, added = model.start(batch), vectors(model, ROWS, 6)
        mask = torch.tensor([True, False, False, False, True, True]).expand(ROWS, -1)
        rollout.add(added, mask)
        return rollout.state, [alone(model, batch, r, added[r, mask[r]])[-1] for r in range(ROWS)]

    found, expected = after_a_gap(*built(Packed, architecture="mistral"))
    torch.testing.assert_close(found, torch.stack(expected), **CLOSE)
    with pytest.raises(InputError, match="which mistral can't skip"):
        after_a_gap(*built(Plain, architecture="mistral", options={"sliding_window": 20}))


@pytest.mark.parametrize(
    ("inputs", "mask", "message"),
    [
        (torch.zeros(ROWS, 3), None, r"thoughts as \[4, 16\]"),
        (torch.zeros(ROWS + 1).long(), None, r"token ids as \[4\]"),
        (np.zeros((ROWS, 16)), None, "not a ndarray"),
        (torch.zeros(ROWS, 16), torch.ones(ROWS), "tensor of booleans"),
        ("<|latnet|>", None, "special token"),
        (torch.zeros(ROWS, 128, 16), None, "longer than model.n_positions=128"),
    ],
)
def test_what_it_cant_take_is_refused(inputs, mask, message):
    model, batch = built(Tuned)
    with pytest.raises(InputError, match=message):
        model.start(batch).feed(inputs, mask)
