"""Sweeps: search spaces, the Tune driver and the Train worker. Only here are Ray and W&B used."""
