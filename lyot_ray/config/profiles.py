"""The recipes, as what each changes in the model card's config."""

from collections.abc import Mapping
from typing import Any

Settings = Mapping[str, Any]
"""Config values by key. A key may be a dotted path, such as `optimizer.lr`."""

PROFILES: dict[str, Settings] = {
    # At this size the published best arm rests for longer than the stopping rule waits.
    "card": {"stall": None},
    "scratch": {
        "model": {"n_embd": 64, "n_head": 2, "n_positions": 128, "dropout": 0, "init_std": 0.1},
        "model.token_std": 0.3,
        "model.position_std": 0.3,
        "model.position_init": "sinusoids",
        "model.mimetic_gain": 6.5,
        "model.final_gain": 0.4,
        "data.train_graphs": None,
        "optimizer": {
            "name": "muon",
            "matrix_lr": 4e-3,
            "lr": 3e-3,
            "betas": (0.9, 0.99),
            "weight_decay": 0,
            "clip": 1.0,
        },
        "lr_schedule": {"name": "cosine", "start": 1000, "steps": 2500, "final": 0.25},
        "reset_optimizer": "never",
        "weight_average": 0.95,
        "batch_size": 32,
        "steps_per_epoch": 100,
        "max_epochs": 60,
    },
    "laptop": {
        "model": {"n_embd": 64, "n_head": 2, "n_positions": 128, "dropout": 0, "init_std": 0.1},
        "model.token_std": 0.3,
        "model.position_std": 0.15,
        "model.final_gain": 0.4,
        "data.train_graphs": None,
        "warmup": {},
        "stage_mixing": "expected",
        "optimizer": {
            "name": "muon",
            "matrix_lr": 1.5e-3,
            "lr": 8e-4,
            "betas": (0.9, 0.99),
            "weight_decay": 0.1,
            "clip": 1.0,
            "decay_steps": 2000,
        },
        "reset_optimizer": "never",
        "weight_average": 0.95,
        "batch_size": 32,
        "steps_per_epoch": 100,
        "max_epochs": 40,
    },
    "pretrained": {
        "model": {"pretrained": "openai-community/gpt2", "dropout": None},
        "curriculum": "replace",
        "staging": "clock",
        "uniform_prob": 0.0,
        "solved_at": None,
        "tested": "best",
        "max_epochs": 25,
        "stall": None,
        "logging.checkpoint_every": 1,
    },
}
CLOCK_EPOCHS = {"laptop": 2, "pretrained": 3}
"""The epochs that a clock gives each stage, in a profile where that isn't the card's pace."""
DEFAULT_PROFILES = ("card", "scratch")
GPU_PROFILE = "card"
"""The one profile that needs a GPU."""
