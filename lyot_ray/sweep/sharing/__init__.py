"""Shared epochs: a sweep trains each distinct epoch once. Nothing here knows of Ray.

Siblings are runs that differ only in staging. They are the same, bit for bit, until their rules
disagree. One of them, the leader, trains while the others follow, which means that they wait.
Where a follower's rule parts from its own, the leader keeps a shared checkpoint.
The follower then copies it, and goes on like any run that resumes.
"""
