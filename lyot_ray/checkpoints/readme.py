"""An export's README, with the few lines that make its model think before it answers."""

from lyot_ray.checkpoints.plain_code import plain_code
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.errors import InputError
from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.settings import is_ours, names_a_users_class

TITLE = "# A model that lyot-ray trained\n"
WITH_CODE = """
`generate` alone feeds no thought back, so it gives other answers than the model was scored on.
Run this in the folder. It needs only torch, and transformers with the packages that it installs.
Then call `answer(prompt)`. {prompt}

```python
{code}
```
"""
A_QUESTION = "A prompt is the question alone, as plain text."
WORDS = "A prompt is spelled as in the run's `predictions` table."
BY_DEPTH = """
The usual `thoughts` are those of its deepest tasks. If it trained with a thought for each step,
give a shallower task fewer.
"""
NEEDS_CLASSES = """
This folder holds the weights, but only its author's code can run them as they were scored.
It needs {classes}. With lyot-ray, and the file that defines them:

```python
import lyot_ray

model = lyot_ray.load_model(".", space="the_file.py")
```

`model.safetensors` is the transformers model, and any modules of those classes are in
`modules.safetensors`. transformers' `generate` alone gives other answers.
"""


def readme(model: TrainedModel) -> str:
    if classes := _needed_classes(model):
        return TITLE + NEEDS_CLASSES.format(classes=" and ".join(classes))
    has_stages = model.usual_layout.last_stage and not model.why_no_thoughts()
    prompt = A_QUESTION if model.vocabulary.has_tokenizer else WORDS
    with_code = WITH_CODE.format(prompt=prompt, code=plain_code(model))
    return TITLE + with_code + (BY_DEPTH if has_stages else "")


def _needed_classes(model: TrainedModel) -> list[str]:
    needed = []
    method = model.settings.get("curriculum", {})
    if names_a_users_class(method) and _may_change_inference(model):
        needed.append(f"the class of the method named {method['name']!r}")
    if names_a_users_class(thought := model.settings.get("thought", {})):
        needed.append(f"the class of the thought named {thought['name']!r}")
    return needed


def _may_change_inference(model: TrainedModel) -> bool:
    """Whether a user's method asks in a way of its own, or isn't loaded to tell."""
    try:
        method = model.curriculum
    except InputError:
        return True
    changes_prompts = isinstance(method, Curriculum) and not is_ours(method.encode)
    return method.has_own_inference() or changes_prompts
