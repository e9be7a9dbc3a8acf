"""Sweeps, in three layers: `planning`, the `rules` for a running sweep, and `execution` on Ray.

The modules beside those carry out a request, in this process or a child, and `train`.
"""
