"""Where a run's files lie in its sweep's folder."""

from collections import defaultdict
from collections.abc import Sequence

from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.location import Location
from lyot_ray.store.reading import files_by_key
from lyot_ray.store.schema import SCHEMAS, RunRow


def run_files(folder: SweepFolder, rows: Sequence[RunRow]) -> dict[str, list[Location]]:
    """Files and folders by run id, with any copies that a sync tool made. The row's come last."""
    found: dict[str, list[Location]] = defaultdict(list)
    logs = (folder.root / "wandb").children()
    for row in rows:
        own = (folder.checkpoints(row.run_id), folder.error_log(row.run_id))
        found[row.run_id] += [place for place in own if place.exists()]
        found[row.run_id] += [log for log in logs if f"-{row.run_id}-" in log.name]
    for table in reversed(SCHEMAS):
        for key, files in files_by_key(folder, table).items():
            found[key.partition("-")[0]] += reversed(files)
    return {row.run_id: found[row.run_id] for row in rows}
