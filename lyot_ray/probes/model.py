"""A trained model as a notebook sees it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import torch
from matplotlib.figure import Figure
from torch import Tensor
from transformers import PreTrainedModel

from lyot_ray.checkpoints.export import export_model
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.curricula.batch import spell_prompts
from lyot_ray.errors import InputError, warn
from lyot_ray.probes import answers, picture
from lyot_ray.probes.generalisation import Evaluation, Request
from lyot_ray.probes.graphs import Graphs
from lyot_ray.probes.patching import obstacle
from lyot_ray.probes.probe import Probe
from lyot_ray.tasks.families import Family
from lyot_ray.tasks.files import read_prompts, read_tasks
from lyot_ray.tasks.graphs import Floats, Ints, Tasks

File = str | os.PathLike[str]
Prompts = str | Iterable[str]
Patch = Mapping[int, Any] | None
MOST_TASKS = 100_000


class Model:
    """A prompt is a line such as `<eos> 0 1 | 2 3 [Q] 1 3 [R] 0`.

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
        self._trained.backbone.takes_tuned_loop = False  # which does without the layers' forward
        causal_lm: PreTrainedModel = self._trained.backbone.causal_lm
        return causal_lm

    @property
    def thought_module(self) -> torch.nn.Module:
        """What its `Thought` built, with the trained weights."""
        return self._trained.feedback.module

    @property
    def settings(self) -> dict[str, Any]:
        """The config that trained it, as far as its file says."""
        return self._trained.settings

    def tasks(self, n: int = 1000) -> pandas.DataFrame:
        """Its run's first `n` test tasks, with `prompt`, `answer`, `distractor` and `depth`."""
        if type(n) not in (int, np.int64) or not 1 <= n <= MOST_TASKS:
            raise InputError(f"the number of tasks must be from 1 to {MOST_TASKS:,}, not {n!r}")
        tasks = Graphs.of_settings(self._trained, {}, at_least=n).given.tasks[:n]
        return pandas.DataFrame(
            {
                "prompt": spell_prompts(tasks, self._trained.vocabulary),
                "answer": tasks.target.astype(str),
                "distractor": tasks.distractor.astype(str),
                "depth": tasks.depth,
            }
        )

    def answer(
        self, prompt: Prompts, thoughts: int | None = None, *, patch: Patch = None
    ) -> str | list[str]:
        """The likeliest token at the end."""
        top = answers.top_tokens(self._trained, *self._read(prompt, thoughts, patch))
        words = list(map(self._trained.vocabulary.spell, top.tolist()))
        return words[0] if isinstance(prompt, str) else words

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
        """The logit lens: a row for each thought and for the answer, and a column for each node.

        For a list, the rows' first index is the prompt's place in it.
        """
        frames = []
        for task, spreads in self._lenses(prompt, thoughts, patch):
            nodes = sorted(picture.grid_places(task))
            frames.append(pandas.DataFrame(spreads[:, nodes], picture.titles(spreads), nodes))
        if isinstance(prompt, str):
            return frames[0]
        return pandas.concat(frames, keys=range(len(frames)), names=["prompt", None], sort=True)

    def lens(self, prompt: str, thoughts: int | None = None, *, patch: Patch = None) -> Figure:
        """Those probabilities, drawn on the prompt's graph."""
        if not isinstance(prompt, str):
            raise InputError("lens draws one prompt at a time")
        return picture.draw_picture(*self._lenses(prompt, thoughts, patch)[0])

    def predict(self, file: File, thoughts: int | None = None) -> pandas.DataFrame:
        """As `lyot predict`: a row for each task in the file."""
        given = read_tasks(Path(file), self._trained.vocabulary.node_ids)
        counts = answers.chosen_thoughts(self._trained, given, thoughts)
        return pandas.DataFrame(answers.predictions(self._trained, given, counts))

    def evaluate(
        self,
        tasks: Family | File | None = None,
        *,
        thoughts: int | Sequence[int] | None = None,
        halt: bool | float = False,
        settings: Mapping[str, Any] | None = None,
    ) -> pandas.DataFrame:
        """Accuracy on a family or a task file: a row for all tasks, then one for each depth.

        With neither, it is on the run's own test graphs. Unlike `lyot eval`, it stores nothing.
        """
        rows = []
        for each in Evaluation.all_of(self._trained, Request.of(tasks, settings, thoughts, halt)):
            for warning in each.warnings():
                warn(warning)
            rows += [row | {"depth": row["depth"] or "all"} for row in each.rows()]
        return pandas.DataFrame(rows).set_index("depth")

    def probe(self, tasks: File | None = None, graphs: int = 1000) -> dict[str, pandas.DataFrame]:
        """The tables of `lyot probe`: `stages`, `lens`, `ablations`, `patching` and `harder`."""
        file = None if tasks is None else Path(tasks)
        probe = Probe.of(self._trained, file, graphs, warn)
        views = probe.views(graphs, lambda _: None)
        if why := obstacle(self._trained, probe.tasks):
            warn(f"there is no patching table, as {why}")
        return {name: pandas.DataFrame(records) for name, records in views.items()}

    def export(self, out: File) -> None:
        """As `lyot export`: a transformers folder, or the card's file if `out` ends in `.pt`."""
        export_model(self._trained, Path(out))

    def _read(
        self, prompt: Prompts, thoughts: int | None, patch: Patch
    ) -> tuple[Tasks, Ints, answers.Patch]:
        is_several = isinstance(prompt, Iterable) and not isinstance(prompt, str)
        prompts = list(prompt) if is_several else [prompt]
        if not prompts or not all(isinstance(each, str) for each in prompts):
            raise InputError("a prompt is a line of text, and a batch is a list of one or more")
        given = read_prompts(list(map(str, prompts)), self._trained.vocabulary.node_ids)
        counts = answers.chosen_thoughts(self._trained, given, thoughts)
        return given.tasks, counts, answers.checked_patch(self._trained, patch, counts)

    @torch.no_grad()
    def _lenses(
        self, prompt: Prompts, thoughts: int | None, patch: Patch
    ) -> list[tuple[Tasks, Floats]]:
        tasks, counts, checked = self._read(prompt, thoughts, patch)
        states, _ = answers.states_and_thoughts(self._trained, tasks, counts, checked)
        spreads = self._trained.backbone.head(states).softmax(dim=-1).numpy()
        return [(tasks[i : i + 1], spreads[i, [*range(n), -1]]) for i, n in enumerate(counts)]
