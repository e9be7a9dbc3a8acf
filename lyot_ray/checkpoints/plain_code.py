"""A built-in method's inference as a few lines on transformers, for an export's README."""

from functools import singledispatch
from textwrap import dedent, indent

from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.config.thoughts import Mixture, Projected, Thought
from lyot_ray.methods.batch import MARKER, PAUSE, THOUGHT
from lyot_ray.methods.codi import Codi
from lyot_ray.methods.codi_rows import Projection
from lyot_ray.methods.colar import SPEED, Colar
from lyot_ray.methods.looped import Looped
from lyot_ray.methods.method import Method
from lyot_ray.methods.pccot import Pccot
from lyot_ray.model.draws import NORMAL
from lyot_ray.records import MODULES_NAME
from lyot_ray.tasks.answers import GROUPED_NUMBER
from lyot_ray.tasks.tokens import Tokens

IMPORTS = {
    "re.": "import re",
    "zlib.": "import zlib",
    "numpy.": "import numpy",
    "torch.": "import torch",
    "load_file(": "from safetensors.torch import load_file",
    "functional.": "from torch.nn import functional",
    "AutoModel": "from transformers import AutoModelForCausalLM, AutoTokenizer",
}
"""Each import, by the text that calls for it."""
LOADING = """\
model = AutoModelForCausalLM.from_pretrained(".")
tokenizer, head = AutoTokenizer.from_pretrained("."), model.get_output_embeddings()"""
HELPERS = {
    "embed": """
        def embed(tokens):
            return model.get_input_embeddings()(torch.tensor(tokens, dtype=torch.long))""",
    "states": """
        def states(*inputs):
            return model.base_model(inputs_embeds=torch.cat(inputs)[None]).last_hidden_state[0]""",
    "write": """
        def write(inputs, most, end):
            options = {"max_new_tokens": most, "eos_token_id": end, "do_sample": False}
            written = model.generate(inputs_embeds=inputs[None], repetition_penalty=1.0, **options)
            return [token for token in written[0].tolist() if token != end]""",
    "layer": """
        def layer(name):
            return own[f"{name}.weight"], own[f"{name}.bias"]""",
    "project": """
        def project(name, state):
            inner = functional.gelu(functional.linear(state, *layer(f"{name}.0")))
            outer = functional.linear(inner, *layer(f"{name}.2"))
            return functional.layer_norm(outer, outer.shape[-1:], *layer(f"{name}.3"))""",
}


def plain_code(model: TrainedModel) -> str:
    """A program whose `answer(prompt)` gives what the model was scored on."""
    layout, method = model.usual_layout, model.method
    steps = [_prompt(model), _thinking(method, model), _writing(model)]
    body = indent("\n".join(dedent(each).strip() for each in steps if each), "    ")
    thoughts = method.most_thoughts(layout) if layout.special_tokens.thought else 0
    parts = [f"@torch.no_grad()\ndef answer(prompt, thoughts={thoughts}):\n{body}"]
    for name, helper in reversed(HELPERS.items()):
        if any(f"{name}(" in part for part in parts):
            parts.insert(0, dedent(helper).strip())
    own = f'\nown = load_file("{MODULES_NAME}")' if any("own[" in part for part in parts) else ""
    code = "\n\n\n".join([LOADING + own, *parts])
    imports = "\n".join(line for text, line in IMPORTS.items() if text in code)
    return f"{imports}\n\n{code}"


def _prompt(model: TrainedModel) -> str:
    """The line that makes `tokens`."""
    vocabulary = model.vocabulary
    if isinstance(vocabulary, Tokens):
        first, before, after, last = vocabulary.frame
        text = " + ".join(
            each for each in (repr(before), "prompt.strip()", repr(after)) if each != "''"
        )
        encoded = "tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)"
        parts = (each for each in (str([*first]), encoded, str([*last])) if each != "[]")
        return f"text = {text}\ntokens = {' + '.join(parts)}"
    if vocabulary.words:
        start, end = (vocabulary.spell(vocabulary[symbol]) for symbol in ("<eos>", "[Q]"))
        return f"tokens = tokenizer.encode({start + ' '!r} + prompt + {' ' + end!r})"
    return "tokens = tokenizer.encode(prompt)"


def _ids(model: TrainedModel, *symbols: str) -> list[int]:
    return [model.vocabulary[symbol] for symbol in symbols]


@singledispatch
def _thinking(method: Method, model: TrainedModel) -> str:
    """The lines that make `inputs`: the embeddings of the prompt, and of all up to the text."""
    special = model.usual_layout.special_tokens
    before, after = _ids(model, *special.before), _ids(model, *special.after)
    if special.thought != THOUGHT:
        pauses = f" + {_ids(model, PAUSE)} * thoughts" if special.thought else ""
        return f"inputs = embed(tokens + {before}{pauses} + {after})".replace(" + []", "")
    return _in_turn(before, _thought(model.thought, "states(inputs)[-1:]"), after)


def _in_turn(before: list[int], thought: str, after: list[int]) -> str:
    ending = f"inputs = torch.cat([inputs, embed({after})])" if after else ""
    return f"""
        inputs = embed(tokens{f" + {before}" if before else ""})
        for _ in range(thoughts):
            inputs = torch.cat([inputs, {thought}])
        {ending}"""


@_thinking.register
def _codi(method: Codi, model: TrainedModel) -> str:
    start, end = _ids(model, "<|start-latent|>", "<|end-latent|>")
    return _in_turn([start], _projected(method, model, "states(inputs)[-1:]"), [end])


@_thinking.register
def _pccot(method: Pccot, model: TrainedModel) -> str:
    start, pause, end = _ids(model, "<|start-latent|>", PAUSE, "<|end-latent|>")
    return f"""
        inputs, latents = embed(tokens + [{start}]), embed([{pause}] * thoughts)
        for _ in range({method.iterations}):
            latents = {_projected(method, model, "states(inputs, latents)[len(tokens) : -1]")}
        inputs = torch.cat([inputs, latents, embed([{end}])])"""


def _projected(method: Codi, model: TrainedModel, state: str) -> str:
    thought = _thought(model.thought, state)
    has_projection = method.projects and method.thoughts
    return f'project("method.projection", {thought})' if has_projection else thought


@_thinking.register
def _colar(method: Colar, model: TrainedModel) -> str:
    marker, speed = model.vocabulary[MARKER], _ids(model, PAUSE) * method.compression
    if isinstance(model.vocabulary, Tokens):
        text = SPEED.format(method.compression)
        speed = model.vocabulary.tokenizer.encode(text, add_special_tokens=False).ids
    return f"""
        seed = zlib.crc32(repr(tokens).encode())  # so a prompt always gets the same draws
        inputs = embed(tokens + {[*speed, marker]})
        for number in range(1, thoughts + 1):
            state = states(inputs)[-1:]
            if number > 1 and head(state).argmax() == {marker}:
                break
            gaussian = functional.linear(project("method.head", state), *layer("method.head.4"))
            mean, log_deviation = gaussian.chunk(2, dim=1)
            noise = numpy.random.default_rng([seed, {NORMAL}, number]).standard_normal(mean.shape)
            thought = mean + log_deviation.exp() * torch.tensor(noise).float()
            inputs = torch.cat([inputs, thought * own["method.scale"]])"""


@_thinking.register
def _looped(method: Looped, model: TrainedModel) -> str:
    """Each position after the prompt is one more loop, and so is each written token."""
    loops = int(model.usual_layout.special_tokens.length(0))
    answer = method.generation_limits(model.usual_layout).answer
    return f"""
        inputs, hidden, written = embed(tokens), 0, []
        for loop in range(thoughts + {loops + answer}):
            hidden = states(inputs + hidden)
            if loop >= thoughts + {loops} and {model.vocabulary["<eos>"]} not in written:
                written.append(int(head(hidden[-1]).argmax()))"""


@singledispatch
def _thought(thought: Thought, state: str) -> str:
    """What is fed back, as an expression of the one for the state."""
    return state


@_thought.register
def _linear(thought: Projected, state: str) -> str:
    return f'{state} @ own["thought.weight"].T'


@_thought.register
def _projection(thought: Projection, state: str) -> str:
    return f'project("thought", {state})'


@_thought.register
def _mixture(thought: Mixture, state: str) -> str:
    shares = f"(head({state}) / {thought.temperature}).softmax(dim=1)"
    return f"{shares} @ embed(range(len(head.weight)))"


def _writing(model: TrainedModel) -> str:
    """The lines that write the text after `inputs`, and return its answer."""
    vocabulary, limits = model.vocabulary, model.method.generation_limits(model.usual_layout)
    marker, end = _ids(model, MARKER, "<eos>")
    if isinstance(vocabulary, Tokens):
        most = model.shape.max_new_tokens or limits.total
        text = f"tokenizer.decode(write(inputs, {most}, {end}))"
        if vocabulary.last_number:
            return f"return {text}  # its last number is what was scored"
        return f"""
            text = {text}
            found = text.rpartition({vocabulary.spelling.marker!r})[2].strip()
            is_grouped = re.fullmatch(r"{GROUPED_NUMBER.pattern}", found)
            return found.replace(",", "") if is_grouped else found"""
    lines = []
    if limits.steps is not None:
        steps = f"write(inputs, {limits.steps}, {marker}) + " if limits.steps else ""
        lines.append(f"inputs = torch.cat([inputs, embed({steps}[{marker}])])")
    if not isinstance(model.method, Looped):
        lines.append(f"written = write(inputs, {limits.answer}, {end})")
    words = f"tokenizer.decode([token for token in written if token != {end}])"
    return "\n".join([*lines, f"return {words} or {vocabulary.spell(end)!r}"])
