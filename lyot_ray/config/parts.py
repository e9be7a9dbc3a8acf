"""The groups of settings in a run's config that are no variants."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, model_validator

from lyot_ray.config.optimizers import Muon, Optimizer
from lyot_ray.fingerprint import file_fingerprint
from lyot_ray.settings import SOURCE, Config
from lyot_ray.store.fetch import local_file

MOST_ROWS = 65_536


class DataConfig(Config):
    node_ids: int = Field(31, ge=4, le=4096)
    id_pool: int | None = Field(None, ge=4)
    train_graphs: int | None = Field(10_000, ge=1, le=1_000_000)
    validation_graphs: int = Field(1000, ge=10, le=100_000)
    test_graphs: int = Field(1000, ge=10, le=100_000)


class InitialWeights(Config):
    """Start from any `checkpoint` that `lyot predict` takes, or from another `arm`'s best.

    Its `source` is the file's hash, or the id of that arm's config, which planning fills in.
    """

    paths: ClassVar[tuple[str, ...]] = ("checkpoint",)
    checkpoint: str = ""
    arm: str | None = None
    arm_epochs: int | None = Field(None, ge=1)
    """The budget of `arm`, which planning fills in, as a larger one may give other weights."""
    named: str | None = None
    """What the user called the checkpoint, by which a run that has begun knows it again."""
    _source: str = ""

    @model_validator(mode="wrap")
    @classmethod
    def _with_its_hash(cls, given: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        """Add the checkpoint's hash. Stored settings have it already, and may outlive the file."""
        if not isinstance(given, dict):
            return build(given)
        if bool(given.get("checkpoint")) == bool(given.get("arm")):
            raise ValueError("it takes either a checkpoint or an arm")
        if SOURCE not in given and isinstance(given.get("checkpoint") or None, str | Path):
            file = local_file(str(given["checkpoint"]))
            given = given | {"checkpoint": str(file), SOURCE: file_fingerprint(file)}
        built = build(given)
        built._source = given.get(SOURCE, "")
        return built

    def source(self) -> str:
        return self._source


class Fork(Config):
    """Go on from the whole state of another run. A space writes it as `RUN@EPOCH`."""

    run: str
    epoch: int = Field(ge=1)
    sweep: str | None = None
    """Where to look for the run first. Its id says what it computed, wherever it is."""
    named: str | None = None


class WarmupConfig(Config):
    """Learning to copy before any graph is seen."""

    length: int = Field(72, ge=8)
    batch_size: int = Field(16, ge=1, le=MOST_ROWS)
    optimizer: Optimizer = Muon(lr=1e-3, matrix_lr=4e-3, weight_decay=0)
    accuracy: float = Field(0.9, gt=0, le=1)
    max_steps: int = Field(1500, ge=1)


class HardwareConfig(Config):
    """What each worker takes, and how it runs a step."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int | None = Field(None, ge=1, le=4096)
    """A worker's threads. None is one, or for a wide model its share of the machine's cores."""
    gpu_share: float = Field(1.0, gt=0, le=1)
    """The least of a GPU that a run gets. Runs share one only when they outnumber the GPUs."""
    compile: bool = False
    cuda_graph: bool = False
    tokens_at_once: int | None = Field(None, ge=1)
    """The most tokens in one pass: a larger batch runs in parts.

    None is the whole batch, but for a pretrained model on a CPU, or past a GPU's memory.
    """


class LoggingConfig(Config):
    wandb: Literal["auto", "offline", "off"] = "auto"
    wandb_project: str = Field("lyot-ray", min_length=1)
    checkpoint_every: int | None = Field(None, ge=1)
    """Epochs between checkpoints. None is as often as fits in a twentieth of the run's time."""
    keep_every: int | None = Field(None, ge=1)
    """Every so many epochs, a checkpoint is saved and stays until `lyot rm` deletes it."""
