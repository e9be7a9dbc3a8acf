"""One run from config to test score. Nothing here knows of Ray."""
