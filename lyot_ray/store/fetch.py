"""A checkpoint's file on this machine, wherever it is kept."""

import hashlib
import tempfile
from pathlib import Path

from lyot_ray.records import InputError
from lyot_ray.store.location import Location


def local_file(source: str) -> Path:
    """Takes a file, a run's folder of checkpoints, `s3://...` or `hf://owner/repo/file`."""
    if source.startswith("hf://"):
        return _from_hub(source)
    location = Location.parse(source)
    if not location.exists():
        raise InputError(f"there is no checkpoint at {source}")
    if location.filesystem.get_file_info(location.path).is_file is False:
        saved = [file for file in location.children() if file.name.startswith("epoch-")]
        if not saved:
            raise InputError(f"{source} is a folder with no checkpoints of a run in it")
        location = max(saved, key=lambda file: (len(file.name), file.name))
    if not location.on_s3:
        return Path(location.path)
    content = location.read()
    copy = Path(tempfile.gettempdir(), f"lyot-{hashlib.sha256(content).hexdigest()[:16]}")
    Location(str(copy)).write(content, Location(tempfile.gettempdir()))
    return copy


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
