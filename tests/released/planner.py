"""The recorders run with a release, and the tests with today's code, which has these elsewhere."""

try:
    from lyot_ray.sweep.planning.plan import Choices, Planner, resolve
    from lyot_ray.sweep.planning.space import BUNDLED, load_space
except ImportError:
    from lyot_ray.sweep.plan import Choices, Planner, resolve
    from lyot_ray.sweep.space import BUNDLED, load_space

__all__ = ["BUNDLED", "Choices", "Planner", "load_space", "resolve"]
