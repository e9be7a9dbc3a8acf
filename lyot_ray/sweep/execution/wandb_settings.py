"""What W&B itself would do where the driver runs, as variables that any node's worker can read."""

import os
import ssl
import urllib.error
import urllib.request
from collections.abc import Collection

from lyot_ray.errors import describe_error, warn

FOLDERS_PROJECT = "LYOT_WANDB_PROJECT"
"""The project that `wandb init` chose. Unlike WANDB_PROJECT, it gives way to a run's setting."""
ANSWER_SECONDS = 5


def wandb_variables(modes: Collection[str]) -> dict[str, str]:
    """W&B's variables for runs of `modes`, from the environment, its settings and `wandb login`."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ["WANDB_SILENT"] = "true"
    found = {name: value for name, value in os.environ.items() if name.startswith("WANDB_")}
    try:
        if set(modes) != {"off"}:
            found |= _chosen()
        if found.get("WANDB_MODE") == "online" and "auto" in modes:
            _check_route(found["WANDB_BASE_URL"])
    except Exception as error:
        warn(offline_note(error))
        found["WANDB_MODE"] = "offline"
    return found


def offline_note(error: BaseException) -> str:
    return f"W&B's runs stay in the sweep's wandb folder, for `wandb sync`: {describe_error(error)}"


def _chosen() -> dict[str, str]:
    from wandb.sdk import wandb_setup
    from wandb.sdk.lib import wbauth

    settings = wandb_setup.singleton().settings
    chosen = {"WANDB_ENTITY": settings.entity, FOLDERS_PROJECT: settings.project}
    if settings._noop or settings._offline:
        chosen["WANDB_MODE"] = "disabled" if settings._noop else "offline"
    else:
        host = chosen["WANDB_BASE_URL"] = settings.base_url
        login = wbauth.authenticate_session(
            host=host, source="lyot", prompt=False, update_session=False
        )
        chosen["WANDB_MODE"] = "online" if login else "offline"
        chosen["WANDB_API_KEY"] = getattr(login, "api_key", None)
    return {name: value for name, value in chosen.items() if value}


def _check_route(url: str) -> None:
    """Check that W&B's server gives any answer at all.

    This is done once for the sweep, as each run would wait long to find out.
    """
    try:
        urllib.request.urlopen(url, timeout=ANSWER_SECONDS).close()
    except OSError as error:
        cause = getattr(error, "reason", error)
        if not isinstance(error, urllib.error.HTTPError) and not isinstance(cause, ssl.SSLError):
            raise ConnectionError(f"{url} doesn't answer ({cause})") from None
