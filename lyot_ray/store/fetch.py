"""A checkpoint's file on this machine, wherever it is kept."""

import hashlib
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lyot_ray.errors import InputError
from lyot_ray.store.folder import by_epoch
from lyot_ray.store.location import Location

WEIGHTS_NAME, CONFIG_NAME = "model.safetensors", "config.json"
"""The two files of a transformers folder."""


def local_file(source: str) -> Path:
    """Takes a file, a run's or a transformers folder, `s3://...` or `hf://owner/repo/file`.

    A transformers model comes with its config beside it.
    """
    if source.startswith("hf://"):
        if source.endswith(f"/{WEIGHTS_NAME}"):
            with suppress(InputError):
                _from_hub(source.removesuffix(WEIGHTS_NAME) + CONFIG_NAME)
        return _from_hub(source)
    location = Location.parse(source)
    if not location.exists():
        raise InputError(f"there is no checkpoint at {source}")
    if location.filesystem.get_file_info(location.path).is_file is False:
        saved = by_epoch(location)
        location = saved[max(saved)] if saved else location / WEIGHTS_NAME
        if not location.exists():
            raise InputError(f"{source} is a folder with no checkpoints of a run in it")
    return _from_s3(location) if location.on_s3 else Path(location.path)


def _from_s3(location: Location) -> Path:
    config = replace(location, path=location.path.rpartition("/")[0]) / CONFIG_NAME
    wanted = [location, config] if location.name == WEIGHTS_NAME and config.exists() else [location]
    contents = {file.name: file.read() for file in wanted}
    digest = hashlib.sha256(b"".join(contents.values())).hexdigest()[:16]
    copies = Location(tempfile.gettempdir()) / f"lyot-copy-{digest}"
    for name, content in contents.items():
        (copies / name).write(content, Location(tempfile.gettempdir()))
    return Path((copies / location.name).path)


def _from_hub(source: str) -> Path:
    from huggingface_hub import hf_hub_download

    parts = source.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise InputError(f"{source}: a file on the Hugging Face Hub is hf://OWNER/REPO/FILE")
    try:
        return Path(hf_hub_download(f"{parts[0]}/{parts[1]}", parts[2]))
    except Exception as error:  # the hub's own errors, and those of its HTTP client
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"can't download {source}: {cause}") from None
