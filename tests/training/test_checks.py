"""A user's class does what it says, or is refused before it trains."""

import random
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, assert_same_tensors, losses
from torch import nn
from torch.nn import functional

import lyot_ray
from lyot_ray import Curriculum, InputError, Loss, Star, Thought

QUICK = {**TINY, "warmup": None, "max_epochs": 3}


def train(settings=None, **options):
    return lyot_ray.train({**QUICK, **(settings or {})}, **options)


def curve(row):
    return losses(Path("results", row.sweep), row.run_id)


def is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        train(settings)
    return not Path("results").exists()


def ce(log_probs, label):
    return -log_probs.gather(-1, label[..., None])[..., 0]


def loss_of(compute, **private):
    class Mine(Loss):
        name = "mine"
        _held: dict = private

        def __call__(self, log_probs, label, valid):
            return compute(self._held, log_probs, label)

    return {"loss": Mine()}


def thought_of(compute, build=lambda width: {}):
    class Module(nn.Module):
        def forward(self, hidden):
            return compute(self, hidden)

    class Mine(Thought):
        name = "mine"

        def build(self, gpt2):
            module = Module()
            for name, value in build(gpt2.config.hidden_size).items():
                setattr(module, name, value)
            return module

    return {"thought": Mine()}


@pytest.mark.parametrize(
    ("compute", "shape"),
    [
        (lambda _, p, label: functional.nll_loss(p.transpose(1, 2), label), "a scalar"),
        (lambda _, p, label: ce(p, label).mean(dim=0), r"\[1\]"),
        (lambda _, p, label: ce(p, label).mean(dim=1, keepdim=True), r"\[4, 1\]"),
    ],
)
def test_a_loss_of_another_shape_is_refused(compute, shape):
    assert is_refused(loss_of(compute), rf"Mine must return .*\[row, stage\].*not {shape}")


def counted(held):
    held["calls"] += 1
    return held["calls"]


CALLS = {"calls": 0}


@pytest.mark.parametrize(
    "settings",
    [
        lambda: loss_of(lambda held, *rows: ce(*rows) / counted(held), calls=0),
        lambda: loss_of(lambda held, *rows: ce(*rows) * (counted(held) < 500), calls=0),
        lambda: loss_of(lambda _, *rows: ce(*rows) / counted(CALLS)),
        lambda: loss_of(lambda _, *rows: ce(*rows) * np.random.default_rng().random()),
        lambda: thought_of(lambda m, hidden: hidden / counted(vars(m)), lambda _: {"calls": 0}),
    ],
    ids=["anneals", "switches late", "counts in a global", "draws unseeded", "thought counts"],
)
def test_a_class_that_a_resume_would_change_is_refused(settings):
    assert is_refused(settings(), "resumed run would differ.*`step`.*with Mine")


def test_a_loss_may_keep_a_cache():
    cached = loss_of(lambda held, *rows: ce(*rows) * held.setdefault("one", torch.ones(())))
    assert curve(train(cached)) == curve(train())


def test_a_loss_gets_the_step_and_any_generator_across_a_resume():
    class Annealed(Loss):
        name = "annealed"

        def __call__(self, log_probs, label, valid, step):
            noise = random.random() + np.random.rand() + torch.rand(())  # noqa: NPY002
            return 0 * ce(log_probs, label) + step + noise / 1000

    train({"loss": Annealed(), "max_epochs": 1})
    resumed, whole = (train({"loss": Annealed()}, sweep=name) for name in ("python", "whole"))
    assert curve(resumed) == curve(whole) == pytest.approx([1, 4, 7], abs=0.01)


@pytest.mark.parametrize(
    "settings",
    [
        lambda: loss_of(lambda held, *rows: ce(*rows) * held["w"], w=nn.Parameter(torch.ones(()))),
        lambda: loss_of(
            lambda held, *rows: ce(*rows) * held["w"], w=torch.ones(1).requires_grad_()
        ),
        lambda: thought_of(lambda m, x: m.layers[0](x), lambda n: {"layers": [nn.Linear(n, n)]}),
    ],
    ids=["parameter", "tensor", "plain list"],
)
def test_weights_that_would_never_train_are_refused(settings):
    assert is_refused(settings(), "never be trained.*nn.ModuleList.*with Mine")


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_a_thought_may_work_in_place(architecture):
    def results(compute):
        row = train(thought_of(compute) | {"model.architecture": architecture})
        model = lyot_ray.load_model(row)
        return curve(row), model.thoughts(model.tasks(3).prompt).tolist()

    assert results(lambda _, x: x.mul_(0.5).relu_()) == results(lambda _, x: (x * 0.5).relu())


def test_a_curriculum_may_work_in_place():
    class InPlace(Curriculum):
        name = "in-place"

        def valid_nodes(self, tasks, hops):
            nodes = tasks.on_path
            nodes &= tasks.distance == hops
            return nodes

    assert curve(train({"curriculum": InPlace()})) == curve(train({"curriculum": "path"}))


def test_a_family_that_ignores_its_rng_is_refused():
    class Careless(Star):
        name = "careless"

        def components(self, count, rng):
            edges = super().components(count, rng)
            edges[0, -1, 0] = np.random.randint(3)  # noqa: NPY002
            return edges

    assert is_refused({"task": Careless(length=2)}, "Careless gave other graphs for the same")


def stored_answers_repeat(row):
    model, stored = lyot_ray.load_model(row), lyot_ray.load("predictions")
    for part in (stored, stored[::-7]):
        Path("asked.txt").write_text("\n".join(part.prompt))
        found = model.predict("asked.txt").probability.tolist()
        assert found == pytest.approx(part.probability.tolist(), rel=1e-4)
    return lyot_ray.evaluate(row).acc[0] == row.test_acc


def test_a_thought_that_draws_when_it_is_scored_gives_the_stored_answers():
    mixed = {"task": lyot_ray.Dag(nodes=12, max_edges=14, min_depth=1, max_depth=2)}
    assert stored_answers_repeat(train(mixed | thought_of(lambda _, x: functional.dropout(x, 0.5))))


def curriculum_of(change):
    class Rewriting(Curriculum):
        name = "rewriting"

        def valid_nodes(self, tasks, hops):
            return tasks.distance == hops

        def encode(self, tasks, stage, layout, rng):
            return change(super().encode(tasks, stage, layout, rng), rng)

    return {"curriculum": Rewriting()}


def test_a_curriculums_own_prompt_is_the_one_that_is_always_asked():
    backwards = curriculum_of(lambda batch, _: replace(batch, context=batch.context[:, ::-1]))
    assert stored_answers_repeat(train(backwards))
    for prompt, shown in lyot_ray.load("predictions")[["prompt", "shown"]].to_numpy():
        *context, root = prompt.split()
        assert shown.split() == [*reversed(context), root]


@pytest.mark.parametrize(
    "change",
    [
        lambda batch, rng: replace(batch, context=rng.permuted(batch.context, axis=1)),
        lambda batch, _: replace(batch, is_thought=batch.is_thought & False),
    ],
    ids=["at random", "the thoughts"],
)
def test_a_way_of_asking_that_cant_be_repeated_is_refused(change):
    assert is_refused(curriculum_of(change), "Rewriting asks for the answer in a way")


@contextmanager
def unusual_torch():
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.float32)
        stack.callback(torch.use_deterministic_algorithms, False)
        torch.set_default_dtype(torch.float64)
        torch.use_deterministic_algorithms(True)
        stack.enter_context(torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH))
        for mode in (torch.inference_mode(), torch.autocast("cpu"), torch.device("meta")):
            stack.enter_context(mode)
        yield


def test_the_callers_torch_settings_neither_change_a_run_nor_are_changed():
    def settings():
        return [
            *(torch.get_default_dtype(), torch.get_default_device(), torch.is_grad_enabled()),
            *(torch.is_autocast_enabled("cpu"), torch.are_deterministic_algorithms_enabled()),
            *(torch.backends.cuda.flash_sdp_enabled(), torch.get_rng_state().tolist()),
        ]

    usual = train(sweep="usual")
    with unusual_torch():
        before, row = settings(), train()
        assert settings() == before
    assert (row.guard, curve(row)) == (usual.guard, curve(usual))
    assert_same_tensors(row.checkpoint, usual.checkpoint)


def test_a_model_obeys_hooks():
    def accuracy(change):
        model = lyot_ray.load_model("3f56f86357ef", results=ROOT / "results")
        change(model)
        tasks = model.tasks(100)
        return (tasks.answer == model.answer(tasks.prompt)).mean(), model.evaluate().acc["all"]

    def layer(model):
        return model.gpt2.transformer.h[1].attn.c_proj

    def zero(module, inputs, output):
        return 0 * output

    hooked = accuracy(lambda model: layer(model).register_forward_hook(zero))
    zeroed = accuracy(lambda model: [nn.init.zeros_(each) for each in layer(model).parameters()])
    assert max(hooked) < 0.3 < 0.95 < min(accuracy(layer))
    assert hooked == zeroed
    assert max(accuracy(lambda model: model.thought_module.register_forward_hook(zero))) < 0.7
