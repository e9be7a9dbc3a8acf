"""Files on the Hugging Face Hub, and what its errors mean."""

from functools import cache
from os.path import expanduser
from pathlib import Path
from typing import Any

from lyot_ray.errors import InputError

PREFIX = "hf://"


def path_in_repository(address: str) -> str:
    return str(_parsed(address).path_in_repo)


def download(address: str, file: str) -> Path:
    """Fetches a file of the repository that the address names, or finds it in the Hub's cache."""
    from huggingface_hub import hf_hub_download

    uri = _parsed(address)
    try:
        return Path(hf_hub_download(uri.id, file, repo_type=uri.type, revision=uri.revision))
    except Exception as error:  # the Hub's own errors, and those of its HTTP client
        raise InputError(f"can't download {file} of {address}: {cause_of(error)}") from None


def local_path(place: str | Path) -> Path:
    """Where a user's file is on this machine. One on the Hub is downloaded first."""
    if str(place).startswith(PREFIX):
        return _downloaded_once(str(place))
    return Path(expanduser(place))


def cause_of(error: BaseException) -> str:
    """The Hub's own answer behind an error, which libraries wrap in advice of their own."""
    from huggingface_hub import errors

    link: BaseException | None = error
    while link is not None:
        if isinstance(link, errors.GatedRepoError):
            return "its repository is gated: accept the terms on its page, and run `hf auth login`"
        if isinstance(link, errors.RevisionNotFoundError):
            return "its repository has no such revision"
        if isinstance(link, errors.RepositoryNotFoundError):
            return "the Hub has no such repository, or shows it only after `hf auth login`"
        if isinstance(link, errors.RemoteEntryNotFoundError):
            return "its repository has no such file"
        if isinstance(link, errors.HfHubHTTPError):
            return f"the Hub answered with status {link.response.status_code}"
        link = link.__cause__ or link.__context__
    return str(error).strip().partition("\n")[0]


@cache
def _downloaded_once(address: str) -> Path:
    if not (file := path_in_repository(address)):
        raise InputError(f"{address} is a repository: add the path of one file in it")
    return download(address, file)


def _parsed(address: str) -> Any:
    from huggingface_hub.utils import parse_hf_uri

    try:
        return parse_hf_uri(address.rstrip("/"))
    except ValueError:
        form = "hf://[datasets/]OWNER/REPO[@REVISION]/FILE"
        raise InputError(f"{address}: a file on the Hugging Face Hub is {form}") from None
