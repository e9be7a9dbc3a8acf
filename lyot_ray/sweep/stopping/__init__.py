"""Ending runs early: stalls, the pruning rule, Tune's other schedulers, and replays."""
