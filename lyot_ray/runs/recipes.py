"""The recipe that each method brings under the `pretrained` profile, and how it differs."""

from typing import Any

from lyot_ray.analysis.tables import Table
from lyot_ray.config.resolve import layered
from lyot_ray.config.run_config import RunConfig
from lyot_ray.methods.method import Method
from lyot_ray.settings import CLASS, is_ours
from lyot_ray.store.identity import flat_settings

DIFFERENCES = {
    "codi": "against zhenyi4/codi at 4fd88d4. Padding is masked. The teacher's deviation is each "
    "row's own, and not the batch's. The added tokens start as copies of <<. The answer is what "
    "follows the marker, and not the last number.",
    "pccot": "against whyNLP/PCCoT at 2e32e3e. It has codi's differences, and adds no padding "
    "token to the vocabulary.",
    "sim-cot": "against InternLM/SIM-CoT at f3ae967. It has codi's differences, and takes the "
    "steps from the file, where the authors look for their brackets.",
    "colar": "against xiaomi-research/colar at 4b6ae9a. The scale is the embeddings' measured "
    "deviation, and the head is as wide as the model. In GPT-2 the adapters take the keys too, "
    "which share a matrix. Answers are greedy. Its loss wasn't compared with the authors'.",
    "grpo": "against the same. It has colar's differences, and each batch of samples gives one "
    "update. The batch size is ours.",
}


def recipes() -> Table:
    """A row for each setting, and a column for each method."""
    settings = {name: _recipe_of(name) for name in ("replace", *DIFFERENCES)}
    keys = sorted({key for own in settings.values() for key in own})
    rows = [(key, *(own.get(key) for own in settings.values())) for key in keys]
    notes = [f"{name}, {differences}" for name, differences in DIFFERENCES.items()]
    title = "What each method sets under the pretrained profile"
    return Table(("setting", *settings), rows, title, notes)


def _recipe_of(name: str) -> dict[str, Any]:
    kinds = [*Method.choices.values(), *Method.replaced_classes]
    (built_in,) = (k for k in kinds if k.name == name and is_ours(k) and issubclass(k, Method))
    flat = flat_settings(layered(RunConfig, {}, built_in.recipe))
    return {
        key: value for key, value in flat.items() if not key.endswith(CLASS) and key != "optimizer"
    }
