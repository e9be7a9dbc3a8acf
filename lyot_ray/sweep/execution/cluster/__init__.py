"""Joining a cluster, and learning its size and whether its nodes share the results."""
