"""What defines a run: its settings, the profiles and its id. Nothing here loads torch."""
