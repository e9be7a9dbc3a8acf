"""The Ray layer: the Tune driver, its trials, their Train workers, and W&B."""
