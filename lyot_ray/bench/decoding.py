"""Scoring and sampling a model that writes its steps, beside transformers' batched `generate`."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from lyot_ray.bench.contenders import BASELINE, TUNED
from lyot_ray.bench.measure import Work
from lyot_ray.checkpoints.base import Base
from lyot_ray.config.run_config import RunConfig
from lyot_ray.evaluation.predicting import predict
from lyot_ray.methods.batch import Batch
from lyot_ray.model.architectures import quietly
from lyot_ray.model.pretrained import LOADING
from lyot_ray.tasks.examples import ABSENT, Examples
from lyot_ray.training.data import RunData
from lyot_ray.training.process import prepare_process
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper

TRAINING_STEPS = 40
"""Enough to learn the form of the steps, so that a text ends where it would for a user."""
SCORED_LINES, SAMPLED_LINES, SAMPLES = 500, 16, 16
BASELINE_ROWS = 64
A_TENTH = "a tenth of the lines"


class DecodingRace:
    """Both sides have the same weights, prompts and end token."""

    def __init__(self, config: RunConfig, tasks: Examples, device: str) -> None:
        prepare_process(config)
        self.config, self.tasks = config, tasks[:SCORED_LINES]
        state = RunState.initial(config, device)
        state.model.backbone.load_base(Base.of_first_weights(config.model).tensors())
        step = Stepper(state.objective(), state)
        for batch in islice(RunData(config).blocks(1, 0), TRAINING_STEPS):
            step(batch.to(device))
        self.model = state.model.eval()
        with quietly():
            self.stock = AutoModelForCausalLM.from_pretrained(config.model.pretrained, **LOADING)
            self.stock.resize_token_embeddings(len(config.vocabulary), mean_resizing=False)
        self.stock.to(device).eval().load_state_dict(self.model.causal_lm.state_dict())
        self.texts: dict[str, list[list[int]]] = {}
        """What each side last wrote for all the lines."""

    def scorings(self) -> dict[str, Work]:
        prompts = self._prompts(self.tasks)
        return {
            TUNED: lambda: self.texts.update({TUNED: self._ours(prompts)}),
            BASELINE: lambda: self.texts.update({BASELINE: self._theirs(prompts)}),
            A_TENTH: lambda: self._ours(prompts[::10]),
        }

    def samplings(self) -> dict[str, Work]:
        prompts = self._prompts(self.tasks[:SAMPLED_LINES])
        return {
            TUNED: lambda: self._ours(prompts.sampled(SAMPLES, 1.0)),
            BASELINE: lambda: self._theirs(prompts, SAMPLES),
        }

    def _prompts(self, tasks: Examples) -> Batch:
        thoughts = np.zeros(len(tasks), np.int64)
        return self.config.method.prompt_batch(tasks, thoughts, self.config.layout)

    def _ours(self, prompts: Batch) -> list[list[int]]:
        return self._without_ends(predict(self.model, prompts).written.tolist())

    def _theirs(self, prompts: Batch, samples: int = 1) -> list[list[int]]:
        end, written = self.config.vocabulary["<eos>"], []
        options = {"max_new_tokens": self.config.model.max_new_tokens, "do_sample": samples > 1}
        if samples > 1:
            options |= {"num_return_sequences": samples, "top_k": 0}
        for start in range(0, len(prompts), rows := BASELINE_ROWS // samples):
            tokens = prompts[start : start + rows].trimmed().to(self.stock.device).prompt
            mask = tokens != ABSENT
            with torch.inference_mode():
                texts = self.stock.generate(
                    tokens.where(mask, end), attention_mask=mask, pad_token_id=end, **options
                )
            written += texts[:, tokens.shape[1] :].tolist()
        return self._without_ends(written)

    def _without_ends(self, texts: Sequence[Sequence[int]]) -> list[list[int]]:
        fillers = ABSENT, self.config.vocabulary["<eos>"]
        return [[token for token in text if token not in fillers] for text in texts]
