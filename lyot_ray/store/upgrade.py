"""The one place that knows what earlier releases stored. All other code sees today's forms."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from lyot_ray.fingerprint import file_fingerprint
from lyot_ray.settings import SOURCE
from lyot_ray.store.identity import flat_settings, has_one_shape
from lyot_ray.store.schema import SCHEMAS, RunRow

if TYPE_CHECKING:
    from lyot_ray.config.run_config import RunConfig

ADDED_COLUMNS: dict[str, dict[str, object]] = {
    "runs": {field.name: field.default for field in fields(RunRow) if field.default is not MISSING},
    "metrics": dict.fromkeys(["n", "chance", "ceiling"]),
    "predictions": dict.fromkeys(["probability", "shown", "correct", "text", "tokens"])
    | dict.fromkeys(["thoughts", "passes", "benchmark"]),
    "evaluations": dict.fromkeys(
        ["shortcut", "shortcut_acc", "hard_n", "hard_acc", "fixed_thoughts", "fixed_acc"]
    )
    | dict.fromkeys(["halt", "thoughts_used", "depth_trained", "cut"])
    | dict.fromkeys(["tokens", "passes", "seconds", "batch_size", "hardware", "inference"])
    | dict.fromkeys(["samples", "temperature", "pass_at_k", "vote", "pass_at"])
    | {"chance": 0.5},
}
"""What a file reads as where it lacks a column."""
DERIVED_COLUMNS: dict[str, Callable[[pa.Table], Any]] = {
    "trained_steps": lambda runs: runs["steps"],
    "tested_epoch": lambda runs: pc.if_else(pc.is_valid(runs["test_acc"]), runs["epochs"], None),
    "correct": lambda predictions: pc.equal(predictions["prediction"], predictions["answer"]),
}
"""The added columns that follow from other columns."""

ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "run": {"thought": {"name": "hidden"}, "gate_rows": "deeper", "tested": "last"}
    | {"lr_schedule": None, "fork": None, "metrics": None},
    "model": {"architecture": "gpt2", "options": None, "looped": False}
    | {"position_init": None, "mimetic_gain": None, "pretrained": None, "max_new_tokens": None}
    | {"revision": None, "chat_template": False, "spelling": None, "lora": None}
    | {"last_number": False},
    "hardware": {"cuda_graph": False, "tokens_at_once": None},
    "logging": {"keep_every": None},
    "init": {"named": None, "arm": None, "arm_epochs": None},
    "fork": {"named": None},
    "staging=clock": {"start": 0},
    "task=texts": {"fields": None, "benchmarks": None},
    "task=dag": {"depth_shares": None},
}
"""What a run that lacks a setting was trained under. These never follow today's defaults."""

OTHERWISE = "computed_with"
"""A stored config has this key if its release may have applied one of its settings otherwise."""
RETIRED = "retired"
"""A stored config has this key for the settings that it trained under and that are now gone."""
DROPPED_READOUTS, BLANK_STATES = "dropped readouts", "blank states"
MISBUILT = "other embeddings or dropout"
SCALED_EMBEDDINGS = r".*gemma.*|biogpt|xglm|minicpm3|trocr|(m|pl)?bart|blenderbot|bigbird_pegasus"
"""The architectures that scaled `token_std` once more, up to format 3.

Until then, BioGPT also kept its own dropout.
"""


def upgraded_table(found: pa.Table, table: str) -> pa.Table:
    schema, added = SCHEMAS[table], ADDED_COLUMNS[table]
    for name in [name for name in added if name not in found.schema.names]:
        default = pa.repeat(pa.scalar(added[name], schema.field(name).type), len(found))
        derive = DERIVED_COLUMNS.get(name)
        found = found.append_column(name, derive(found) if derive else default)
    return found.select(schema.names).cast(schema)


def upgraded_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The config of a row, a checkpoint or an export in today's form, if it isn't already."""
    config = {key: _upgraded_part(key, part) for key, part in stored.items()}
    if "profile" not in stored:  # it describes weights that other code trained
        return config
    if "metrics" not in stored:  # formats 1 and 2
        config["curriculum"] = _filled(config["curriculum"], {"budget": "depth"})
        if config["backprop_passes"] and "thought" not in stored:
            config[OTHERWISE] = DROPPED_READOUTS
        elif config["backprop_passes"] and SOURCE in config["loss"] and _skips_stages(config):
            config[OTHERWISE] = BLANK_STATES
    model = config["model"]
    is_scaled = model["token_std"] and re.fullmatch(SCALED_EMBEDDINGS, model["architecture"])
    if "pretrained" not in stored["model"] and (is_scaled or model["architecture"] == "biogpt"):
        config[OTHERWISE] = MISBUILT
    if "tested" not in stored:  # up to format 4
        _retire_settings(config)
    return _filled(config, ADDED_SETTINGS["run"])


def _retire_settings(config: dict[str, Any]) -> None:
    """Takes out the settings that are gone. A value that may have mattered goes under `RETIRED`."""
    curriculum, staging = config["curriculum"], config["staging"]
    is_one_shape = has_one_shape(flat_settings({"task": config["task"]}))
    hides_depth = curriculum.get("budget") == "most" and curriculum["name"] != "atc"
    retired = {}
    if config.pop("uniform_range", "run") == "run" and not is_one_shape and not hides_depth:
        retired["uniform_range"] = "run"
    counted_from = staging.pop("patience_from", "run" if staging["name"] == "threshold" else None)
    if counted_from == "run" and staging.get("patience", 1) > 1:
        retired["patience_from"] = "run"
    if retired:
        config[RETIRED] = retired


def upgraded_guard(guard: str | None, stored: Mapping[str, Any]) -> str | None:
    """A run's guard in today's form.

    Up to format 4, two of its figures counted repeated questions and cut-off texts.
    """
    if not guard or "tested" in stored:
        return guard
    figures = json.loads(guard)
    if "train" in stored["task"] or stored["model"].get("pretrained"):
        figures.pop("validation loss", None)
        figures.pop("sum of scores", None)
    return json.dumps(figures)


def _upgraded_part(key: str, part: Any) -> Any:
    if key == "metrics" and part:
        return [_upgraded_part("metric", metric) for metric in part]
    if not isinstance(part, dict):
        return part
    if key == "curriculum" and part["name"] == "codi" and "budget" in part and SOURCE not in part:
        part = part | {"name": "codi-rows"}  # up to format 4, `codi` was that class
    if SOURCE in part and key != "init":
        part = part | {SOURCE: _upgraded_source(part[SOURCE])}
    elif key == "stall":
        part = {option: part[option] for option in ("gain", "factor", "epochs")}
    return _filled(part, ADDED_SETTINGS.get(f"{key}={part['name']}" if "name" in part else key, {}))


def _filled(settings: dict[str, Any], added: Mapping[str, Any]) -> dict[str, Any]:
    return settings | {key: value for key, value in added.items() if key not in settings}


def _skips_stages(config: Mapping[str, Any]) -> bool:
    """Whether some of a row's stages had no weight, for which format 2 gave the loss zeros."""
    is_sampled = config["stage_mixing"] == "sampled" or not config["uniform_prob"]
    return is_sampled or config.get("uniform_range") == "row"


def _upgraded_source(source: str) -> str:
    """A `source` in today's form.

    Up to format 3, it had the hashes of three files' bytes, or of a class, or of both.
    """
    if ":" in source:
        return source
    hashes = source.split("-")
    files, own_class = f"bytes:{'-'.join(hashes[:3])}", f"old-class:{hashes[-1]}"
    if len(hashes) < 3:
        return own_class
    if len(hashes) == 3:
        return files
    return f"{files}+{own_class}"


def upgraded_comparison(
    stored: dict[str, Any], runs: Callable[[], Sequence[RunRow]]
) -> dict[str, Any]:
    """A planned comparison in today's form.

    Up to format 3, each was a single test on the seeds that both its arms had.
    """
    if "seeds" in stored:
        return stored
    a, b = ({run.seed for run in runs() if run.arm == stored[arm]} for arm in "ab")
    return stored | {"seeds": len(a & b) or 1}


def has_source(part: Any, recorded: str | None) -> bool | None:
    """Whether a part of a config has the class and files that were recorded. None is unknown."""
    if not recorded or ":" not in (part.source() or ""):
        return recorded == part.source()
    recorded = _upgraded_source(recorded)
    files, _, own_class = recorded.partition("+")
    if files.startswith("bytes:") and hasattr(part, "by_split"):
        hashes = (file_fingerprint(Path(path)) if path else "" for path in part.by_split())
        if files != f"bytes:{'-'.join(hashes)}":
            return False
        return None if own_class else True
    if recorded.startswith("old-class:"):
        return None
    if recorded.startswith("weights:") and "-" not in recorded:  # it left out most of the tokenizer
        return bool(part.source().partition("-")[0] == recorded)
    return bool(recorded == part.source())


def was_computed_otherwise(stored: Mapping[str, Any], config: "RunConfig") -> bool:
    """Whether a run with those settings had other losses than they give today."""
    retired = stored.get(RETIRED, {})
    if "patience_from" in retired or (retired and not config.has_one_shape):
        return True
    if OTHERWISE not in stored or not config.truncates_each_label:
        return stored.get(OTHERWISE) == MISBUILT
    return stored[OTHERWISE] != BLANK_STATES or config.loss.asks_for("hidden")
