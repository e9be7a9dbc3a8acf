"""A method: all that happens after the prompt, in training and in inference."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from lyot_ray.errors import InputError
from lyot_ray.methods.batch import Batch
from lyot_ray.methods.row_format import RowFormat
from lyot_ray.settings import Variant, is_ours

if TYPE_CHECKING:
    from lyot_ray.model.backbone import Backbone
    from lyot_ray.model.decoding import Generation
    from lyot_ray.model.latent import LatentModel
    from lyot_ray.model.rollout import Rollout


class Method(RowFormat, Variant):
    """How a model thinks, learns and answers. Subclass it, set `name`, and write any of the hooks.

    Annotated attributes are options. The option `thoughts` is the most that an example may get.
    For stages, subclass `Curriculum` or `Writing`.
    """

    reads_values: ClassVar[bool] = False
    """Whether its training step must wait for the model's values, as it does to generate."""

    inherited_modules: ClassVar[tuple[str, ...]] = ()
    """The modules that must come trained from the run that it starts from."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if taken := sorted(vars(cls).keys() & {"parts", "own_parts", "files", "settings"}):
            raise InputError(f"{cls.__name__}.{taken[0]} needs another name, as all configs use it")
        super().__pydantic_init_subclass__(**options)

    def modules(self, model: Backbone) -> Mapping[str, Any]:
        """The method's own modules and parameters, by name. The other hooks have `model.own`.

        They are trained by AdamW, averaged and saved with the model's weights.
        """
        return {}

    def think(self, rollout: Rollout, batch: Batch) -> None:
        """Adds at most `batch.thoughts` thoughts to each row. By default they are Coconut's."""
        for _ in range(batch.thoughts):
            rollout.add(rollout.to_thought(rollout.state))

    def loss(self, model: Any, batch: Any, step: int = 0) -> Any:
        """A mean over the batch's rows: one number, or a dict of named parts that are summed."""
        return model.text_loss(model.think(batch), batch.on_host.answer)

    def predict(self, model: LatentModel, batch: Batch) -> Generation:
        """What the model writes for each prompt. Every score, answer and probe comes from here."""
        return model.think(batch).generate()

    def explain(self, model: LatentModel, thoughts: Any) -> Any:
        """[thought, token]: what each of [thought, width] says, if the method can tell."""

    def own_thought(self) -> Any:
        """The `Thought` that the method takes in place of a plain hidden state, if any."""

    # What follows from the hooks that a class has written.

    def can_explain(self) -> bool:
        return type(self).explain is not Method.explain

    def has_modules(self) -> bool:
        return type(self).modules is not Method.modules

    def has_own_think(self) -> bool:
        return type(self).think is not Method.think

    def thinks_about(self, batch: Batch) -> bool:
        """Whether `think` is called. A user's isn't, once all of its thoughts are taken away."""
        return batch.thoughts > 0 or not getattr(self, "thoughts", 0) or is_ours(self.think)

    def has_own_inference(self) -> bool:
        return self.has_own_think() or type(self).predict is not Method.predict

    def has_known_step(self) -> bool:
        """Whether its training step is ours, and so depends only on the shapes of its batch."""
        return is_ours(self.think) and is_ours(self.loss) and not self.reads_values

    def loss_takes_step(self) -> bool:
        parameters = inspect.signature(self.loss).parameters
        needed = [each for each in parameters.values() if each.default is each.empty]
        return "step" in parameters or len(needed) > 2

    def loss_input(self, batch: Batch) -> Any:
        """What `loss` gets as its `batch`."""
        return batch

    def needs_whole_batch(self) -> bool:
        """Whether its loss can't be summed part by part."""
        return False
