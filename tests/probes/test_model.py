"""What `load_model` gives."""

import pytest
import torch
from helpers import TINY
from transformers import AutoModelForCausalLM, AutoTokenizer

import lyot_ray

PROMPT = "<eos> 0 1 | 1 4 | 2 3 | 3 5 [Q] 4 5 [R] 0"


@pytest.fixture
def model(barely_trained):
    return lyot_ray.load_model(barely_trained.checkpoint)


def test_its_thoughts_are_what_plain_transformers_feeds_back_from_an_export(model):
    model.export("model")
    gpt2, tokenizer = (
        kind.from_pretrained("model") for kind in (AutoModelForCausalLM, AutoTokenizer)
    )
    assert len(tokenizer) == gpt2.config.vocab_size == 40
    embed = gpt2.get_input_embeddings()
    inputs = embed(tokenizer(PROMPT, return_tensors="pt").input_ids)
    for _ in range(3):
        thought = gpt2.transformer(inputs_embeds=inputs).last_hidden_state[:, -1:]
        inputs = torch.cat([inputs, thought], dim=1)
    torch.testing.assert_close(model.thoughts(PROMPT, 3), inputs[0, -3:], atol=1e-5, rtol=1e-4)

    inputs = torch.cat([inputs, embed(tokenizer("[A]", return_tensors="pt").input_ids)], dim=1)
    spread = gpt2(inputs_embeds=inputs).logits[0, -1].softmax(dim=0).detach()
    prompt = f"{PROMPT} <L> <L> <L> [A]"
    assert model.answer(prompt) == tokenizer.decode([int(spread.argmax())])
    lens = model.probabilities(prompt)
    assert lens.index.tolist() == ["thought 1", "thought 2", "thought 3", "answer"]
    assert lens.loc["answer"].to_dict() == pytest.approx(dict(enumerate(spread[:6].tolist())), 1e-4)


def test_a_prompt_gets_a_thought_a_hop_and_they_can_be_trained_on(model):
    thoughts = model.thoughts(PROMPT)
    assert (thoughts.shape, model.thoughts(PROMPT, 0).shape) == ((2, 16), (0, 16))
    torch.nn.Linear(16, 1)(thoughts).sum().backward()


def test_it_draws_the_lens_and_probes(model):
    figure = model.lens(PROMPT)
    assert [axes.get_title() for axes in figure.axes[:3]] == ["thought 1", "thought 2", "answer"]
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert model.probe(graphs=10)["lens"].thought.tolist() == [1, 2]


def test_bad_input_is_refused(model):
    for prompt, words in {"0 1": "expected a prompt", PROMPT.replace("5", "50"): "50"}.items():
        with pytest.raises(lyot_ray.InputError, match=words):
            model.answer(prompt)
    with pytest.raises(lyot_ray.InputError, match="such as Star"):
        model.evaluate(lyot_ray.Star)
    text = lyot_ray.load_model(lyot_ray.train({**TINY, "curriculum": "text", "staging": "none"}))
    with pytest.raises(lyot_ray.InputError, match="no thoughts"):
        text.thoughts(PROMPT)
