"""A module beside `users_classes.py`."""

FLOOR = 1e-6
HALF = 1 / 2


def picked(log_probs, label):
    return log_probs.gather(-1, label[..., None])[..., 0]
