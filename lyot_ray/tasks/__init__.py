"""Tasks with steps, graphs among them: their examples, splits, words and files."""
