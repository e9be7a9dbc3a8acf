"""Writes a trained model in the formats that other tools read."""

import io
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from os.path import expanduser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from lyot_ray.checkpoints.card_format import card_state
from lyot_ray.checkpoints.format import METADATA_KEY
from lyot_ray.checkpoints.readme import readme
from lyot_ray.checkpoints.trained import STAGE_COUNT, TrainedModel
from lyot_ray.config.run_config import OWN_INFERENCE
from lyot_ray.config.thoughts import Hidden
from lyot_ray.errors import InputError
from lyot_ray.records import LINEAGE_NAME, MODULES_NAME
from lyot_ray.settings import names_a_users_class, without_places
from lyot_ray.store.location import Location
from lyot_ray.tasks.tokens import Tokens
from lyot_ray.tasks.vocabulary import Vocabulary


def export_model(model: TrainedModel, out: Path) -> None:
    """The model card's file where `out` ends in `.pt`, and otherwise a transformers folder."""
    out = Path(expanduser(out))
    if out.suffix == ".pt":
        _check_fits_the_cards_file(model)
    causal_lm = model.backbone.merged().causal_lm
    if out.exists() and not (out.is_dir() and out.suffix != ".pt" and not any(out.iterdir())):
        raise InputError(f"{out} already exists")
    known = model.settings | {
        "model": {"n_head": model.shape.n_head} | model.settings.get("model", {})
    }
    if model.shape.lora:
        known["model"] |= {"lora": None}
    settings = json.dumps(without_places(known) | {STAGE_COUNT: model.stage_count})
    if out.suffix != ".pt":
        setattr(causal_lm.config, METADATA_KEY, settings)
        with _whole_folder(out) as draft:
            description = model.shape.description
            _stop_at_the_end_tokens(causal_lm, model.vocabulary, description)
            causal_lm.save_pretrained(draft)
            transformers_tokenizer(model.vocabulary, description).save_pretrained(draft)
            if modules := _module_weights(model):
                save_file(modules, draft / MODULES_NAME)
            (draft / "README.md").write_text(readme(model), "utf-8")
            (draft / LINEAGE_NAME).write_text(model.lineage.as_json())
            for weights in draft.glob("*.safetensors"):  # they come readable by their owner alone
                shutil.copymode(draft / "README.md", weights)
        return
    content = {
        "model": card_state(causal_lm),
        "optimizer": torch.optim.AdamW(causal_lm.parameters(), lr=1e-4).state_dict(),
        "epoch": model.epoch,
        "stage": model.stage,
        "metrics": model.metrics,
        METADATA_KEY: settings,
    }
    torch.save(content, buffer := io.BytesIO())
    Location.parse(out).write(buffer.getvalue(), temporary=Location.parse(out.parent))


def _check_fits_the_cards_file(model: TrainedModel) -> None:
    is_hidden = model.thought_name == Hidden.name
    if not is_hidden or names_a_users_class(model.settings.get("thought")):
        why = f"feeds back the thought {model.thought_name!r}"
    elif model.shape.looped:
        why = "is looped"
    elif model.method_weights or model.settings.get(OWN_INFERENCE):
        why = "has a method with its own modules, `think` or `predict`"
    elif not model.shape.is_stock_gpt2:
        why = "is another model"
    else:
        return
    raise InputError(
        f"the card's .pt file holds a plain GPT-2, and {model.name} {why}: export it to a folder"
    )


def _module_weights(model: TrainedModel) -> dict[str, Tensor]:
    """The modules as they stand, or where their classes aren't loaded, as they were saved."""
    thought, method = model.thought_weights, model.method_weights
    with suppress(InputError):
        _, thought, method = model.model.weights()
    owners = {"thought": thought, "method": method}
    return {f"{k}.{name}": each.contiguous() for k in owners for name, each in owners[k].items()}


@contextmanager
def _whole_folder(out: Path) -> Iterator[Path]:
    """A folder to write, whose files are in `out` once all are written, and otherwise nowhere."""
    near = out if out.exists() else next(each for each in out.absolute().parents if each.exists())
    with TemporaryDirectory(prefix=".export-", dir=near) as draft:
        try:
            yield Path(draft)
        except SafetensorError as error:
            raise OSError(f"{out} can't be written: {error}") from None
        out.mkdir(parents=True, exist_ok=True)
        for file in Path(draft).iterdir():
            file.rename(out / file.name)


def _stop_at_the_end_tokens(
    causal_lm: Any, vocabulary: Vocabulary, description: Mapping[str, Any]
) -> None:
    """`generate` stops at the end token that training taught, and at any that the model had."""
    theirs = description.get("generation_ends")
    ends = [vocabulary["<eos>"], *(theirs if isinstance(theirs, list) else [theirs])]
    ends = [token for token in dict.fromkeys(ends) if token is not None]
    causal_lm.generation_config.eos_token_id = ends if len(ends) > 1 else ends[0]


def transformers_tokenizer(
    vocabulary: Vocabulary, description: Mapping[str, Any]
) -> PreTrainedTokenizerFast:
    """A tokenizer that pads on the left, as `generate` needs. Words have spaces between them."""
    if isinstance(vocabulary, Tokens):
        words = vocabulary.tokenizer
    else:
        spelled = {vocabulary.spell(token): token for token in range(len(vocabulary))}
        words = Tokenizer(models.WordLevel(spelled))
        words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        if "<L>" not in spelled:
            thought = vocabulary.spell(vocabulary["<|latent|>"])
            words.normalizer = normalizers.Replace(Regex(r"(?<!\S)<L>(?!\S)"), thought)
    ends = dict.fromkeys(["eos_token", "pad_token"], words.id_to_token(vocabulary["<eos>"]))
    options = ends | description.get("tokenizer_options", {})
    return PreTrainedTokenizerFast(tokenizer_object=words, padding_side="left", **options)
