"""A checkpoint's file on this machine, wherever it is kept."""

import hashlib
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from lyot_ray.errors import InputError
from lyot_ray.store.folder import by_epoch
from lyot_ray.store.location import Location

WEIGHTS_NAME, CONFIG_NAME = "model.safetensors", "config.json"
BESIDE_WEIGHTS = (CONFIG_NAME, "tokenizer.json", "tokenizer_config.json")
"""The other files of a transformers folder."""


def local_file(source: str) -> Path:
    """Takes a file, a run's or a transformers folder, `s3://...` or `hf://owner/repo/file`.

    A transformers model comes with its config beside it.
    """
    if source.startswith("hf://"):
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
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import parse_hf_uri

    try:
        uri = parse_hf_uri(source.rstrip("/"))
    except ValueError:
        form = "hf://[datasets/]OWNER/REPO[@REVISION]/FILE"
        raise InputError(f"{source}: a file on the Hugging Face Hub is {form}") from None

    def download(file: PurePosixPath) -> Path:
        try:
            return Path(
                hf_hub_download(uri.id, str(file), repo_type=uri.type, revision=uri.revision)
            )
        except Exception as error:  # the hub's own errors, and those of its HTTP client
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"can't download {file} of {source}: {cause}") from None

    file = PurePosixPath(uri.path_in_repo)
    if not file.name or source.endswith("/"):
        file /= WEIGHTS_NAME
    for name in BESIDE_WEIGHTS if file.name == WEIGHTS_NAME else ():
        with suppress(InputError):
            download(file.with_name(name))
    return download(file)
