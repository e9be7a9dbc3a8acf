"""What W&B itself would do where the driver runs, as variables that any node's worker can read."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class WandbSettings:
    variables: dict[str, str]
    problem: str | None = None


def users_wandb_settings() -> WandbSettings:
    """From W&B's variables, its settings files and `wandb login`. It never prompts or connects."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ["WANDB_SILENT"] = "true"
    given = {name: value for name, value in os.environ.items() if name.startswith("WANDB_")}
    try:
        return WandbSettings(given | _chosen())
    except Exception as error:
        problem = f"W&B failed, and training goes on: {' '.join(str(error).split())}"
        return WandbSettings(given | {"WANDB_MODE": "offline"}, problem)


def _chosen() -> dict[str, str]:
    from wandb.sdk import wandb_setup
    from wandb.sdk.lib import wbauth

    settings = wandb_setup.singleton().settings
    if settings._noop or settings._offline:
        return {"WANDB_MODE": "disabled" if settings._noop else "offline"}
    login = wbauth.authenticate_session(
        host=settings.base_url, source="lyot", prompt=False, update_session=False
    )
    chosen = {
        "WANDB_MODE": "online" if login else "offline",
        "WANDB_BASE_URL": settings.base_url,
        "WANDB_ENTITY": settings.entity,
        "WANDB_API_KEY": getattr(login, "api_key", None),
    }
    return {name: value for name, value in chosen.items() if value}
