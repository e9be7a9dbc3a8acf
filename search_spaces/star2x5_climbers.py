"""Is the card's best arm best, when it and its two nearest rivals all get a long budget?

Its arms, budget, seeds and comparisons were committed before it ran. Each comparison is a single
test at five seeds, so add none.
"""

from star2x5 import space as card

from lyot_ray import Comparison, SearchSpace

WINNER, RIVALS = "s2x5r-adaptive", ("s2x5-matched", "s2x5rgate-adaptive")

space = SearchSpace(
    name="star2x5-climbers",
    base={**card.base, "max_epochs": 250, "stall": None},  # 25,000 steps
    scheduler="fifo",  # with no stall rule either, no run is stopped early
    profiles=["scratch"],
    seeds=5,
    arms={arm: card.arms[arm] for arm in (WINNER, *RIVALS)},
    comparisons=[Comparison(a=WINNER, b=rival, seeds=5) for rival in RIVALS],
)
