"""A trained model as a notebook sees it."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas
import torch
from matplotlib.figure import Figure
from torch import Tensor
from transformers import GPT2LMHeadModel

from lyot_ray.checkpoints.export import export_model
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.probes import answers, picture
from lyot_ray.probes.generalisation import Evaluation, Request
from lyot_ray.probes.probe import Probe
from lyot_ray.tasks.families import Family
from lyot_ray.tasks.files import TaskFile, read_prompt, read_tasks
from lyot_ray.tasks.graphs import Floats, Ints

File = str | os.PathLike[str]


class Model:
    """A prompt is a line such as `<eos> 0 1 | 2 3 [Q] 1 3 [R] 0`.

    It gets `thoughts` thoughts, or else as many as it has `<L>`s, or else one for each hop.
    """

    def __init__(self, trained: TrainedModel) -> None:
        self._trained = trained

    def __repr__(self) -> str:
        trained, shape = self._trained, self._trained.shape
        return f"<Model {trained.name}: {shape.n_layer} layers of width {shape.n_embd}>"

    @property
    def gpt2(self) -> GPT2LMHeadModel:
        """transformers' own model. What you change in it shows in every answer."""
        return self._trained.gpt2

    @property
    def thought_module(self) -> torch.nn.Module:
        """What its `Thought` built, with the trained weights."""
        feedback = self._trained.feedback
        return feedback.module if feedback else torch.nn.Identity()

    @property
    def settings(self) -> dict[str, Any]:
        """The config that trained it, as far as its file says."""
        return self._trained.settings

    def answer(self, prompt: str, thoughts: int | None = None) -> str:
        """The likeliest token at the end."""
        return str(answers.predictions(self._trained, *self._read(prompt, thoughts))[0]["answer"])

    def thoughts(self, prompt: str, thoughts: int | None = None) -> Tensor:
        """[thought, width]: what it feeds back, which by default is its hidden states."""
        given, counts = self._read(prompt, thoughts)
        return answers.fed_back(self._trained, given.tasks, counts)

    def probabilities(self, prompt: str, thoughts: int | None = None) -> pandas.DataFrame:
        """The logit lens: a row for each thought and for the answer, and a column for each node."""
        given, counts = self._read(prompt, thoughts)
        spreads, nodes = self._lens(given, counts), sorted(picture.grid_places(given.tasks))
        return pandas.DataFrame(spreads[:, nodes], picture.titles(spreads), nodes)

    def lens(self, prompt: str, thoughts: int | None = None) -> Figure:
        """Those probabilities, drawn on the prompt's graph."""
        given, counts = self._read(prompt, thoughts)
        return picture.draw_picture(given.tasks, self._lens(given, counts))

    def predict(self, file: File, thoughts: int | None = None) -> pandas.DataFrame:
        """As `lyot predict`: a row for each task in the file."""
        given = read_tasks(Path(file), self._trained.vocabulary.node_ids)
        counts = answers.chosen_thoughts(self._trained, given, thoughts)
        return pandas.DataFrame(answers.predictions(self._trained, given, counts))

    def evaluate(
        self,
        tasks: Family | File | None = None,
        *,
        thoughts: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> pandas.DataFrame:
        """Accuracy on a family or a task file: a row for all tasks, then one for each depth.

        With neither, it is on the run's own test graphs. Unlike `lyot eval`, it stores nothing.
        """
        evaluation = Evaluation.of(self._trained, Request.of(tasks, settings, thoughts))
        for warning in evaluation.warnings():
            warnings.warn(warning, stacklevel=2)
        rows = {row.pop("depth") or "all": row for row in evaluation.rows()}
        return pandas.DataFrame.from_dict(rows, "index").rename_axis("depth")

    def probe(self, tasks: File | None = None, graphs: int = 1000) -> dict[str, pandas.DataFrame]:
        """The tables of `lyot probe`: `stages`, `lens`, `ablations` and `harder`."""
        file = None if tasks is None else Path(tasks)
        views = Probe.of(self._trained, file, graphs, warnings.warn).views(graphs, lambda _: None)
        return {name: pandas.DataFrame(records) for name, records in views.items()}

    def export(self, out: File) -> None:
        """As `lyot export`: a transformers folder, or the card's file if `out` ends in `.pt`."""
        export_model(self._trained, Path(out))

    def _read(self, prompt: str, thoughts: int | None) -> tuple[TaskFile, Ints]:
        given = read_prompt(prompt, self._trained.vocabulary.node_ids)
        return given, answers.chosen_thoughts(self._trained, given, thoughts)

    def _lens(self, given: TaskFile, thoughts: Ints) -> Floats:
        states = answers.final_states(self._trained, given.tasks, thoughts)
        with torch.no_grad():
            probabilities: Floats = self.gpt2.lm_head(states).softmax(dim=1).numpy()
        return probabilities
