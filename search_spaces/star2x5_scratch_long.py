"""The card's best arm with a long budget: two runs of star2x5_scratch.py, to 20,000 steps.

A budget is no part of a run's id, so in the study's own sweep these would replace its runs.
"""

from dataclasses import replace

from star2x5_scratch import space as study

space = replace(
    study,
    name="star2x5-scratch-long",
    arms={"s2x5r-adaptive": {**study.arms["s2x5r-adaptive"], "max_epochs": 200}},
    seeds=2,
    comparisons=[],
)
