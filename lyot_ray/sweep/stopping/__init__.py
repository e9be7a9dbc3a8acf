"""Ending runs early: Tune's schedulers, turns under a deadline, and replays."""
