"""Looping, which `model.looped` chooses in place of a curriculum's thoughts."""

from typing import Any

from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.methods.stages import Layout
from lyot_ray.tasks.examples import Examples, Ints


class Looped(Curriculum):
    """Each position after the prompt is one more loop of the blocks over the whole prompt.

    The curriculum that it is combined with gives the stages and the labels.
    """

    def own_backend(self) -> Any:
        from lyot_ray.model.loops import Loops

        return Loops

    def longest_suffix(self, layout: Layout, top_stage: int) -> int:
        return 1

    def positions_needed(self, tasks: Examples, thoughts: Ints, layout: Layout) -> Ints:
        return tasks.prompt_lengths

    def passes_over_prompt(self, layout: Layout) -> int:
        return layout.positions(layout.last_stage)

    def why_no_patch(self, layout: Layout) -> str | None:
        return "a looped model feeds back every position, and not one vector"
