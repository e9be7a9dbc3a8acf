"""Finds the errors that a config's other seeds would only repeat."""

from collections import defaultdict

from lyot_ray.records import Status
from lyot_ray.store.schema import RunRow

ENOUGH = 2


class RepeatedErrors:
    def __init__(self) -> None:
        self._failed: dict[tuple[str, str | None], list[RunRow]] = defaultdict(list)

    def add(self, row: RunRow) -> list[RunRow]:
        """The seeds of this run's config that failed as it did, once there are enough."""
        if row.status != Status.FAILED:
            return []
        alike = self._failed[row.config_id, row.reason]
        alike.append(row)
        return alike if len(alike) >= ENOUGH else []
