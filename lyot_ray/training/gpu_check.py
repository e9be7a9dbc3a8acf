"""Whether a listed GPU can train. Its driver may be too old, or torch not built for its kind."""

import subprocess
import sys

from lyot_ray.provenance import PACKAGE

PATIENCE_SECONDS = 300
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
    return tried.stdout.strip() or f"a step ended its process, with code {tried.returncode}"


def _try_a_step() -> int:
    try:
        import torch

        torch.cuda.init()  # the usual faults show here, before the slow imports
        from lyot_ray.config.resolve import resolve
        from lyot_ray.training.rehearsal import rehearse

        rehearse(resolve("card", SMALL_CARD), "cuda")
    except Exception as error:
        print(str(error).strip().partition("\n")[0] or repr(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_try_a_step())
