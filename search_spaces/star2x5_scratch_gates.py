"""A follow-up to star2x5_scratch.py: the coverage gate's threshold, under the uniform loss.

Under `ce`, too few of the study's runs were solved to show steps against the threshold. These arms
were chosen after seeing that, so they have no comparisons. The study's own arm has 0.6.
"""

from dataclasses import replace

from star2x5_scratch import coverage_gate, ring
from star2x5_scratch import space as study

space = replace(
    study,
    name="star2x5-scratch-gates",
    arms={
        f"s2x5r-uniform-cover{percent}": ring("uniform", coverage_gate(percent / 100))
        for percent in (10, 30, 80)
    },
    comparisons=[],
)
