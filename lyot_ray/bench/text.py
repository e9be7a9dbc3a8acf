"""Our methods on text, beside transformers' and peft's own, on the same model and lines."""

from dataclasses import replace

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from lyot_ray.bench.contenders import BASELINE, SAME_PRODUCTS, TUNED
from lyot_ray.bench.measure import Work
from lyot_ray.checkpoints.base import Base
from lyot_ray.config.run_config import RunConfig
from lyot_ray.evaluation.evaluator import Evaluator
from lyot_ray.evaluation.predicting import predict
from lyot_ray.methods.batch import Batch
from lyot_ray.methods.codi import Codi
from lyot_ray.methods.stages import StageMix
from lyot_ray.model.architectures import quietly
from lyot_ray.model.lora import adapters_config
from lyot_ray.model.pretrained import LOADING
from lyot_ray.model.products import emulates_bf16, fast_products, prefers_onednn
from lyot_ray.tasks.examples import ABSENT, Examples
from lyot_ray.tasks.text_examples import TextExamples
from lyot_ray.tasks.tokens import records_table
from lyot_ray.tasks.words import Record
from lyot_ray.training.objective import LOSS
from lyot_ray.training.process import prepare_process
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper

STAGE, SCORED_LINES, WHOLE = 3, 32, "whole step"
NO_LABEL = -100
SPLIT_LINES, SHORT_WORDS, TIMES_AS_LONG = 120, 8, 30
"""The lines are cut short, so that one which is so much longer fits GPT-2's positions."""
ALIKE, ONE_LONG = "short lines", "with one long line"


def first_lines(config: RunConfig, tasks: Examples) -> Batch:
    """A batch to train on, at Coconut's last stage that has text."""
    stage, rng = min(STAGE, config.layout.last_stage), np.random.default_rng(0)
    tasks = tasks[: config.batch_size]
    batch = config.method.collate(tasks, StageMix(stage, 0, False), config.layout, rng)
    return batch.for_training(tasks, rng)


class TextRace:
    """Races on the first lines of `tasks`. The baseline has the end token for each of Coconut's."""

    def __init__(self, config: RunConfig, tasks: Examples, device: str) -> None:
        prepare_process(config)
        self.config, self.tasks, self.state = config, tasks, RunState.initial(config, device)
        self.state.model.backbone.load_base(Base.of_first_weights(config.model).tensors())
        with quietly():
            self.stock = AutoModelForCausalLM.from_pretrained(config.model.pretrained, **LOADING)
        self.stock.loss_type = "ForCausalLM"  # its default, of which GPT-2 would warn
        self.stock.to(device)
        assert config.model.tokens is not None
        self.tokens = config.model.tokens

    @property
    def weight_bytes(self) -> int:
        return sum(each.nbytes for each in self.stock.parameters())

    def steps(self) -> dict[str, Work]:
        """Forward and backward, and then ours with its update too."""
        config, state, device = self.config, self.state, self.stock.device
        batch, objective = first_lines(config, self.tasks).to(device), state.objective()
        rows = self._written_rows(batch) if batch.weights is None else self._rows(batch)
        stock, is_bf16 = self.stock.train(config.model.dropout != 0), config.precision == "bf16"
        if config.model.lora:
            from peft import get_peft_model

            with quietly():
                stock = get_peft_model(stock, adapters_config(stock, config.model.lora))

        def ours() -> None:
            with fast_products(config.model, device, is_autocast=is_bf16):
                objective(batch)[LOSS].backward()
            state.optimizer.clear_gradients()

        def theirs() -> None:
            with torch.autocast(device.type, torch.bfloat16, enabled=is_bf16):
                loss = stock(**rows, use_cache=False).loss
            loss.backward()
            stock.zero_grad()

        def theirs_with_our_products() -> None:
            with fast_products(config.model, device, is_autocast=is_bf16):
                theirs()

        step = Stepper(objective, state)
        works: dict[str, Work] = {TUNED: ours, WHOLE: lambda: step(batch)}
        is_emulated = emulates_bf16(config.model, device, is_autocast=is_bf16)
        if not is_emulated:  # or it would take minutes, and nobody would run it
            works[BASELINE] = theirs
        if is_emulated or prefers_onednn(config.model, device):
            works[SAME_PRODUCTS] = theirs_with_our_products
        return works

    def scorings(self) -> dict[str, Work]:
        """Neither knows an end token, so both write as many tokens as they may."""
        config, tasks = self.config, self.tasks[:SCORED_LINES]
        thoughts = config.method.thought_counts(tasks, STAGE, config.layout)
        prompts = config.method.prompt_batch(tasks, thoughts, config.layout)
        tokens, mask = (each[:, :-1] for each in self._padded(prompts.cut(1).to(self.stock.device)))
        options = {
            "max_new_tokens": config.model.max_new_tokens,
            "do_sample": False,
            "pad_token_id": self.tokens.end,
        }
        self.stock.generation_config.eos_token_id = None
        self.state.model.vocabulary = replace(self.tokens, end=ABSENT)
        return {
            TUNED: lambda: predict(self.state.model, prompts),
            BASELINE: lambda: self.stock.eval().generate(tokens, attention_mask=mask, **options),
        }

    def scorings_with_a_long_record(self) -> dict[str, Work]:
        """A split of lines as validation scores it, and the same with one far longer line."""
        config, tokens = self.config, self.tokens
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

        def scoring(own: list[Record]) -> Work:
            tasks = TextExamples.of(tokens.spelled(records_table(own)), tokens)
            rng = np.random.default_rng(0)
            evaluator = Evaluator(tasks, config.method, config.layout, rng)
            return lambda: evaluator.scores(evaluator.predict(self.state.model))

        longer = [*records, records[0]._replace(question=question)]
        return {ALIKE: scoring(records), ONE_LONG: scoring(longer)}

    def _rows(self, batch: Batch) -> dict[str, torch.Tensor]:
        tokens, mask = self._padded(batch)
        labels = torch.full_like(tokens, NO_LABEL)
        labels.scatter_(1, batch.context.shape[1] + batch.label_positions + 1, batch.label)
        return {"input_ids": tokens, "attention_mask": mask, "labels": labels}

    def _written_rows(self, batch: Batch) -> dict[str, torch.Tensor]:
        """Each question with its steps, or CODI's teacher's, padded on the right to the longest."""
        prompt, text = batch.prompt, torch.cat([batch.steps.flatten(1), batch.answer], dim=1)
        if isinstance(self.config.method, Codi):
            text = self.config.method.teachers_text(batch)
        tokens = torch.cat([prompt, text], dim=1)
        labels = torch.cat([torch.full_like(prompt, ABSENT), text], dim=1)
        longest = int((tokens != ABSENT).sum(dim=1).max())
        order = (tokens == ABSENT).byte().argsort(dim=1, stable=True)[:, :longest]
        tokens, labels = tokens.gather(1, order), labels.gather(1, order)
        return {
            "input_ids": tokens.clamp(0, self.stock.config.vocab_size - 1),
            "attention_mask": (tokens != ABSENT).long(),
            "labels": labels.masked_fill(labels == ABSENT, NO_LABEL),
        }

    def _padded(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """The rows' tokens and their mask, with one more position for the last label."""
        end, context = self.tokens.end, batch.context.shape[1]
        last = torch.full_like(batch.suffix[:, :1], end)
        tokens = torch.cat([batch.context, batch.suffix, last], dim=1)
        place = torch.arange(tokens.shape[1], device=tokens.device)
        ends = context + batch.label_positions[:, -1:] + 1
        is_real = (place >= batch.padding[:, None]) & (place <= ends)
        return tokens.masked_fill(tokens >= self.stock.config.vocab_size, end), is_real.long()
