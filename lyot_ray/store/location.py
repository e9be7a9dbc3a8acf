"""A path on a disk or on S3, whose files appear whole or not at all."""

import os
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import parse_qs, urlencode, urlsplit

import pyarrow as pa
from pyarrow import fs

from lyot_ray.errors import InputError
from lyot_ray.store import s3

T = TypeVar("T")


@dataclass(frozen=True)
class Location:
    """A file or a folder.

    `path` is absolute, or `bucket/key` on S3. An outage is retried for `patience` seconds.
    """

    path: str
    on_s3: bool = False
    endpoint: str | None = None
    region: str | None = None
    patience: float = 0.0

    @classmethod
    def parse(cls, text: str | os.PathLike[str], endpoint: str | None = None) -> Self:
        text = os.fspath(text)
        scheme, separator, rest = text.partition("://")
        if not separator or scheme == "file":
            return cls(str(Path(os.path.expanduser(rest if separator else text)).absolute()))
        if scheme != "s3":
            raise InputError(f"{text}: results go to a folder or to s3://BUCKET/PREFIX")
        parts = urlsplit(text)
        if not parts.netloc or "@" in parts.netloc:
            raise InputError("an S3 path is s3://BUCKET/PREFIX, with keys in the environment")
        options = {key: values[-1] for key, values in parse_qs(parts.query).items()}
        if host := options.get("endpoint_override"):
            endpoint = host if "://" in host else f"{options.get('scheme', 'https')}://{host}"
        endpoint = endpoint or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
        region = options.get("region") or os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
        return cls((parts.netloc + parts.path).rstrip("/"), True, endpoint, region)

    def __str__(self) -> str:
        return f"s3://{self.path}" if self.on_s3 else self.path

    @property
    def address(self) -> str:
        """Text that `parse` turns back into this place, on the same server."""
        options = {"endpoint_override": self.endpoint, "region": self.region}
        query = urlencode({key: value for key, value in options.items() if value})
        return f"{self}?{query}" if query else str(self)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def filesystem(self) -> fs.FileSystem:
        if self.on_s3:
            return s3.connect(self.path.partition("/")[0], self.endpoint, self.region)
        return fs.LocalFileSystem()

    def exists(self) -> bool:
        info = self._retried(lambda: self.filesystem.get_file_info(self.path))
        return bool(info.type != fs.FileType.NotFound)

    def check_usable(self) -> None:
        """Refuse a place that could never hold results, before any work is done."""
        if self.on_s3:
            bucket = replace(self, path=self.path.partition("/")[0])
            if not self.children():
                with suppress(PermissionError):  # credentials may be limited to a prefix
                    if not bucket.exists():
                        raise InputError(f"the bucket {bucket} doesn't exist")
        else:
            nearest = next(p for p in (Path(self.path), *Path(self.path).parents) if p.exists())
            if not nearest.is_dir():
                raise InputError(f"{nearest} is a file, so it can't hold results")

    def children(self) -> list[Self]:
        """What a folder holds, in order of name, less hidden files."""
        selector = fs.FileSelector(self.path, allow_not_found=True)
        entries = self._retried(lambda: self.filesystem.get_file_info(selector))
        names = sorted(entry.base_name for entry in entries)
        return [self / name for name in names if not name.startswith(".")]

    def sizes(self) -> dict[str, int]:
        """The bytes of this file, or of every file at any depth in this folder, by path."""
        if self.on_s3 or not os.path.isdir(self.path):
            own = self._retried(lambda: self.filesystem.get_file_info(self.path))
            within = fs.FileSelector(self.path, allow_not_found=True, recursive=True)
            found = (
                [own]
                if own.is_file
                else self._retried(lambda: self.filesystem.get_file_info(within))
            )
            return {each.path: each.size for each in found if each.is_file}
        sizes = {}
        for folder, _, names in os.walk(self.path):  # pyarrow would follow W&B's links
            for path in (f"{folder}/{name}" for name in names):
                with suppress(FileNotFoundError):  # a live run drops its older checkpoints
                    sizes[path] = os.lstat(path).st_size
        return sizes

    def modified(self) -> datetime | None:
        info = self._retried(lambda: self.filesystem.get_file_info(self.path))
        return info.mtime if info.is_file else None

    def read(self) -> bytes:
        def attempt() -> bytes:
            with self.filesystem.open_input_stream(self.path, compression=None) as file:
                return bytes(file.read())

        # pyarrow's stream sets aside megabytes for each read, which a small file pays for.
        return self._retried(attempt) if self.on_s3 else Path(self.path).read_bytes()

    def read_start(self, most_bytes: int) -> bytes:
        def attempt() -> bytes:
            with self.filesystem.open_input_file(self.path) as file:
                return bytes(file.read(min(most_bytes, file.size())))

        return self._retried(attempt)

    def write(self, content: bytes, temporary: "Location") -> None:
        """Replace the file by an upload, or by a rename from `temporary`, which no reader lists."""
        if self.on_s3:
            return self._retried(lambda: self._put(content))
        target, draft = Path(self.path), Path(temporary.path, uuid.uuid4().hex)
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def delete(self) -> None:
        """Remove a file or a whole folder, if it is there."""

        def attempt() -> None:
            kind = self.filesystem.get_file_info(self.path).type
            if kind == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path)
            elif kind == fs.FileType.File:
                self.filesystem.delete_file(self.path)

        self._retried(attempt)

    def _put(self, content: bytes) -> None:
        def upload() -> None:
            with self.filesystem.open_output_stream(self.path, compression=None) as file:
                file.write(pa.py_buffer(content))

        # Closing publishes whatever was written, so Ctrl-C mustn't get between. No thread gets it.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(upload).result()

    def _retried(self, action: Callable[[], T]) -> T:
        return s3.retried(action, str(self), self.patience) if self.on_s3 else action()
