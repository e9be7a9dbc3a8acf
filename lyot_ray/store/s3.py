"""Reaching a bucket, and telling an outage from a refusal."""

import logging
import re
import time
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from pyarrow import fs

T = TypeVar("T")

RETRY_PAUSE_SECONDS = 2.0

# pyarrow raises a plain OSError for all of S3's answers, so only its text tells them apart.
BAD_CREDENTIALS = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE|AUTHENTICATION|Token|HTTP status 40[13]"
)
BAD_REQUEST = re.compile(r"NO_SUCH_BUCKET|HTTP status (30[17]|40[045])")


@cache
def connect(bucket: str, endpoint: str | None, region: str | None) -> fs.FileSystem:
    """A bucket's file system, in the given region unless the server names another."""

    def in_region(name: str) -> fs.FileSystem:
        return fs.S3FileSystem(
            endpoint_override=endpoint,
            region=name,
            connect_timeout=5,
            request_timeout=60,
            allow_delayed_open=True,  # a small file then takes one PUT, not a multipart upload
        )

    if not (endpoint or region):
        return in_region(fs.resolve_s3_region(bucket))
    filesystem = in_region(region or "us-east-1")
    try:
        filesystem.get_file_info(bucket)
    except OSError as error:  # any other will come again, where it can be retried
        if elsewhere := re.search(r"bucket is located in '([\w-]+)'", str(error)):
            return in_region(elsewhere[1])
    return filesystem


def retried(action: Callable[[], T], place: str, patience: float) -> T:
    """Retry `action` through an outage of up to `patience` seconds.

    Asking again wouldn't change a refusal.
    """
    deadline, has_warned = time.monotonic() + patience, False
    while True:
        try:
            return action()
        except OSError as error:
            answer = str(error).rpartition("AWS Error")[2].strip()  # less the user's own path
            if isinstance(error, FileNotFoundError):
                raise
            if BAD_CREDENTIALS.search(answer):
                message = f"S3 refuses these credentials for {place}: {answer}"
                raise PermissionError(message) from None
            if BAD_REQUEST.search(answer) or time.monotonic() >= deadline:
                raise
            if not has_warned:
                message = f"warning: {place} fails, and is tried for {patience:g} s more: {answer}"
                logging.getLogger(__name__).warning(message)
            has_warned = True
            time.sleep(RETRY_PAUSE_SECONDS)
