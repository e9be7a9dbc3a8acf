"""Scores a run that has ended, from its tested weights, and trains nothing."""

import json
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from lyot_ray.checkpoints.format import Checkpoint
from lyot_ray.checkpoints.retention import RunCheckpoints
from lyot_ray.config.run_config import RunConfig
from lyot_ray.limits import usable_cores
from lyot_ray.model.config import WIDE_FROM
from lyot_ray.model.devices import chosen_device
from lyot_ray.records import FINISHED, EpochRecord
from lyot_ray.store.folder import SweepFolder, by_epoch
from lyot_ray.store.reading import read_whole_file
from lyot_ray.store.row_writer import RowWriter
from lyot_ray.store.schema import RunRow
from lyot_ray.training.loop import Trainer
from lyot_ray.training.process import process_prepared
from lyot_ray.training.recorder import Recorder
from lyot_ray.training.state import RunState
from lyot_ray.training.testing import scored_benchmarks


def rebuild_scores(config: RunConfig, folder: SweepFolder, row: RunRow) -> bool:
    """Write an ended run's metrics and predictions again. Returns whether its checkpoint could."""
    checkpoint = RunCheckpoints(folder, row.run_id).load_newest()
    tested = by_epoch(folder.checkpoints(row.run_id)).get(row.default_epoch)
    if checkpoint is None or len(checkpoint.history) != row.epochs or tested is None:
        return False
    with process_prepared(config):
        (state := RunState.initial(config)).restore(checkpoint)
        state.ema.load_weights(Checkpoint.read(tested).weights)
        result = Trainer(state).test(with_benchmarks=row.status in FINISHED)
        Recorder(folder, row, state).write_scores(result)
    if (benchmarks := result.benchmarks_column()) != row.benchmarks:
        RowWriter(folder, row).update(benchmarks=benchmarks)
    return True


def add_benchmarks(
    config: RunConfig, folder: SweepFolder, row: RunRow, names: Collection[str]
) -> bool:
    """Scores those benchmarks, in place of any of their names. Returns whether it had weights."""
    if (tested := by_epoch(folder.checkpoints(row.run_id)).get(row.default_epoch)) is None:
        return False
    threads = config.hardware.threads or (usable_cores() if config.model.n_embd >= WIDE_FROM else 1)
    with process_prepared(config.with_threads(threads)):
        state = RunState.initial(config, chosen_device(None, config.model.n_embd))
        state.restore(Checkpoint.read(tested))
        result = scored_benchmarks(config, state.ema, state.lineage, names)

    def others(table: str, column: str, pattern: str) -> pa.Table:
        stored = read_whole_file(folder.file(table, row.run_id), table)
        own = pc.struct_field(pc.extract_regex(stored[column], pattern), "name")
        return stored.filter(pc.invert(pc.is_in(own, pa.array(names))))

    if folder.file("predictions", row.run_id).exists():
        kept = others("predictions", "benchmark", "(?P<name>.*)")
        folder.write_predictions(row.run_id, result.predictions, after=kept)
    if folder.file("metrics", row.run_id).exists():
        record = EpochRecord(row.epochs, row.steps, row.stage, result.scores)
        kept = others("metrics", "metric", "^test/(?P<name>.*)/")
        folder.write_metrics(row.run_id, [record], after=kept)
    settings, files = json.loads(row.config), config.task.settings()["benchmarks"]
    settings["task"]["benchmarks"] = (settings["task"].get("benchmarks") or {}) | files
    RowWriter(folder, row).update(
        config=json.dumps(settings), benchmarks=result.benchmarks_column(row.benchmark_scores)
    )
    return True
