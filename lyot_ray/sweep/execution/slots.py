"""How many runs train at once, by cores, GPUs and memory."""

from collections.abc import Sequence
from dataclasses import replace

from lyot_ray.config.run_config import RunConfig
from lyot_ray.sweep.cluster.capacity import Capacity, Node
from lyot_ray.sweep.execution.memory import local_trials, trials_on_a_head
from lyot_ray.sweep.execution.runtime import Runtime

NO_LIMIT = 1 << 30


class Slots:
    """There is room for the widest of `configs` in each."""

    def __init__(self, capacity: Capacity, configs: Sequence[RunConfig], runtime: Runtime) -> None:
        self.capacity, self._is_local = capacity, runtime.address is None
        asked = {
            (c.hardware, c.workers): (capacity.worker_resources(c), c.workers) for c in configs
        }
        self._asked = list(asked.values())
        self.on_gpu = any("GPU" in resources for resources, _ in self._asked)
        self._in_memory = trials_on_a_head()
        if self._is_local:
            forked = runtime.forks(on_gpu=self.on_gpu)
            self._in_memory = local_trials(configs, forked=forked, on_gpu=self.on_gpu)
        self.most_at_once = 1
        self.recount(capacity)

    def recount(self, capacity: Capacity) -> None:
        """A cluster's nodes come and go. What each run asks for stays."""
        room = max(1, min(capacity.room_for(*each) for each in self._asked))
        self.at_once, self.is_short_of_memory = min(room, self._in_memory), self._in_memory < room
        self.most_at_once = max(self.most_at_once, self.at_once)

    @property
    def trials(self) -> int:
        """On a machine's cores, one more stands by, to do its imports while the others train."""
        has_standby = self._is_local and not self.on_gpu and self._in_memory > self.at_once
        return self.at_once + has_standby

    @property
    def places(self) -> int:
        """On a cluster, whichever run gets a node trains."""
        return self.at_once if self._is_local else NO_LIMIT

    def private_node(self) -> Node:
        """This machine, with cores for the trial that stands by."""
        widest = max(resources["CPU"] * workers for resources, workers in self._asked)
        node = self.capacity.nodes[0]
        return replace(node, cpus=node.cpus + (self.trials - self.at_once) * widest)
