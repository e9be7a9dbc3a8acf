"""Commands that meet a full disk."""

from pathlib import Path

import pytest
from helpers import TINY

import lyot_ray

pytestmark = pytest.mark.slow


def fill(leaving=0):
    with pytest.raises(OSError, match="No space"):
        Path("results/filler").write_bytes(bytes(9 << 20))
    with open("results/filler", "r+b") as filler:
        filler.truncate(Path("results/filler").stat().st_size - leaving)


@pytest.mark.parametrize("options", [[], ["--checkpoints"]], ids=str)
def test_rm_frees_space(small_disk, lyot, options):
    rows = [lyot_ray.train({**TINY, "seed": seed}) for seed in range(2)]
    fill()
    assert lyot("rm", "python/default/0", "--yes", *options).code == 0
    assert [Path(row.checkpoint).exists() for row in rows] == [False, True]


@pytest.mark.parametrize("out", ["results/new/model", "results/model.pt"])
def test_a_failed_export_leaves_nothing(small_disk, lyot, barely_trained, out):
    fill(leaving=16 << 10)
    assert lyot("export", barely_trained.checkpoint, "--out", out).is_refusal("No space")
    assert [file.name for file in Path("results").iterdir()] == ["filler"]
    Path("results/filler").unlink()
    assert lyot("export", barely_trained.checkpoint, "--out", out).code == 0
