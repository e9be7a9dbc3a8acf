"""An export's README, with the few lines that make its model think before it answers."""

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.methods.batch import MARKER, PAUSE, THOUGHT
from lyot_ray.tasks.answers import GROUPED_NUMBER
from lyot_ray.tasks.tokens import Frame, Tokens

PLAIN_NUMBER = (
    f'found.replace(",", "") if re.fullmatch(r"{GROUPED_NUMBER.pattern}", found) else found'
)
TEMPLATE = """\
# A model that lyot-ray trained

`generate` alone feeds no thought back, so it gives other answers than the model was scored on.
Run this in the folder. A prompt is spelled as in the run's `predictions` table.

```python
{imports}import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

model = AutoModelForCausalLM.from_pretrained(".")
tokenizer, embed = AutoTokenizer.from_pretrained("."), model.get_input_embeddings()


@torch.no_grad()
def answer(prompt, thoughts={thoughts}):
    tokens = tokenizer.encode({prompt})
    inputs = embed(torch.tensor([{first}tokens + {before}]))
    for _ in range(thoughts):
        thought = {thought}
        inputs = torch.cat([inputs, thought], dim=1)
    inputs = torch.cat([inputs, embed(torch.tensor([{after}], dtype=torch.long))], dim=1)
    written = model.generate(
        inputs_embeds=inputs, max_new_tokens={most}, do_sample=False, eos_token_id={end}
    )
    text = tokenizer.decode([token for token in written[0].tolist() if token != {end}])
    found = text.rpartition({mark!r})[2].strip()
    return {plain}
```

The usual `thoughts` are those of its deepest tasks. If it trained with a thought for each step,
give a shallower task fewer.
"""


def readme(model: TrainedModel) -> str:
    layout, vocabulary, method = model.usual_layout, model.vocabulary, model.method
    special, is_text = layout.special_tokens, vocabulary.has_tokenizer
    eos, end_word = vocabulary["<eos>"], vocabulary.spell(vocabulary["<eos>"])
    prompt, frame, marker = "prompt", Frame(), vocabulary.spell(vocabulary[MARKER])
    if isinstance(vocabulary, Tokens):
        frame, marker = vocabulary.frame, vocabulary.spelling.marker
        opening = f"{frame.before!r} + " if frame.before else ""
        options = "add_special_tokens=False, split_special_tokens=True"
        prompt = f"{opening}prompt.strip() + {frame.after!r}, {options}"
    elif vocabulary.words:
        prompt = f"{end_word + ' '!r} + prompt + {' ' + vocabulary.spell(vocabulary['[Q]'])!r}"
    hidden = "model.base_model(inputs_embeds=inputs).last_hidden_state[:, -1:]"
    return TEMPLATE.format(
        thoughts=method.most_thoughts(layout) if special.thought else 0,
        prompt=prompt,
        imports="import re\n\n" if is_text else "",
        first=f"{list(frame.first)} + " if frame.first else "",
        before=[*frame.last, *(vocabulary[symbol] for symbol in special.before)],
        thought=hidden
        if special.thought == THOUGHT
        else f"embed(torch.tensor([[{vocabulary[PAUSE]}]]))",
        after=[vocabulary[symbol] for symbol in special.after],
        most=model.shape.max_new_tokens or method.generation_limits(layout).total,
        end=eos,
        mark=marker,
        plain=PLAIN_NUMBER if is_text else f"found or {end_word!r}",
    )
