"""Sweeps, in three layers: `planning`, the `rules` for a running sweep, and `execution` on Ray.

The modules beside those are the ways in: `lyot tune`, `run_sweep` and `train`.
"""
