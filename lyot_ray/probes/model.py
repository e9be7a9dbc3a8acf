"""A trained model as a notebook sees it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import torch
from matplotlib.figure import Figure
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from lyot_ray import hub
from lyot_ray.checkpoints.export import export_model, transformers_tokenizer
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.errors import InputError, warn
from lyot_ray.probes import answers
from lyot_ray.probes.generalisation import Evaluation, Request
from lyot_ray.probes.held_out import HeldOut
from lyot_ray.probes.inference import asked_with
from lyot_ray.probes.lenses import lens_of, lens_probabilities
from lyot_ray.probes.patching import obstacle
from lyot_ray.probes.probe import Probe
from lyot_ray.probes.sampling import Sampling
from lyot_ray.tasks.examples import Examples, Ints
from lyot_ray.tasks.fields import Fields
from lyot_ray.tasks.reading import read_prompts
from lyot_ray.tasks.task import Task

File = str | os.PathLike[str]
Prompts = str | Iterable[str]
Patch = Mapping[int, Any] | None
MOST_TASKS = 100_000


class Model:
    """A prompt is a line such as `3 1 4 1`, or for a graph `<eos> 0 1 | 2 3 [Q] 1 3 [R] 0`.

    It gets `thoughts` thoughts, or else as many as it has `<L>`s, or else its budget's.
    A list of prompts runs as one batch, and gives a result for each.

    `patch={k: vector}` feeds that vector back as thought k, counted from 1, and the later thoughts
    follow from it. For a list, the vector may have a row for each prompt.
    """

    def __init__(self, trained: TrainedModel) -> None:
        self._trained = trained

    def __repr__(self) -> str:
        trained, shape = self._trained, self._trained.shape
        return f"<Model {trained.name}: {shape.n_layer} layers of width {shape.n_embd}>"

    @property
    def gpt2(self) -> PreTrainedModel:
        """transformers' own model. A change to any layer, or a hook, shows in every answer."""
        causal_lm: PreTrainedModel = self._trained.backbone.causal_lm
        return causal_lm

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerFast | None:
        """A copy of a pretrained model's tokenizer, with the added tokens. Others have none."""
        vocabulary, description = self._trained.vocabulary, self._trained.shape.description
        return transformers_tokenizer(vocabulary, description) if description else None

    @property
    def thought_module(self) -> torch.nn.Module:
        """What its `Thought` built, with the trained weights."""
        return self._trained.model.thought

    @property
    def own(self) -> torch.nn.Module:
        """What its method's `modules` built, by name, with the trained weights."""
        return self._trained.model.own

    @property
    def settings(self) -> dict[str, Any]:
        """The config that trained it, as far as its file says."""
        return self._trained.settings

    def tasks(self, n: int = 1000) -> pandas.DataFrame:
        """The run's first `n` test tasks, with `prompt`, `answer` and `depth`, among others."""
        if type(n) not in (int, np.int64) or not 1 <= n <= MOST_TASKS:
            raise InputError(f"the number of tasks must be from 1 to {MOST_TASKS:,}, not {n!r}")
        tasks = HeldOut.of_settings(self._trained, {}, at_least=n).given.tasks[:n]
        return pandas.DataFrame({**tasks.table(), "depth": tasks.depth})

    def answer(
        self, prompt: Prompts, thoughts: int | None = None, *, patch: Patch = None
    ) -> str | list[str]:
        """What it writes, greedily, as text."""
        found = answers.ask(self._trained, *self._read(prompt, thoughts, patch))
        words = list(map(self._trained.vocabulary.text, found.answer.tolist()))
        return words[0] if isinstance(prompt, str) else words

    def generate(
        self,
        prompts: Prompts,
        samples: int = 1,
        temperature: float = 0.0,
        *,
        thoughts: int | None = None,
        patch: Patch = None,
    ) -> pandas.DataFrame:
        """All that it writes: a row for each sample of each prompt, counted from 0.

        A sample is the same on every call, whatever the other prompts and the number of samples.
        """
        sampling, vocabulary = Sampling(samples, temperature), self._trained.vocabulary
        listed = _listed(prompts)
        found = answers.ask(self._trained, *self._read(listed, thoughts, patch), sampling=sampling)
        return pandas.DataFrame(
            {
                "prompt": [prompt for prompt in listed for _ in range(samples)],
                "sample": list(range(samples)) * len(listed),
                "text": map(vocabulary.transcript, found.written.tolist()),
                "answer": map(vocabulary.text, found.answer.tolist()),
                "thoughts": found.thoughts,
                "tokens": found.tokens,
            }
        )

    def thoughts(
        self, prompt: Prompts, thoughts: int | None = None, *, patch: Patch = None
    ) -> Tensor:
        """[thought, width]: what it feeds back, which by default is its hidden states.

        For a list it is [prompt, thought, width], with NaN where a prompt has fewer than the most.
        """
        _, fed = answers.states_and_thoughts(self._trained, *self._read(prompt, thoughts, patch))
        return fed[0] if isinstance(prompt, str) else fed

    def probabilities(
        self, prompt: Prompts, thoughts: int | None = None, *, patch: Patch = None
    ) -> pandas.DataFrame:
        """The logit lens: a row for each thought and for the answer, and a column for each word.

        For a list, the rows' first index is the prompt's place in it.
        """
        tasks, counts, checked = self._read(prompt, thoughts, patch)
        found = enumerate(lens_probabilities(self._trained, tasks, counts, checked))
        frames = [lens_of(self._trained, tasks[i : i + 1], each).frame() for i, each in found]
        if isinstance(prompt, str):
            return frames[0]
        differ = any(not frame.columns.equals(frames[0].columns) for frame in frames)
        return pandas.concat(frames, keys=range(len(frames)), names=["prompt", None], sort=differ)

    def explain(self, prompt: Prompts, thoughts: int | None = None) -> list[Any]:
        """What each thought says, by its method's own decoder."""
        tasks, counts, _ = self._read(prompt, thoughts, None)
        if (said := answers.explanations(self._trained, tasks, counts)) is None:
            raise InputError(f"the method {self._trained.method.name} has no decoder of thoughts")
        return said[0] if isinstance(prompt, str) else said

    def lens(self, prompt: str, thoughts: int | None = None, *, patch: Patch = None) -> Figure:
        """The logit lens, drawn on the prompt's graph or as a grid of words."""
        if not isinstance(prompt, str):
            raise InputError("lens draws one prompt at a time")
        task, counts, checked = self._read(prompt, thoughts, patch)
        (found,) = lens_probabilities(self._trained, task, counts, checked)
        return lens_of(self._trained, self._with_its_steps(task), found).figure()

    def predict(
        self, file: File, thoughts: int | None = None, *, fields: Mapping[str, str] | None = None
    ) -> pandas.DataFrame:
        """A row for each task in the file, as `lyot predict` gives."""
        given = self._trained.read_file(os.fspath(file), Fields.of(fields))
        counts = answers.chosen_thoughts(self._trained, given, thoughts)
        return pandas.DataFrame(answers.predictions(self._trained, given, counts))

    def evaluate(
        self,
        tasks: Task | File | None = None,
        *,
        thoughts: int | Sequence[int] | None = None,
        halt: bool | float = False,
        settings: Mapping[str, Any] | None = None,
        fields: Mapping[str, str] | None = None,
        samples: int = 1,
        temperature: float = 0.0,
    ) -> pandas.DataFrame:
        """Accuracy on a family or a task file: a row for all tasks, then one for each depth.

        With neither, it is on the run's own test graphs. Unlike `lyot eval`, it stores nothing.
        """
        rows = []
        request = Request.of(
            tasks, settings, thoughts, halt, fields, Sampling(samples, temperature)
        )
        for each in Evaluation.all_of(asked_with(self._trained, request.inference), request):
            for warning in each.warnings():
                warn(warning)
            rows += [
                row | {"depth": "all" if row["depth"] is None else row["depth"]}
                for row in each.rows()
            ]
        return pandas.DataFrame(rows).set_index("depth")

    def probe(self, tasks: File | None = None, graphs: int = 1000) -> dict[str, pandas.DataFrame]:
        """The tables of `lyot probe`: `stages`, `lens`, `ablations`, `patching` and `harder`."""
        file = None if tasks is None else hub.local_path(os.fspath(tasks))
        probe = Probe.of(self._trained, file, graphs, warn)
        views = probe.views(graphs, lambda _: None)
        if why := obstacle(self._trained, probe.tasks):
            warn(f"there is no patching table, as {why}")
        return {name: pandas.DataFrame(records) for name, records in views.items()}

    def export(self, out: File) -> None:
        """Writes a transformers folder, or the card's file if `out` ends in `.pt`."""
        export_model(self._trained, Path(out))

    def _read(
        self, prompt: Prompts, thoughts: int | None, patch: Patch
    ) -> tuple[Examples, Ints, answers.Patch]:
        given = read_prompts(_listed(prompt), self._trained.vocabulary, self._trained.max_lengths)
        counts = answers.chosen_thoughts(self._trained, given, thoughts)
        return given.tasks, counts, answers.checked_patch(self._trained, patch, counts)

    def _with_its_steps(self, task: Examples) -> Examples:
        """A prompt doesn't say what its steps are, but it may be one of the run's test tasks."""
        with suppress(InputError):
            known = HeldOut.of_settings(self._trained, {}).given.tasks
            for row in np.flatnonzero(known.fingerprints() == task.fingerprints()):
                if known[row : row + 1].table()["prompt"] == task.table()["prompt"]:
                    return known[row : row + 1]
        return task


def _listed(prompt: Prompts) -> list[str]:
    is_several = isinstance(prompt, Iterable) and not isinstance(prompt, str)
    prompts = list(prompt) if is_several else [prompt]
    if not prompts or not all(isinstance(each, str) for each in prompts):
        raise InputError("a prompt is a line of text, and a batch is a list of one or more")
    return list(map(str, prompts))
