"""Graph families: each draws rooted components, and a task pairs one with its twin."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import count as numbers
from itertools import islice, pairwise
from typing import ClassVar, NamedTuple, NoReturn

import numpy as np
from pydantic import Field

from lyot_ray.errors import InputError
from lyot_ray.fingerprint import short_hash
from lyot_ray.tasks.examples import ABSENT, Bools, Ints, MaxLengths, pick
from lyot_ray.tasks.graph_sampler import GraphSampler
from lyot_ray.tasks.graphs import Graphs, distances, prompt_length
from lyot_ray.tasks.task import SAMPLE_SIZE, Task
from lyot_ray.tasks.vocabulary import SYMBOLS, Vocabulary
from lyot_ray.tasks.words import Example


class Size(NamedTuple):
    """The most nodes, edges and hops that a task can have, its twin included."""

    nodes: int
    edges: int
    depth: int


class Family(Task):
    """A kind of graph. Subclass it, set `name`, and write `size` and `components`.

    Annotated attributes are options. A task is one component and an unreachable copy of it, under
    shuffled ids, with a deepest node as the target. Draw at random only with `rng`.
    """

    @abstractmethod
    def size(self) -> Size:
        """The most that a task can have, its twin included."""

    @abstractmethod
    def components(self, count: int, rng: np.random.Generator) -> Ints:
        """Edges [graph, edge, (from, to)], with node 0 as the root. One graph stands for all.

        A graph with fewer edges fills up with (-1, -1).
        """

    def draw(self, count: int, rng: np.random.Generator, node_ids: int) -> Graphs:
        """Tasks before their ids and edges are shuffled. The target is a deepest node."""
        half = self.size().nodes // 2
        component = np.asarray(self.components(count, rng))
        self._check_components(component, count)
        twin = np.where(component == ABSENT, ABSENT, component + half)
        edges = np.concatenate([component, twin], axis=1)
        distance = distances(component, np.zeros(len(component), np.int64), half)
        may_be_target = self._may_be_target(distance)
        depths = distance[may_be_target]
        if not 1 <= depths.min() <= depths.max() <= self.size().depth:
            raise InputError(
                f"the {self.name} family drew a graph whose depth isn't 1 to size().depth"
            )
        target = pick(np.broadcast_to(may_be_target, (count, half)), rng)
        # A family of one shape has a handful of tasks: search each once, and repeat the result.
        repeats: Ints | slice = slice(None)
        if len(component) == 1:
            target, repeats = np.unique(target, return_inverse=True)
            edges = edges.repeat(len(target), axis=0)
        tasks = Graphs.from_edges(edges, np.zeros_like(target), target, target + half, node_ids)
        tasks.twin[:, :half] = np.arange(half, 2 * half)
        return tasks[repeats]

    def sample(self) -> Graphs:
        """A thousand tasks, which are the same every time."""
        return self.draw(1000, np.random.default_rng(0), self.size().nodes)

    def words(self) -> list[str]:
        return [*map(str, range(self.size().nodes)), *SYMBOLS]

    def example(self, rng: np.random.Generator) -> Example:
        """One task as words. Training doesn't call this, but draws whole arrays."""
        one = self.sampler_for(Vocabulary(nodes := self.size().nodes), nodes).fresh(1, rng)
        one, hops = one.reordered(rng), range(1, one.depth[0] + 1)
        valid = [np.flatnonzero(one.frontier(hop)).tolist() for hop in hops]
        steps = one.chain(len(hops), rng).words[0].tolist()
        return Example(one.table()["prompt"][0].split(), steps, steps[-1], valid)

    def max_lengths(self) -> MaxLengths:
        return MaxLengths((size := self.size()).depth, size.depth, 1, prompt_length(size.edges), 1)

    def spelled_in(self, tokens: Vocabulary) -> NoReturn:
        raise InputError(
            f"a pretrained model reads text, and the task {self.name} has graphs: "
            "set task=texts and task.train=FILE, or choose a task of words"
        )

    def examples_hash(self) -> str:
        graphs = self.draw(SAMPLE_SIZE, np.random.default_rng(0), self.fewest_ids())
        return short_hash([graphs.edges.tolist(), graphs.target.tolist()])

    def fewest_ids(self) -> int:
        return self.size().nodes

    def vocabulary_for(self, node_ids: int) -> Vocabulary:
        return Vocabulary(node_ids)

    def sampler_for(self, vocabulary: Vocabulary, pool: int) -> GraphSampler:
        if vocabulary.words:
            raise InputError(f"a model of words can't read the graphs of {self.name}")
        return GraphSampler(self, vocabulary.node_ids, pool)

    def check_use(self, graph_settings: Iterable[str], *, thinks_by_depth: bool) -> None:
        """Accept every setting, since a graph suits them all."""

    def harder_tasks(self, node_ids: int) -> Iterator["Star"]:
        """Longer arms, then more of them at the greatest length that the ids allow."""
        depth = self.size().depth
        if isinstance(self, Star):
            arms = self.arms
        elif isinstance(self, Chain):
            arms = 1
        else:
            arms = 2
        stars = [Star(arms=arms, length=depth + extra) for extra in (1, 2, 4)]
        for wider in (arms + 1, arms + 2, arms + 4):
            if length := min(depth, (node_ids // 2 - 1) // wider):
                stars.append(Star(arms=wider, length=length))
        return (star for star in stars if star.size().nodes <= node_ids)

    def _may_be_target(self, distance: Ints) -> Bools:
        return np.asarray(distance == distance.max(axis=1, keepdims=True))

    def _check_components(self, edges: Ints, count: int) -> None:
        size = self.size()
        shapes = [(graphs, size.edges // 2, 2) for graphs in (1, count)]
        if edges.shape not in shapes or edges.dtype.kind != "i" or edges.max() >= size.nodes // 2:
            raise InputError(
                f"the {self.name} family's components must be integers below {size.nodes // 2} in "
                f"the shape {shapes[1]}, which is half of its size(), and not {edges.shape}"
            )


class Star(Family):
    """A root with `arms` paths of `length` edges each."""

    name: ClassVar[str] = "star"
    arms: int = Field(2, ge=1)
    length: int = Field(5, ge=1)

    def size(self) -> Size:
        edges = self.arms * self.length
        return Size(nodes=2 * (edges + 1), edges=2 * edges, depth=self.length)

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        child = np.arange(1, self.arms * self.length + 1)
        return np.stack([np.maximum(child - self.arms, 0), child], axis=1)[None]


class Chain(Family):
    """One path of `length` edges."""

    name: ClassVar[str] = "chain"
    length: int = Field(10, ge=1)

    def size(self) -> Size:
        return Star(arms=1, length=self.length).size()

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        return Star(arms=1, length=self.length).components(count, rng)


class Flower(Family):
    """A chain of petals, as the card's author defines it (seyedparsa/learn-own-thoughts).

    A petal joins one hub to the next by two routes, of `short` and `long` edges, and has a dead end
    of `dead_end` nodes from its first hub. The target is the last hub, which need not be deepest.
    """

    name: ClassVar[str] = "flower"
    petals: int = Field(5, ge=1)
    short: int = Field(3, ge=1)
    long: int = Field(5, ge=2)
    dead_end: int = Field(3, ge=0)

    def size(self) -> Size:
        edges = self.petals * (self.short + self.long + self.dead_end)
        depth = self.petals * min(self.short, self.long)
        return Size(nodes=2 * (edges - self.petals + 1), edges=2 * edges, depth=depth)

    def components(self, count: int, rng: np.random.Generator) -> Ints:
        edges: list[tuple[int, int]] = []
        others = numbers(self.petals + 1)  # the hubs come first
        for hub in range(self.petals):
            for route in (self.short, self.long):
                edges += pairwise([hub, *islice(others, route - 1), hub + 1])
            edges += pairwise([hub, *islice(others, self.dead_end)])
        return np.array([edges])

    def _may_be_target(self, distance: Ints) -> Bools:
        return np.asarray(np.indices(distance.shape)[1] == self.petals)
