"""A checkpoint's file on this machine, wherever it is kept."""

import hashlib
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from lyot_ray import hub
from lyot_ray.errors import InputError
from lyot_ray.records import LINEAGE_NAME, MODULES_NAME
from lyot_ray.store.folder import by_epoch
from lyot_ray.store.location import Location

WEIGHTS_NAME, CONFIG_NAME = "model.safetensors", "config.json"
TOKENIZER_NAMES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
BESIDE_WEIGHTS = (CONFIG_NAME, *TOKENIZER_NAMES, LINEAGE_NAME, MODULES_NAME)
"""The other files of a transformers folder."""


def local_file(source: str) -> Path:
    """Takes a file, a run's or a transformers folder, `s3://...` or `hf://owner/repo/file`.

    A transformers model comes with its config beside it.
    """
    if source.startswith(hub.PREFIX):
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
    folder = replace(location, path=location.path.rpartition("/")[0])
    beside = (folder / name for name in BESIDE_WEIGHTS if location.name == WEIGHTS_NAME)
    contents = {file.name: file.read() for file in (location, *filter(Location.exists, beside))}
    digest = hashlib.sha256(b"".join(contents.values())).hexdigest()[:16]
    copies = Location(tempfile.gettempdir()) / f"lyot-copy-{digest}" / location.path.split("/")[-2]
    for name, content in contents.items():
        (copies / name).write(content, Location(tempfile.gettempdir()))
    return Path((copies / location.name).path)


def _from_hub(source: str) -> Path:
    file = PurePosixPath(hub.path_in_repository(source))
    if not file.name or source.endswith("/"):
        file /= WEIGHTS_NAME
    if file.name == WEIGHTS_NAME:
        for name in BESIDE_WEIGHTS:
            with suppress(InputError):
                hub.download(source, str(file.with_name(name)))
    return hub.download(source, str(file))
