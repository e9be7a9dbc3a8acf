"""CODI, PCCoT, SIM-CoT, CoLaR and GRPO against a float64 oracle with no batch, padding or cache."""

from itertools import chain

import numpy as np
import pytest
import torch
from helpers import TINY, assert_same_tensors, first_batch
from tiny_text import settings_in
from torch.distributions import Normal
from torch.nn.functional import cross_entropy, smooth_l1_loss
from word_tasks import SMALL, Ragged

import lyot_ray
from lyot_ray import InputError
from lyot_ray.config.resolve import resolve
from lyot_ray.methods.batch import Batch
from lyot_ray.model.draws import NORMAL, UNIFORM, Draws
from lyot_ray.training.ranks import Ranks
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper

ROWS = 5
METHODS = {
    "codi": {"name": "codi", "thoughts": 2, "distillation": 3.0},
    "pccot": {"name": "pccot", "thoughts": 4, "iterations": 2},
    "sim-cot": {"name": "sim-cot", "thoughts": 1},
    "colar": {"name": "colar", "thoughts": 3},
    "colar by likelihood": {"name": "colar", "thoughts": 3, "likelihood": True},
    "grpo": {"name": "grpo", "thoughts": 2, "group": 3},
}
LORA = {"r": 2, "alpha": 4, "dropout": 0, "targets": "all", "embeddings": "special"}
SETUPS = {
    "words": ("scratch", None, None),
    "graphs with LoRA": ("scratch", "tree", LORA),
    "GPT-2": ("pretrained", "gpt2", None),
    "GPT-2 with LoRA": ("pretrained", "gpt2", LORA),
    "Llama with LoRA": ("pretrained", "llama", LORA),
}


def state_of(method, setup="words", *more):
    profile, kind, lora = SETUPS[setup]
    own = {"curriculum": method, "model.dropout": 0, "model.lora": lora, "precision": "float32"}
    own |= {"batch_size": ROWS, "steps_per_epoch": 1, "weight_average": None}
    if profile == "pretrained":
        base = settings_in("files", kind, positions=160) | {"model.max_new_tokens": 4}
    else:
        base = SMALL | {"task": lyot_ray.Tree(nodes=12, max_depth=3) if kind else Ragged()}
    if method["name"] == "grpo":  # which needs a parent, but not for this
        config = resolve(profile, base, own, {"curriculum": METHODS["colar"]}, *more)
        config = config.model_copy(update={"curriculum": lyot_ray.Method.model_validate(method)})
    else:
        config = resolve(profile, base, own, *more)
    state = RunState.initial(config)
    torch.manual_seed(0)
    with torch.no_grad():  # an adapter starts at zero, where half of it has no gradient
        for each in state.model.double().parameters():
            each += 0.05 * torch.randn_like(each)
    return state


class Oracle:
    def __init__(self, state):
        self.model, self.method = state.model, state.model.method
        self.batch = first_batch(state.config, 0)

    def rows(self):
        for prompt, steps, answer in zip(
            self.batch.prompt, self.batch.steps, self.batch.answer, strict=True
        ):
            own = [each[each >= 0].tolist() for each in steps if each[0] >= 0]
            yield prompt[prompt >= 0].tolist(), own, answer[answer >= 0].tolist()

    def layers(self, *parts, causal_lm=None):
        """[layer, position, width] for a row of token lists, special tokens and [n, width]."""
        inputs = torch.cat([self.embedded(part) for part in parts])[None]
        body = (causal_lm or self.model.causal_lm).base_model
        return torch.cat(body(inputs_embeds=inputs, output_hidden_states=True).hidden_states)

    def embedded(self, part):
        tokens = [self.model.token(part)] if isinstance(part, str) else part
        return part if torch.is_tensor(part) else self.model.embed(torch.tensor(tokens).long())

    def surprises(self, states, tokens):
        return cross_entropy(
            self.model.logits(states), torch.tensor(tokens).long(), reduction="none"
        )

    def thoughts(self, prompt):
        project = self.model.own.projection if self.method.projects else torch.nn.Identity()
        start, count = (prompt, "<|start-latent|>"), self.method.thoughts
        thoughts = self.embedded([])
        if self.method.name != "pccot":
            for _ in range(count):
                thoughts = torch.cat([thoughts, project(self.layers(*start, thoughts)[-1, -1:])])
            return thoughts
        thoughts = self.embedded("<|latent|>").expand(count, -1)
        for _ in range(self.method.iterations):
            thoughts = project(self.layers(*start, thoughts)[-1, -count - 1 : -1])
        return thoughts

    def codi(self):
        students, teachers, distances, decoded = [], [], [], {}
        for prompt, steps, answer in self.rows():
            thoughts, text = self.thoughts(prompt), [*chain(*steps[:-1]), *answer]
            student = self.layers(prompt, "<|start-latent|>", thoughts, "<|end-latent|>", answer)
            teacher = self.layers(prompt, text)
            students += self.surprises(student[-1, -len(answer) - 1 : -1], answer)
            teachers += self.surprises(teacher[-1, -len(text) - 1 : -1], text)
            at = self.model.marker_length - len(answer) - 1
            for ours, goal in list(zip(student[:, at], teacher[:, at].detach(), strict=True))[
                self.method.name == "pccot" :
            ]:
                distances.append(smooth_l1_loss(ours, goal) / goal.std())
            if self.method.name == "sim-cot":
                states = self.model.own.projection(student[-1, len(prompt) :][:2])
                for place, step in enumerate([steps[:-1][:1], steps[1:-1]]):
                    if step:
                        decoded.setdefault(place, []).extend(self.decoded(states[place], step))
        parts = {"student": mean(students), "teacher": mean(teachers)}
        parts["distillation"] = self.method.distillation * mean(distances)
        return parts | ({"decoder": mean(map(mean, decoded.values()))} if decoded else {})

    def decoded(self, thought, steps):
        tokens, decoder = [*chain(*steps), self.model.token("<eos>")], self.model.own.decoder
        logits = decoder.lm_head(self.layers(thought[None], tokens[:-1], causal_lm=decoder)[-1])
        added = [
            self.model.token(f"<|{each}|>") for each in ("start-latent", "end-latent", "latent")
        ]
        logits = logits.index_fill(1, torch.tensor(added), -torch.inf)
        return cross_entropy(logits, torch.tensor(tokens), reduction="none")

    def opening(self, prompt, compression):
        words = self.model.spell(f"(Thinking speed: {compression})", 1)
        named = (
            [self.model.token("<|latent|>")] * compression if words is None else words[0].tolist()
        )
        return [*prompt, *named, self.model.token("[A]")]

    def gaussian(self, states):
        mean, log_deviation = self.model.own.head(states).chunk(2, dim=-1)
        return Normal(mean, log_deviation.exp())

    def colar(self):
        size, surprises, errors = int(self.batch.rng().integers(1, 6)), [], []
        for seed, (prompt, steps, answer) in zip(self.batch.seeds, self.rows(), strict=True):
            tokens, draws = [*chain(*steps)], Draws(np.array([seed]))
            groups = [tokens[start : start + size] for start in range(0, len(tokens), size)]
            inputs = torch.stack(
                [self.embedded(each).sum(dim=0) / len(each) ** 0.5 for each in groups]
            )
            chances = draws.take(UNIFORM, (len(groups),))[0]
            labels = [each[int(u * len(each))] for each, u in zip(groups, chances, strict=True)]
            states = self.layers(self.opening(prompt, size), inputs, answer)[-1]
            states = states[-len(groups) - len(answer) - 1 : -1]
            surprises += self.surprises(states, labels + answer)
            gaussian, goal = (
                self.gaussian(states[: len(groups)]),
                inputs.detach() / self.model.own.scale,
            )
            sample = gaussian.mean + gaussian.stddev * torch.tensor(
                draws.take(NORMAL, goal.shape)[0]
            )
            error = -gaussian.log_prob(goal) if self.method.likelihood else (sample - goal) ** 2
            errors += error.mean(dim=1)
        return {"tokens": mean(surprises), "thoughts": mean(errors)}

    def grpo(self):
        """On its own samples, the ratio is 1, and its gradient that of the log-probability."""
        with torch.no_grad():
            written = self.model.think(self.model.start(self.batch).fork(3)).generate(
                temperature=1.0
            )
        reward = is_even(self.batch, written).double().view(ROWS, 3)
        advantages = (reward - reward.mean(1, keepdim=True)) / (reward.std(1, keepdim=True) + 1e-8)
        assert advantages.any()
        prompts, of_thoughts, of_tokens = [row[0] for row in self.rows()], [], []
        for row, advantage in enumerate(advantages.flatten()):
            thoughts, tokens = written.thoughts[row, written.thought_mask[row]], written.tokens[row]
            tokens = tokens[tokens >= 0].tolist()
            opening = self.opening(prompts[row // 3], 2)
            states = self.layers(opening, thoughts, tokens)[-1, len(opening) - 1 : -1]
            density = self.gaussian(states[: len(thoughts)]).log_prob(
                thoughts / self.model.own.scale
            )
            chosen = -self.surprises(states[len(thoughts) :], tokens)[
                written.is_chosen[row, : len(tokens)]
            ]
            for found, log_probs in ((of_thoughts, density.mean(dim=1)), (of_tokens, chosen)):
                found.append(-advantage * (log_probs - log_probs.detach()).exp().mean())
        return {"thoughts": mean(of_thoughts), "tokens": mean(of_tokens)}


def mean(values):
    return torch.stack(list(values)).mean()


def is_even(batch, written):
    """A reward that random weights get about half of the time."""
    return written.tokens.clamp(min=0).sum(dim=1) % 2 == 0


def step_of(state, workers=1, tokens_at_once=None):
    """The losses and gradients of a step, as a mean over the workers."""
    state.optimizer.clear_gradients()
    state.optimizer.apply, total = lambda: None, {}
    step = Stepper(state.objective(), state)
    step.tokens_at_once = tokens_at_once
    for rank in range(workers):
        batch, share = Ranks(rank, workers).share(first_batch(state.config, 0))
        assert len(batch.parts(tokens_at_once)) > 1 or not tokens_at_once
        for name, loss in step(batch, share=share / workers).items():
            total[name] = total.get(name, 0) + loss.double()
    trained = [each for each in state.optimizer.parameters if each.requires_grad]
    return total, [torch.zeros_like(each) if each.grad is None else each.grad for each in trained]


@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("method", METHODS)
def test_its_loss_and_gradients_whole_in_parts_and_on_two_workers(method, setup, monkeypatch):
    monkeypatch.setattr(Batch, "is_right", is_even)
    state = state_of(METHODS[method], setup)
    name = state.model.method.name
    parts = getattr(Oracle(state), name if name in ("colar", "grpo") else "codi")()
    parts["loss"] = sum(parts.values())
    trained = [each for each in state.optimizer.parameters if each.requires_grad]
    expected = parts, list(torch.autograd.grad(parts["loss"], trained, materialize_grads=True))
    assert all(each.any() for each in expected[1][-2:])
    for how in ({}, {"tokens_at_once": 25}, {"workers": 2}):
        losses, gradients = step_of(state, **how)
        losses.pop("reward", None)
        torch.testing.assert_close((losses, gradients), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("projects", [False, True])
def test_as_many_iterations_as_thoughts_give_sequential_thoughts(projects):
    def thoughts(method):
        state = state_of(
            method | {"thoughts": 4, "projects": projects}, "GPT-2", {"model.spelling": "codi"}
        )
        return state.model.think(first_batch(state.config, 0)).thoughts

    in_order = thoughts({"name": "codi"})
    torch.testing.assert_close(thoughts({"name": "pccot", "iterations": 4}), in_order)
    fewer = thoughts({"name": "pccot", "iterations": 3})
    torch.testing.assert_close(fewer[:, :3], in_order[:, :3])
    assert not torch.allclose(fewer[:, 3], in_order[:, 3])


def test_codi_projects_a_users_thought_too():
    state = state_of(METHODS["codi"], "words", {"thought": "mixture"})
    rollout, model = state.model.think(first_batch(state.config, 0)), state.model
    expected = model.own.projection(model.thought(rollout.thought_states[:, 0]))
    torch.testing.assert_close(rollout.thoughts[:, 0], expected)


def test_codis_control_keeps_its_loss_and_has_no_thoughts():
    state = state_of(METHODS["codi"] | {"thoughts": 0, "projects": False})
    expected = Oracle(state).codi()
    torch.testing.assert_close(step_of(state)[0], expected | {"loss": sum(expected.values())})


WORDS = SMALL | {"task": Ragged(), "max_epochs": 1, "logging.checkpoint_every": 1}


def test_colar_draws_its_own_number_of_thoughts_and_grpo_goes_on_from_it_exactly():
    parent = lyot_ray.train(
        WORDS | {"curriculum": "colar", "curriculum.thoughts": 8, "steps_per_epoch": 80}
    )
    model, stored = lyot_ray.load_model(parent.checkpoint), lyot_ray.load("predictions")
    counts = (~model.thoughts(stored.prompt)[..., 0].isnan()).sum(dim=1)
    assert 1 <= counts.min() < counts.max()
    assert [model.answer(each) for each in stored.prompt[:8]] == stored.prediction[:8].tolist()

    child = WORDS | {
        "curriculum": METHODS["grpo"],
        "init.checkpoint": parent.checkpoint,
        "max_epochs": 2,
    }
    lyot_ray.train(child | {"max_epochs": 1}, sweep="resumed")
    resumed, whole = lyot_ray.train(child, sweep="resumed"), lyot_ray.train(child)
    assert_same_tensors(resumed.checkpoint, whole.checkpoint)


def test_grpo_needs_a_colar_run_to_start_from(barely_trained):
    with pytest.raises(InputError, match="name that run as init"):
        resolve("scratch", {"curriculum": "grpo", "task": "digit-sum"})
    with pytest.raises(InputError, match=r"trained its module head, and .* has none"):
        lyot_ray.train(
            TINY | {"curriculum": METHODS["grpo"], "init.checkpoint": barely_trained.checkpoint}
        )


def test_sim_cots_decoder_says_what_each_thought_holds(lyot):
    task = {"task": "digit-sum", "task.length": 4, "steps_per_epoch": 30}
    row = lyot_ray.train(
        SMALL | task | {"curriculum": {"name": "sim-cot", "thoughts": 2}, "max_epochs": 1}
    )
    model = lyot_ray.load_model(row.checkpoint)
    prompt = model.tasks(1).prompt[0]
    said, answer = model.explain(prompt), model.answer(prompt)
    table = lyot("probe", row.run_id, "--graphs", 10, "--format", "json").json()["decoded"]
    assert [each["thought"] for each in table[:3]] == [1, 2, 1]
    assert len(said) == 2
    assert said[0] in "0123456789"
    for weight in model.own.decoder.parameters():
        weight.detach().zero_()
    assert model.answer(prompt) == answer
