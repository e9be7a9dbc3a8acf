"""Latent-reasoning experiments on any task with steps.

These names are the public API. Each loads on first use, so the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from lyot_ray.analysis.questions import Comparison as Comparison
    from lyot_ray.api import compare as compare
    from lyot_ray.api import describe as describe
    from lyot_ray.api import evaluate as evaluate
    from lyot_ray.api import list_runs as list_runs
    from lyot_ray.api import list_sweeps as list_sweeps
    from lyot_ray.api import load as load
    from lyot_ray.api import load_model as load_model
    from lyot_ray.api import remove as remove
    from lyot_ray.api import report as report
    from lyot_ray.api import run_sweep as run_sweep
    from lyot_ray.api import train as train
    from lyot_ray.config.losses import Loss as Loss
    from lyot_ray.config.metrics import Metric as Metric
    from lyot_ray.config.staging import Clock as Clock
    from lyot_ray.config.staging import Revisit as Revisit
    from lyot_ray.config.staging import Staging as Staging
    from lyot_ray.config.staging import Threshold as Threshold
    from lyot_ray.config.thoughts import Thought as Thought
    from lyot_ray.errors import InputError as InputError
    from lyot_ray.methods.curriculum import Curriculum as Curriculum
    from lyot_ray.methods.method import Method as Method
    from lyot_ray.methods.writing import Row as Row
    from lyot_ray.methods.writing import Writing as Writing
    from lyot_ray.sweep.planning.space import SearchSpace as SearchSpace
    from lyot_ray.tasks.families import Chain as Chain
    from lyot_ray.tasks.families import Family as Family
    from lyot_ray.tasks.families import Flower as Flower
    from lyot_ray.tasks.families import Size as Size
    from lyot_ray.tasks.families import Star as Star
    from lyot_ray.tasks.from_files import Files as Files
    from lyot_ray.tasks.random_graphs import Dag as Dag
    from lyot_ray.tasks.random_graphs import Tree as Tree
    from lyot_ray.tasks.random_graphs import TwinDag as TwinDag
    from lyot_ray.tasks.random_graphs import UniformTree as UniformTree
    from lyot_ray.tasks.sequences import DigitSum as DigitSum
    from lyot_ray.tasks.sequences import Multiplication as Multiplication
    from lyot_ray.tasks.sequences import Parity as Parity
    from lyot_ray.tasks.sequences import Permutations as Permutations
    from lyot_ray.tasks.sequences import SignedSums as SignedSums
    from lyot_ray.tasks.task import Task as Task
    from lyot_ray.tasks.texts import Texts as Texts
    from lyot_ray.tasks.words import Example as Example

_EXPORTS = {
    "analysis.questions": ["Comparison"],
    "api": [
        *("train", "run_sweep", "compare", "report", "load", "load_model", "evaluate"),
        *("list_sweeps", "list_runs", "describe", "remove"),
    ],
    "methods.curriculum": ["Curriculum"],
    "methods.method": ["Method"],
    "methods.writing": ["Row", "Writing"],
    "tasks.sequences": ["DigitSum", "Multiplication", "Parity", "Permutations", "SignedSums"],
    "tasks.task": ["Task"],
    "tasks.texts": ["Texts"],
    "tasks.words": ["Example"],
    "errors": ["InputError"],
    "sweep.planning.space": ["SearchSpace"],
    "tasks.families": ["Chain", "Family", "Flower", "Size", "Star"],
    "tasks.from_files": ["Files"],
    "tasks.random_graphs": ["Dag", "Tree", "TwinDag", "UniformTree"],
    "config.losses": ["Loss"],
    "config.metrics": ["Metric"],
    "config.staging": ["Clock", "Revisit", "Staging", "Threshold"],
    "config.thoughts": ["Thought"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}", name=name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
