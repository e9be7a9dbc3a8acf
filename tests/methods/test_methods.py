"""Each method against a float64 oracle, which has no batch, padding or cache."""

import re
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, code_blocks, loss_at
from torch.nn import functional
from word_tasks import SMALL, Ragged

import lyot_ray
from lyot_ray.config.resolve import resolve
from lyot_ray.evaluation.predicting import predict
from lyot_ray.sweep.planning.space import load_classes
from lyot_ray.training.data import RunData
from lyot_ray.training.state import RunState

TASKS = {
    "ragged": Ragged(),
    "multiplication": lyot_ray.Multiplication(),
    "trees": lyot_ray.Tree(nodes=12, min_depth=2, max_depth=3),
}
THINK = None


class Oracle:
    def __init__(self, settings):
        plain = {"batch_size": 5, "steps_per_epoch": 1, "uniform_prob": 0, "loss": "uniform"}
        self.config = config = resolve("scratch", SMALL, plain, settings)
        self.state, self.symbol = RunState.initial(config), config.vocabulary.__getitem__
        self.model, self.thought = self.state.model.double().causal_lm, self.state.model.thought
        (self.tasks,) = RunData(config).epoch_tasks(1)

    def examples(self):
        tokens, padding = self.tasks.prompts()
        path = self.tasks.chain(self.tasks.hops.max(), np.random.default_rng(0))  # a tree has one
        for row, answer in enumerate(self.tasks.answers):
            steps = [path.words[row, path.step[row] == k] for k in range(self.tasks.depth[row])]
            yield (
                list(tokens[row, padding[row] :]),
                list(map(list, steps)),
                list(answer[answer >= 0]),
            )

    def run(self, row):
        """[layer, position, width], with the whole row computed anew for each thought."""

        def states():
            inputs = torch.stack(embedded)[None]
            found = self.model.base_model(inputs_embeds=inputs, output_hidden_states=True)
            return torch.cat([*found.hidden_states[1:-1], found.last_hidden_state])

        embedded, embed = [], self.model.get_input_embeddings()
        for token in row:
            is_thought = token is THINK
            embedded.append(
                self.thought(states()[-1:, -1])[0] if is_thought else embed(torch.tensor(token))
            )
        return states()

    def log_probs(self, row):
        return self.model.get_output_embeddings()(self.run(row)[-1]).log_softmax(dim=-1)

    def text_losses(self, start, text):
        return -self.log_probs(start + text[:-1])[range(-len(text), 0), text]

    def markers(self, thoughts):
        marks = self.symbol("<|start-latent|>"), self.symbol("<|end-latent|>")
        return [] if thoughts is None else [marks[0], *[THINK] * thoughts, marks[1]]

    def written(self, thoughts, steps):
        return [
            self.text_losses(
                prompt + self.markers(thoughts),
                [*chain(*own[steps]), self.symbol("[A]"), *answer],
            )
            for prompt, own, answer in self.examples()
        ]

    def assert_equal(self, expected, stage):
        found = loss_at(self.state, stage)
        parameters = self.state.optimizer.parameters
        ours, theirs = (
            torch.autograd.grad(loss, parameters, materialize_grads=True)
            for loss in (found, expected)
        )
        torch.testing.assert_close([found, *ours], [expected, *theirs], rtol=1e-6, atol=1e-6)


every_task = pytest.mark.parametrize(
    "task",
    [
        pytest.param(t, id=k, marks=[pytest.mark.slow] * (k == "multiplication"))
        for k, t in TASKS.items()
    ],
)


@every_task
@pytest.mark.parametrize("curriculum", ["ring", "pause"])
def test_a_label_on_each_word_of_a_step(task, curriculum):
    oracle = Oracle({"task": task, "curriculum": curriculum})
    thought = THINK if curriculum == "ring" else oracle.symbol("<|latent|>")
    last = oracle.config.layout.last_stage
    second, answers = [], []
    for row, (prompt, _, answer) in enumerate(oracle.examples()):
        right = np.flatnonzero(oracle.tasks.frontier(2)[row])
        second.append(-oracle.log_probs([*prompt, thought])[-1, right].mean())
        start = [*prompt, *[thought] * last, oracle.symbol("[A]")]
        answers.append(oracle.text_losses(start, answer).mean())
    oracle.assert_equal(torch.stack(second).mean(), stage=1)
    oracle.assert_equal(torch.stack(answers).mean(), stage=last)


@every_task
def test_text(task):
    oracle = Oracle({"task": task, "curriculum": "text"})
    oracle.assert_equal(
        torch.stack([r.mean() for r in oracle.written(None, slice(None))]).mean(), 0
    )


@every_task
@pytest.mark.parametrize(
    ("settings", "stage", "thoughts", "steps"),
    [
        ({"curriculum": "replace"}, 0, 0, slice(None)),
        ({"curriculum": "replace", "c_thought": 2}, 1, 2, slice(1, None)),
        ({"curriculum": "replace", "c_thought": 3, "max_latent_stage": 1}, 2, 3, slice(0)),
        ({"curriculum": "replace", "model.architecture": "llama"}, 2, 2, slice(2, None)),
        ({"curriculum": "remove"}, 1, None, slice(1, None)),
    ],
    ids=["stage 0", "stage 1", "past the cap", "llama", "remove"],
)
def test_replace_and_remove(task, settings, stage, thoughts, steps):
    oracle = Oracle({"task": task, **settings})
    oracle.assert_equal(torch.cat(oracle.written(thoughts, steps)).mean(), stage)


@every_task
@pytest.mark.parametrize(
    "model", [{"n_layer": 3}, {"options": {"n_inner": 24}}], ids=["tuned", "plain"]
)
def test_codi(task, model):
    oracle, states = Oracle({"task": task, "curriculum": "codi-rows", "model": model}), []
    assert [type(each).__name__ for each in oracle.thought] == [
        "Linear",
        "GELU",
        "Linear",
        "LayerNorm",
    ]
    for prompt, steps, _ in oracle.examples():
        rows = (
            prompt + middle + [oracle.symbol("[A]")]
            for middle in (oracle.markers(6), [*chain(*steps[:-1])])
        )
        states.append(torch.stack([oracle.run(row)[:, -1] for row in rows]))
    student, teacher = torch.stack(states, dim=2)
    distances = [
        functional.smooth_l1_loss(s, t) / t.std()
        for s, t in zip(student, teacher.detach(), strict=True)
    ]
    texts = (torch.cat(oracle.written(*row)).mean() for row in [(6, slice(0)), (None, slice(-1))])
    oracle.assert_equal(sum(texts) + torch.stack(distances).mean(), stage=0)


def test_rows_of_one_batch_may_be_at_different_stages():
    config = resolve("scratch", {"task": "digit-sum", "curriculum": "replace", "c_thought": 2})
    batch = next(RunData(config).blocks(1, 3))
    stages, weights = batch.is_thought.sum(axis=1) // 2, batch.weights
    assert np.bincount(stages) / len(stages) == pytest.approx([1 / 8] * 3 + [5 / 8], abs=0.03)
    assert ((weights > 0).sum(axis=1) == 8 - stages + 3).all()
    assert weights.reshape(100, -1).sum(axis=1) == pytest.approx(32)


def test_rows_that_cant_show_their_stage_arent_mixed_by_default():
    given = [{"curriculum": "remove"}, {"curriculum": "remove", "uniform_prob": 0.2}, {}]
    assert [resolve("scratch", each).uniform_prob for each in given] == [0, 0.2, 0.5]


@every_task
@pytest.mark.parametrize("curriculum", ["ring", "text", "replace", "remove", "codi-rows"])
@pytest.mark.parametrize("architecture", ["gpt2", pytest.param("llama", marks=pytest.mark.slow)])
def test_decoding_with_a_cache_writes_what_decoding_without_one_does(
    task, curriculum, architecture
):
    oracle = Oracle({"task": task, "curriculum": curriculum, "model.architecture": architecture})
    method, layout, symbol = oracle.config.curriculum, oracle.config.layout, oracle.symbol
    with torch.no_grad():  # so that rows write their marks and ends at many places
        oracle.model.get_input_embeddings().weight[[symbol("[A]"), symbol("<eos>")]] *= 2
    counts = (np.arange(5) % 3) * (curriculum not in ("text", "remove"))
    question = method.prompt_batch(oracle.tasks, counts, layout)
    found = predict(oracle.state.model, question)
    for (prompt, *_), count, written in zip(oracle.examples(), counts, found.answer, strict=True):
        cues = {"ring": [*[THINK] * count, symbol("[A]")], "text": [], "remove": []}
        row, answer = prompt + cues.get(curriculum, oracle.markers(count)), []
        for room in range(question.max_new_tokens.steps or 0, -1, -1):
            if row[-1] != symbol("[A]"):
                row.append(int(oracle.log_probs(row)[-1].argmax()) if room else symbol("[A]"))
        while len(answer) < question.max_new_tokens.answer and symbol("<eos>") not in answer:
            answer.append(int(oracle.log_probs(row + answer)[-1].argmax()))
        assert written[written >= 0].tolist() == answer


def test_an_answer_is_right_only_if_it_is_whole():
    tasks = lyot_ray.Multiplication().sample()[:5]
    written = tasks.answers.copy()
    written[1, 3] = (written[1, 3] + 1) % 10
    written[2, 3:] = written[2, 4], -1
    written[3, 4] = 0
    written[4, 0] = tasks.vocabulary["[A]"]
    assert tasks.is_right(written).tolist() == [True, False, False, False, False]
    assert tasks.is_stray(written).tolist() == [False, False, False, True, True]


def test_codi_is_short_uses_only_exported_names_and_is_the_manuals_example():
    source = (ROOT / "lyot_ray/methods/codi_rows.py").read_text()
    assert len(source.splitlines()) < 60
    assert re.findall(r"(?:from|import) (lyot_ray\S*)", source) == ["lyot_ray"]
    assert source in code_blocks("docs/write-a-method.md", "python")


def test_a_copy_of_codi_trains_as_codi_does_and_ignores_staging():
    source = (ROOT / "lyot_ray/methods/codi_rows.py").read_text().replace('"codi', '"my-codi')
    Path("mine.py").write_text(f"{source}\nimport lyot_ray\nspace = lyot_ray.SearchSpace()\n")
    load_classes("mine.py")
    arms = {"codi-rows": "clock", "my-codi-rows": "revisit"}
    for arm, staging in arms.items():
        lyot_ray.train(
            {**SMALL, "task": "digit-sum", "curriculum": arm, "staging": staging}, arm=arm
        )
    losses = lyot_ray.load("metrics").query("metric == 'train/loss'").groupby("run_id").value
    first, second = losses.apply(list)
    assert first == second
