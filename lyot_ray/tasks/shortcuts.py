"""Rules of thumb that pick a candidate with no search from the root."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lyot_ray.tasks.examples import ABSENT, Bools, Examples, Floats, Ints
from lyot_ray.tasks.graphs import Graphs, distances_from_any

PART = 4096


def shortcut_wins(tasks: Graphs, orders_candidates: bool = True) -> dict[str, Floats]:
    """Each rule's score on each task: 1 if it picks the target, and a half for a tie."""
    rows, node_ids = np.arange(len(tasks)), tasks.distance.shape[1]
    is_source = np.ones((len(tasks), node_ids + 1), bool)  # the last column takes the padding
    is_source[rows[:, None], tasks.edges[..., 1]] = False
    from_a_source = distances_from_any(tasks.edges, is_source[:, :node_ids])
    from_a_source[from_a_source == ABSENT] = node_ids  # only cycles lead there

    def features(node: Ints) -> dict[str, Ints]:
        mentions = tasks.edges == node[:, None, None]
        in_edge = mentions.any(axis=2)
        first_edge = np.where(in_edge.any(axis=1), in_edge.argmax(axis=1), in_edge.shape[1])
        shown = {"first_candidate": (tasks.candidates[:, 0] == node).astype(np.int64)}
        return {
            "lower_in_degree": -mentions[..., 1].sum(axis=1),
            "lower_out_degree": -mentions[..., 0].sum(axis=1),
            "farther_from_a_source": from_a_source[rows, node],
            "higher_id": node,
            "earlier_edge": -first_edge,
            **(shown if orders_candidates else {}),
        }

    right, wrong = features(tasks.target), features(tasks.distractor)
    return {name: (1 + np.sign(right[name] - wrong[name])) / 2 for name in right}


@dataclass(frozen=True)
class BestShortcut:
    """The rule, or a rule's opposite, that scores most on some tasks."""

    name: str
    wins: Floats

    @classmethod
    def of(cls, tasks: Graphs, orders_candidates: bool = True) -> Self:
        starts = range(0, len(tasks), PART)
        parts = [shortcut_wins(tasks[at : at + PART], orders_candidates) for at in starts]
        wins = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        wins |= {f"the opposite of {name}": 1 - won for name, won in wins.items()}
        return cls(*max(wins.items(), key=lambda rule: rule[1].mean()))

    @property
    def accuracy(self) -> float:
        return float(self.wins.mean())

    @property
    def fails(self) -> Bools:
        """The tasks on which the rule is wrong, or ties."""
        return np.asarray(self.wins < 1)

    def beside(self, is_right: Bools | Floats) -> dict[str, str | float | None]:
        """The rule's score, and a model's on the tasks where the rule fails."""
        hard = is_right[self.fails]
        return {
            "shortcut": self.name,
            "shortcut_acc": self.accuracy,
            "hard_n": len(hard),
            "hard_acc": float(hard.mean()) if len(hard) else None,
        }


def best_shortcut(tasks: Examples, orders_candidates: bool = True) -> BestShortcut | None:
    """The best shortcut on some tasks, if they are graphs with no twins.

    Beside a twin, every rule scores a half. A file shows no twins.
    """
    if isinstance(tasks, Graphs) and (tasks.twin == ABSENT).all():
        return BestShortcut.of(tasks, orders_candidates)
    return None
