"""A sweep's folder in place of a search space: its arms are the configs that it holds."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os.path import expanduser, isdir

from lyot_ray.analysis.grids import config_labels
from lyot_ray.analysis.questions import load_comparisons
from lyot_ray.config.profiles import Settings
from lyot_ray.config.resolve import resolve
from lyot_ray.errors import InputError, unknown
from lyot_ray.runs.repeat import settings_of
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.identity import without_superseded
from lyot_ray.store.location import Location
from lyot_ray.store.queue import planned_runs
from lyot_ray.store.schema import RunRow
from lyot_ray.store.upgrade import RETIRED
from lyot_ray.sweep.planning.plan import PlannedRun, Planner
from lyot_ray.sweep.planning.rows import new_row
from lyot_ray.sweep.planning.space import SearchSpace


def sweep_at(name: str, endpoint: str | None) -> SweepFolder | None:
    """The sweep whose folder this is. A bare word is a space's name, whatever folders there are."""
    if "/" not in name or not (name.startswith("s3://") or isdir(expanduser(name))):
        return None
    root = Location.parse(name, endpoint)
    folder = SweepFolder(replace(root, path=root.path.rpartition("/")[0] or "/"), root.name)
    return folder if (root / "runs").exists() or folder.queue.exists() else None


@dataclass(frozen=True, kw_only=True)
class StoredSpace(SearchSpace):
    rows: Mapping[str, Sequence[RunRow]] = field(default_factory=dict)
    """The stored runs, by the label that stands for their arm here."""

    @classmethod
    def of(cls, folder: SweepFolder, names: Sequence[str]) -> "StoredSpace":
        """The space of the configs that answer to `names`, as in `compare`, or of all configs."""
        labels, rows = (
            config_labels(runs := without_superseded(planned_runs(folder))),
            defaultdict(list),
        )
        chosen = set() if names else set(labels)
        for name in names:
            exact = {key for key, label in labels.items() if str(label) == name}
            if not (found := exact or {k for k, label in labels.items() if label.answers_to(name)}):
                raise unknown("arm", name, map(str, labels.values()))
            chosen |= found
        for run in sorted(runs, key=lambda run: -run.max_epochs):
            if run.config_id in chosen:
                rows[str(labels[run.config_id])].append(run)
        arms = {label: settings_of(rows[label][0]) for label in sorted(rows)}
        seeds = sorted({run.seed for own in rows.values() for run in own})
        return cls(
            name=folder.name,
            arms=arms,
            seeds=seeds,
            profiles=[run.profile for run in runs[:1]],
            rows=rows,
            comparisons=[
                each for each in load_comparisons(folder) if {each.a, each.b} <= arms.keys()
            ],
        )

    @property
    def classes_file(self) -> str | None:
        return next((r.space_file for own in self.rows.values() for r in own if r.space_file), None)


class StoredPlanner(Planner):
    """A planner that keeps each config's arm name and seeds, unless the command gives others."""

    space: StoredSpace

    def plan(
        self, points: Sequence[Settings] | None = None, note: Callable[[str], None] | None = None
    ) -> list[PlannedRun]:
        runs = []
        for run in super().plan(points, note):
            first, *_ = stored = self.space.rows[run.row.arm]
            if self.choices.seeds is not None or run.row.seed in {row.seed for row in stored}:
                row = replace(run.row, arm=first.arm, varied=first.varied)
                runs.append(replace(run, row=row))
        for label, (first, *_) in self.space.rows.items():
            config = resolve(self.profile, self.space.arms[label])
            rebuilt = [new_row(config, self.sweep, first.arm, json.loads(first.varied))]
            assert self.store is not None
            if self.store.with_their_ids(config, rebuilt, ())[0].config_id != first.config_id:
                if retired := json.loads(first.config).get(RETIRED):
                    raise InputError(
                        f"{label} trained under {min(retired)}=run, a setting that is gone: fork "
                        "its runs to train them further, or choose the other arms with --arm"
                    )
                raise InputError(
                    f"{label} can't be rebuilt from its rows, as its profile, classes or files "
                    "have changed: continue it from its search space"
                )
        return runs

    def arm_of(self, stored: RunRow) -> str:
        return stored.arm

    def leaves_out(self, row: RunRow) -> bool:
        return True
