"""One arm at a profile's defaults, for `--set` to shape. `lyot show` repeats runs with it."""

from lyot_ray import SearchSpace

space = SearchSpace()
