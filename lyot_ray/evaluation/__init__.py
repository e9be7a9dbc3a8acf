"""Scoring a model on held-out tasks, for the trainer and the probes alike."""
