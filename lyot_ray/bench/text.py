"""Coconut on text, beside transformers' own training and decoding of the same model and lines."""

from dataclasses import replace

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from lyot_ray.bench.contenders import BASELINE, TUNED
from lyot_ray.bench.measure import Work
from lyot_ray.config.run_config import RunConfig
from lyot_ray.evaluation.evaluator import Evaluator
from lyot_ray.evaluation.readouts import reader
from lyot_ray.methods.stages import StageMix
from lyot_ray.model.architectures import quietly
from lyot_ray.model.inputs import Inputs
from lyot_ray.model.named_weights import load_named_weights
from lyot_ray.model.pretrained import LOADING, first_weights
from lyot_ray.tasks.examples import ABSENT, Examples
from lyot_ray.tasks.tokens import TextExamples, records_table
from lyot_ray.tasks.words import Record
from lyot_ray.training.process import prepare_process
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper

STAGE, SCORED_LINES, WHOLE = 3, 32, "whole step"
NO_LABEL = -100
SPLIT_LINES, SHORT_WORDS, TIMES_AS_LONG = 120, 8, 30
"""The lines are cut short, so that one which is so much longer fits GPT-2's positions."""
ALIKE, ONE_LONG = "short lines", "with one long line"


class TextRace:
    """On the first lines of `tasks`. The baseline has the end token for each of Coconut's."""

    def __init__(self, config: RunConfig, tasks: Examples, device: str) -> None:
        prepare_process(config)
        self.config, self.tasks, self.state = config, tasks, RunState.initial(config, device)
        ours = self.state.stepped.causal_lm
        load_named_weights(ours, first_weights(config.model), config.model)
        with quietly():
            self.stock = AutoModelForCausalLM.from_pretrained(config.model.pretrained, **LOADING)
        self.stock.loss_type = "ForCausalLM"  # its default, of which GPT-2 would warn
        self.stock.to(device)

    @property
    def weight_bytes(self) -> int:
        return sum(each.nbytes for each in self.stock.parameters())

    def steps(self) -> dict[str, Work]:
        """Forward and backward, and then ours with its update too."""
        config, state, device = self.config, self.state, self.stock.device
        mix, rng = StageMix(STAGE, 0, False), np.random.default_rng(0)
        lesson = config.curriculum.collate(self.tasks[: config.batch_size], mix, config.layout, rng)
        inputs, weights = Inputs.of(lesson[0], device), torch.from_numpy(lesson[1]).to(device)
        tokens, mask = self._padded(inputs)
        labels = torch.full_like(tokens, NO_LABEL)
        labels.scatter_(1, inputs.context.shape[1] + inputs.readout + 1, inputs.label)
        objective = state.objective()
        self.stock.train(config.model.dropout != 0)

        def ours() -> None:
            objective(inputs, weights).backward()
            state.optimizer.clear_gradients()

        def theirs() -> None:
            self.stock(tokens, attention_mask=mask, labels=labels, use_cache=False).loss.backward()
            self.stock.zero_grad()

        step = Stepper(objective, state)
        return {TUNED: ours, BASELINE: theirs, WHOLE: lambda: step(inputs, weights)}

    def scorings(self) -> dict[str, Work]:
        """Neither knows an end token, so both write as many tokens as they may."""
        config, tasks, most = (
            self.config,
            self.tasks[:SCORED_LINES],
            self.config.model.max_new_tokens,
        )
        thoughts = config.curriculum.thought_counts(tasks, STAGE, config.layout)
        question = config.curriculum.question(tasks, thoughts, config.layout)
        bare = replace(question, tail=question.tail[:, :1], readout=0 * question.readout)
        tokens, mask = (each[:, :-1] for each in self._padded(Inputs.of(bare, self.stock.device)))
        options = {
            "max_new_tokens": most,
            "do_sample": False,
            "pad_token_id": config.model.tokens.end,
        }
        self.stock.generation_config.eos_token_id = None
        self.state.stepped.vocabulary = replace(config.model.tokens, end=ABSENT)
        return {
            TUNED: lambda: reader(self.state.stepped, self.state.feedback)(question),
            BASELINE: lambda: self.stock.eval().generate(tokens, attention_mask=mask, **options),
        }

    def scorings_with_a_long_record(self) -> dict[str, Work]:
        """A split of lines as validation scores it, and the same with one far longer line."""
        config, tokens = self.config, self.config.model.tokens
        table = self.tasks[:SPLIT_LINES].table()
        records = [
            Record(" ".join(question.split()[:SHORT_WORDS]), steps[:1], answer)
            for question, steps, answer in zip(
                table["prompt"], table["steps"], table["answer"], strict=True
            )
        ]
        lengths = TextExamples.of(tokens.spelled(records_table(records)), tokens).lengths
        room = config.model.n_positions - (config.model.max_new_tokens or 0) - lengths.max()
        word = len(tokens.tokenizer.encode(" the", add_special_tokens=False).ids)
        question = " the" * (min(TIMES_AS_LONG * int(lengths.mean()), room) // word)
        read = reader(self.state.stepped, self.state.feedback)

        def scoring(own: list[Record]) -> Work:
            tasks = TextExamples.of(tokens.spelled(records_table(own)), tokens)
            rng = np.random.default_rng(0)
            evaluator = Evaluator(tasks, config.curriculum, config.layout, rng)
            return lambda: evaluator.scores(evaluator.readings(read))

        longer = [*records, records[0]._replace(question=question)]
        return {ALIKE: scoring(records), ONE_LONG: scoring(longer)}

    def _padded(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        """With one more slot, for the last label."""
        end, context = self.config.model.tokens.end, inputs.context.shape[1]
        tokens = torch.cat([inputs.context, inputs.tail, inputs.tail[:, :1] * 0 + end], dim=1)
        place = torch.arange(tokens.shape[1], device=tokens.device)
        is_real = (place >= inputs.padding[:, None]) & (
            place <= context + inputs.readout[:, -1:] + 1
        )
        return tokens.masked_fill(tokens >= self.stock.config.vocab_size, end), is_real.long()
