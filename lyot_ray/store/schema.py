"""The four tables. `docs/store.md` explains each column. A new one needs a default."""

import json
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

import pyarrow as pa

from lyot_ray.records import Outcome

FORMAT_VERSION = 1
FORMAT_KEY = b"lyot_ray.format"
THEN = ", then "
"""The text between the versions, or the machines, that have trained a run."""


@dataclass(frozen=True)
class RunRow:
    sweep: str
    run_id: str
    config_id: str
    arm: str
    varied: str
    seed: int
    profile: str
    curriculum: str
    loss: str
    staging: str
    gate: str | None
    threshold: float | None
    config: str
    max_epochs: int
    status: str
    reason: str | None = None
    epochs: int = 0
    steps: int = 0
    stage: int = 0
    warmup_steps: int = 0
    eval_acc: float | None = None
    test_acc: float | None = None
    test_n: int | None = None
    test_no_candidate: float | None = None
    train_seconds: float = 0.0
    parameters: int | None = None
    checkpoint: str | None = None
    best_checkpoint: str | None = None
    wandb_run_id: str | None = None
    code_version: str | None = None
    library_versions: str | None = None
    hardware: str | None = None
    heartbeat: datetime | None = None
    trained_steps: int = 0
    space_file: str | None = None
    flops: float | None = None
    guard: str | None = None
    tested_epoch: int | None = None
    test_thoughts: float | None = None
    test_tokens: float | None = None
    test_passes: float | None = None
    test_seconds: float | None = None
    test_batch_size: int | None = None
    test_hardware: str | None = None
    benchmarks: str | None = None

    @property
    def benchmark_scores(self) -> dict[str, dict[str, Any]]:
        """Each scored benchmark's `acc`, `n` and `left_out`, and the hash of its `questions`."""
        return dict(json.loads(self.benchmarks or "{}"))

    @property
    def has_begun(self) -> bool:
        """Whether it has a result to lose: an epoch, or the score of a run that trains none."""
        return bool(self.epochs) or self.test_acc is not None

    @property
    def forked_at(self) -> int:
        """How many of the run's epochs are its parent's."""
        return int((json.loads(self.config).get("fork") or {}).get("epoch", 0))

    @property
    def budget(self) -> int:
        """The run's budget in steps, once it has trained an epoch."""
        return self.max_epochs * self.steps // max(self.epochs, 1)

    @property
    def default_epoch(self) -> int:
        """The epoch that a plain RUN names: the tested one, or the last if none is tested yet."""
        return self.tested_epoch or self.epochs

    def ended(self, outcome: Outcome) -> Self:
        return replace(self, status=outcome.status, reason=outcome.reason)


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns, metadata={FORMAT_KEY: str(FORMAT_VERSION)})


def _arrow_type(annotation: object) -> pa.DataType:
    types = {str: pa.string(), int: pa.int64(), float: pa.float64()}
    python_type = getattr(annotation, "__args__", (annotation,))[0]
    return pa.timestamp("us", "UTC") if python_type is datetime else types[python_type]  # type: ignore[index]


SCHEMAS = {
    "runs": _schema(**{name: _arrow_type(kind) for name, kind in RunRow.__annotations__.items()}),
    "metrics": _schema(
        sweep=pa.string(),
        run_id=pa.string(),
        epoch=pa.int64(),
        step=pa.int64(),
        stage=pa.int64(),
        metric=pa.string(),
        value=pa.float64(),
        n=pa.int64(),
        chance=pa.float64(),
        ceiling=pa.float64(),
    ),
    "predictions": _schema(
        sweep=pa.string(),
        run_id=pa.string(),
        task=pa.int64(),
        prompt=pa.string(),
        answer=pa.string(),
        distractor=pa.string(),
        prediction=pa.string(),
        probability=pa.float64(),
        shown=pa.string(),
        correct=pa.bool_(),
        text=pa.string(),
        tokens=pa.int64(),
        thoughts=pa.int64(),
        passes=pa.int64(),
        benchmark=pa.string(),
    ),
    "evaluations": _schema(
        sweep=pa.string(),
        run_id=pa.string(),
        epoch=pa.int64(),
        tasks=pa.string(),
        drawn=pa.bool_(),
        thoughts=pa.int64(),
        depth=pa.int64(),
        acc=pa.float64(),
        no_candidate=pa.float64(),
        n=pa.int64(),
        untrained_ids=pa.int64(),
        untrained_positions=pa.int64(),
        shortcut=pa.string(),
        shortcut_acc=pa.float64(),
        hard_n=pa.int64(),
        hard_acc=pa.float64(),
        fixed_thoughts=pa.int64(),
        fixed_acc=pa.float64(),
        halt=pa.float64(),
        thoughts_used=pa.float64(),
        depth_trained=pa.bool_(),
        chance=pa.float64(),
        cut=pa.float64(),
        tokens=pa.float64(),
        passes=pa.float64(),
        seconds=pa.float64(),
        batch_size=pa.int64(),
        hardware=pa.string(),
        inference=pa.string(),
        samples=pa.int64(),
        temperature=pa.float64(),
        pass_at_k=pa.float64(),
        vote=pa.float64(),
        pass_at=pa.list_(pa.float64()),
    ),
}
