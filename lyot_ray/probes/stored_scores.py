"""`eval`: scores runs and other models, and keeps each run's scores in its sweep."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from lyot_ray.analysis.labels import config_label
from lyot_ray.analysis.statistics import interval_across_tasks
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.errors import warn
from lyot_ray.evaluation.timing import Timing, scoring_hardware
from lyot_ray.model.devices import chosen_device
from lyot_ray.probes.baselines import load_pretrained
from lyot_ray.probes.generalisation import Evaluation, Record, Request
from lyot_ray.probes.loading import load_run, on_device, ready
from lyot_ray.records import Status
from lyot_ray.runs.lookup import Pretrained, StoredRun
from lyot_ray.store.upkeep import bring_up_to_date

Subject = StoredRun | Pretrained | str
"""A run, a pretrained model, or the address of a checkpoint."""
BY_DEPTH = ("depth", "acc", "n", "thoughts_used")


def evaluate_models(
    subjects: Sequence[Subject],
    request: Request,
    progress: Callable[[str], None],
    device: str | None = None,
) -> list[Record]:
    """A record for each model and number of thoughts. All are checked before any is scored."""
    chosen_device(device, 0)  # raises before a long load
    kept = [each for each in subjects if not _is_skipped(each)] or subjects
    if len(kept) < len(subjects):
        warn(f"left out {len(subjects) - len(kept)} skipped run(s)")

    @lru_cache(maxsize=1)  # of several models, each is loaded twice, so that few are in memory
    def checked(place: int) -> list[Evaluation]:
        return Evaluation.all_of(_loaded(kept[place], request, device), request)

    every = (each for place in reversed(range(len(kept))) for each in checked(place))
    for warning in dict.fromkeys(warning for each in every for warning in each.warnings()):
        warn(warning)
    for folder in {each.folder for each in kept if isinstance(each, StoredRun)}:
        with suppress(OSError):  # its first new file will say so
            bring_up_to_date(folder, ["evaluations"])
    records = []
    for place, subject in enumerate(kept):
        progress(f"{place + 1}/{len(kept)}: scoring {subject}...")
        records += [_scored(subject, each) for each in checked(place)]
    return records


def _is_skipped(subject: Subject) -> bool:
    return isinstance(subject, StoredRun) and subject.row.status == Status.SKIPPED


def _loaded(subject: Subject, request: Request, device: str | None) -> TrainedModel:
    if isinstance(subject, Pretrained):
        return on_device(load_pretrained(subject, request.inference), device)
    if isinstance(subject, str):
        return ready(TrainedModel.load(subject), request.inference, device)
    model = replace(load_run(subject), name=f"the run {subject}")
    return ready(model, request.inference, device)


def _scored(subject: Subject, evaluation: Evaluation) -> Record:
    whole, *depths = rows = evaluation.rows(timing := Timing())
    names: Record = {"sweep": None, "run_id": None, "epoch": evaluation.model.epoch}
    if isinstance(subject, StoredRun):
        row = subject.row
        names |= {"sweep": row.sweep, "run_id": row.run_id}
        _keep(subject, [names | each for each in rows], evaluation, timing)
        label = config_label(row) + (f" @{subject.epoch}" if subject.epoch else "")
        names |= {"arm": row.arm, "label": label, "seed": row.seed}
    else:
        names |= {"arm": str(subject), "label": str(subject), "seed": None}
    low, high = interval_across_tasks(whole["acc"], whole["n"])
    return {
        **names,
        **{key: value for key, value in whole.items() if key != "depth"},
        **{"low": low, "high": high, "most_thoughts": int(evaluation.thoughts.max())},
        "by_depth": [{key: each[key] for key in BY_DEPTH} for each in depths],
    }


def _keep(run: StoredRun, rows: list[Record], evaluation: Evaluation, timing: Timing) -> None:
    rows = [each | {"drawn": evaluation.held_out.drawn} for each in rows]
    if timing.rows:
        rows[0]["seconds"] = timing.seconds / rows[0]["n"]
        rows[0]["batch_size"] = timing.batch_size
        rows[0]["hardware"] = scoring_hardware(evaluation.model.model.device)
    try:
        run.folder.write_evaluation(rows, is_latest=run.epoch in (None, run.row.default_epoch))
    except OSError as error:
        warn(f"the scores of {run} aren't kept, as the store can't be written: {error}")
