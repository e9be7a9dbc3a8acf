"""Which code, libraries and hardware made a result. None of it names a path or a host."""

import hashlib
import json
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from lyot_ray import __version__

PACKAGE = Path(__file__).parent
LIBRARIES = ("torch", "transformers", "numpy", "ray", "pyarrow")


@cache
def code_version() -> str:
    """The release, a hash of the package's source, and the commit where one is known."""
    source = hashlib.sha256()
    for file in sorted(PACKAGE.rglob("*.py")):
        if "search_spaces" not in file.relative_to(PACKAGE).parts:
            source.update(file.read_bytes())
    version = f"{__version__}+{source.hexdigest()[:8]}"
    return f"{version} (git {commit})" if (commit := _commit()) else version


def _commit() -> str | None:
    if (PACKAGE.parent / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "describe", "--always", "--dirty"]
            run = subprocess.run(command, cwd=PACKAGE, capture_output=True, text=True, check=True)
            return run.stdout.strip()
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = json.loads(metadata.distribution("lyot-ray").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"][:7])
    return None


@cache
def library_versions() -> str:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return json.dumps(versions)


def processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
