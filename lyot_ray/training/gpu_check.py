"""Whether a listed GPU can train. Its driver may be too old, or torch not built for its kind."""

import re
import shlex
import subprocess
import sys
from contextlib import suppress
from importlib import metadata

from lyot_ray.provenance import PACKAGE

PATIENCE_SECONDS = 300
OLDER_CUDA = "cu126"
WRONG_BUILD = r"too old|insufficient|no kernel image|ARCH_MISMATCH|not compiled with CUDA"
NEW_GPU = ", and CUDA 12.6 has no kernels for so new a GPU"
SMALL_CARD = {"model.n_embd": 64, "data.train_graphs": 10, "data.validation_graphs": 10}


def gpu_problem() -> str | None:
    """Why a step fails on this machine's GPU. Another process tries, as CUDA keeps its memory."""
    command = [sys.executable, "-m", __name__]
    try:
        tried = subprocess.run(
            command, cwd=PACKAGE.parent, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"a step didn't end within {PATIENCE_SECONDS} s"
    if tried.returncode == 0:
        return None
    problem = tried.stdout.strip() or f"a step ended its process, with code {tried.returncode}"
    if re.search(WRONG_BUILD, problem) and _is_blackwell_or_later():
        return problem + NEW_GPU
    return problem


def _is_blackwell_or_later() -> bool:
    """This asks nvidia-smi, since torch can't say with a driver that is too old for it."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.check_output(query, text=True, timeout=PATIENCE_SECONDS)
        return bool(re.search(r"^\d\d+\.", listed, re.MULTILINE))
    return False


def gpu_remedy(problem: str) -> str:
    """PyPI's torch is built for CUDA 13, which needs driver 580 and has no kernels for a V100."""
    version, _, build = metadata.version("torch").partition("+")
    if problem.endswith(NEW_GPU):
        return "To use it, install driver 580 or later, and keep to PyPI's build of torch."
    if build == OLDER_CUDA or not re.search(WRONG_BUILD, problem):
        return "To use it, see what `nvidia-smi` says of its driver and its free memory."
    command = [sys.executable, "-m", "pip", "install", f"torch=={version}+{OLDER_CUDA}"]
    command.append(f"--index-url=https://download.pytorch.org/whl/{OLDER_CUDA}")
    return f"To use it, install torch's build for CUDA 12.6:\n  {shlex.join(command)}"


def _try_a_step() -> int:
    try:
        import torch

        torch.cuda.init()  # the usual faults show here, before the slow imports
        from lyot_ray.config.resolve import resolve
        from lyot_ray.training.dry_run import DryRun

        DryRun(resolve("card", SMALL_CARD), "cuda")
    except Exception as error:
        print(re.split(r"\.\s|\n", str(error).strip())[0] or repr(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_try_a_step())
