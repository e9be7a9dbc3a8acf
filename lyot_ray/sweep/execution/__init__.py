"""Running a plan on Ray: the Tune driver, its trials, and their Train workers."""
