from typing import ClassVar

from lyot_ray import Curriculum, SearchSpace


class Option(Curriculum):
    name = "option"
    budget: str = "most"

    def valid_nodes(self, tasks, hops):
        return tasks.distance == hops


class Default(Option):
    name = "default"
    budget: str = "depth"


class Constant(Curriculum):
    name = "constant"
    budget: ClassVar[int] = 1

    def valid_nodes(self, tasks, hops):
        return tasks.distance == hops * self.budget


class Method(Curriculum):
    name = "latch"

    def budget(self, hops):
        return hops

    def valid_nodes(self, tasks, hops):
        return tasks.distance == self.budget(hops)


class Shared:
    budget = 1


class Mixed(Shared, Curriculum):
    name = "mixed"

    def valid_nodes(self, tasks, hops):
        return tasks.distance == hops * self.budget


kinds = Option, Default, Constant, Method, Mixed
space = SearchSpace(arms={kind.__name__: {"curriculum": kind()} for kind in kinds})
