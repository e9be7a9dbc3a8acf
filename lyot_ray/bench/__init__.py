"""The benchmark: the tuned path beside plain transformers. It needs neither Ray nor W&B."""
