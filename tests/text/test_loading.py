"""A pretrained model is what transformers loads, or it is refused with the cause."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import readmes_answer
from test_pretrained import begun, edited_config
from tiny_text import SIZES, save_model
from tokenizers import processors
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import lyot_ray
from lyot_ray import InputError
from lyot_ray.config.resolve import resolve
from lyot_ray.model.packed import Packed
from lyot_ray.model.plain import Plain
from lyot_ray.sweep.planning.checks import Checker
from lyot_ray.tasks.splits import Split
from lyot_ray.training.loop import Trainer

MODEL, TEXT = {"model.pretrained": "model"}, {"curriculum": "text", "staging": "none"}
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
EXPERTS |= {"shared_expert_intermediate_size": 16}
LONG_ROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.5, 2.0, 3.0],
    "long_factor": [4.0] * 4,
}


def saved(architecture="llama", **options):
    """A folder `model` of that architecture, with the tiny tokenizer."""
    tokenizer = AutoTokenizer.from_pretrained(save_model("model", "llama"))
    tokens = {
        "vocab_size": len(tokenizer),
        "eos_token_id": 0,
        "bos_token_id": 1,
        "pad_token_id": None,
    }
    config = AutoConfig.for_model(
        architecture, **SIZES["llama"] | tokens | options, initializer_range=0.3
    )
    torch.manual_seed(0)
    (model := AutoModelForCausalLM.from_config(config)).save_pretrained("model")
    return model.eval(), tokenizer


def prompt_of(config):
    return config.task.splits(config.vocabulary)[Split.TEST][:1].prompts()[0][0].tolist()


@pytest.mark.parametrize(
    ("architecture", "options", "loop"),
    [
        ("llama", {}, Packed),
        ("mistral", {"sliding_window": 6}, Packed),
        ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 64}, Packed),
        ("lfm2", {"num_hidden_layers": 4, "full_attn_idxs": [2]}, Plain),
        ("qwen2_moe", EXPERTS | {"use_sliding_window": True, "sliding_window": 14}, Plain),
        ("gptj", {"rotary_dim": 8}, Packed),
    ],
    ids=["llama", "mistral", "longrope", "lfm2", "qwen2_moe", "gptj"],
)
def test_it_writes_what_transformers_writes_for_each_row_alone(gpt2, architecture, options, loop):
    theirs, _ = saved(architecture, **options)
    state = begun(gpt2, MODEL, TEXT, {"model.max_new_tokens": 8})
    Checker().check(state.config)
    evaluator = Trainer(state).evaluator(Split.TEST)
    assert type(state.model.backend(evaluator.batches[-1].to("cpu"))) is loop
    (reading,) = evaluator.predict(state.ema)
    for prompt, written in zip(
        evaluator.batches[-1].prompt_lists(), reading.answer.tolist(), strict=True
    ):
        # An added token is a copy of `<<`, so it can only tie with that, and the first one wins.
        written = [token for token in written if token >= 0]
        logits = theirs(torch.tensor([prompt + written[:-1]])).logits[0, len(prompt) - 1 :]
        assert logits.argmax(dim=1).tolist() == written


def test_a_cap_on_the_logits_is_named_with_no_advice_that_cant_be_followed(gpt2):
    saved("gemma2", head_dim=8)
    with pytest.raises(InputError, match=r"caps its logits, which lyot-ray doesn't do$"):
        Checker().check(resolve("pretrained", gpt2, MODEL))


def test_a_token_with_no_row_gets_the_same_one_at_each_load(gpt2):
    _, tokenizer = saved()
    tokenizer.add_special_tokens({"pad_token": "<pad>"})
    tokenizer.save_pretrained("model")
    shutil.copytree("model", "copy")
    sources = {
        resolve("pretrained", gpt2, {"model.pretrained": f}).model.source()
        for f in ("model", "copy")
    }
    assert len(sources) == 1


def test_a_head_of_its_own_is_kept_whatever_the_config_says(gpt2):
    theirs, _ = saved(tie_word_embeddings=False)
    edited_config(tie_word_embeddings=True)
    ours = begun(gpt2, MODEL).model
    assert ours.backbone.head.weight[:-3].equal(theirs.lm_head.weight)
    assert ours.backbone.embeddings.weight[:-3].equal(theirs.model.embed_tokens.weight)


def test_a_checkpoint_may_have_padded_rows_but_no_weight_without_a_place(gpt2):
    torch.save(saved(num_hidden_layers=3, vocab_size=320)[0].state_dict(), "deeper")
    torch.save(saved(vocab_size=320)[0].state_dict(), "own")
    first, again = (
        begun(gpt2, MODEL, more).model.weights() for more in ({}, {"init.checkpoint": "own"})
    )
    torch.testing.assert_close(first, again, atol=0, rtol=0)
    with pytest.raises(InputError, match=r"no place for its weight model\.layers\.2\."):
        begun(gpt2, MODEL, {"init.checkpoint": "deeper"})


def test_weights_dont_start_a_model_that_computes_something_else(gpt2):
    saved()
    row = lyot_ray.train(gpt2 | MODEL | TEXT | {"max_epochs": 1}, profile="pretrained")
    saved(hidden_act="relu")
    with pytest.raises(InputError, match="whose config has hidden_act=silu"):
        begun(gpt2, MODEL, {"init.checkpoint": row.checkpoint})


def test_an_adapter_beside_the_weights_is_refused_by_name(gpt2):
    saved()
    Path("model/adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match=r"adapter_config\.json"):
        resolve("pretrained", gpt2, MODEL)


def test_another_tokenizer_is_another_run_and_no_prompt_ends_in_the_end_token(gpt2):
    _, tokenizer = saved()
    before = resolve("pretrained", gpt2, MODEL)
    ends = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 0)])
    tokenizer.backend_tokenizer.post_processor = ends
    tokenizer.save_pretrained("model")
    after = resolve("pretrained", gpt2, MODEL)
    assert before.run_id != after.run_id
    assert prompt_of(before) == [1, *prompt_of(after)]


def test_a_revision_chooses_the_weights(gpt2, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path.cwd()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (repository := Path("models--owner--tiny", "refs")).mkdir(parents=True)
    for seed, name in enumerate(["main", "v1"]):
        (repository / name).write_text(commit := str(seed) * 40)
        save_model(repository.parent / "snapshots" / commit, seed=seed)
    main, other = (
        resolve("pretrained", gpt2, {"model.pretrained": "owner/tiny", "model.revision": name})
        for name in (None, "v1")
    )
    assert resolve("pretrained", gpt2).run_id == main.run_id != other.run_id
    with pytest.raises(InputError, match="only a model on the Hub has a revision"):
        resolve("pretrained", gpt2, {"model.revision": "v1"})


def test_a_chat_template_frames_the_question_and_an_export_keeps_the_tokenizer(gpt2):
    _, tokenizer = saved(eos_token_id=1)
    chat = MODEL | {"model.chat_template": True}
    with pytest.raises(InputError, match="has no chat template"):
        resolve("pretrained", gpt2, chat)
    tokenizer.chat_template = (
        "<s>{{ strftime_now('%%') }} user: {{ messages[0].content }} </s><s>bot: "
    )
    tokenizer.save_pretrained("model")
    row = lyot_ray.train(gpt2 | chat | TEXT | {"max_epochs": 1}, profile="pretrained")
    model, config = lyot_ray.load_model(row), resolve("pretrained", gpt2, chat)
    question = model.tasks(1).prompt[0]
    message = [{"role": "user", "content": question}]
    assert prompt_of(config) == tokenizer.apply_chat_template(message, return_dict=False)

    model.export("out")
    assert readmes_answer("out")(question) == model.answer(question)
    exported = AutoTokenizer.from_pretrained("out")
    assert (exported.chat_template, exported.bos_token) == (tokenizer.chat_template, "<s>")
    assert json.loads(Path("out/generation_config.json").read_text())["eos_token_id"] == [0, 1]
    assert len({file.stat().st_mode for file in Path("out").iterdir()}) == 1


def test_a_question_with_a_templates_tokens_is_warned_of(coconut):
    model = lyot_ray.load_model(coconut[0], results=coconut[1])
    with pytest.warns(match=r"holds <s>.*model\.chat_template"):
        model.answer("<s>Case 1")


def test_remove_takes_the_profiles_stages_and_a_late_clock_is_in_time(gpt2):
    Path("four.txt").write_text("".join(f"{n}||a b c d #### 1\n" for n in range(99)))
    late = {"task": lyot_ray.Texts(train="four.txt"), "curriculum": "remove", "staging.start": 1}
    assert Checker().check(resolve("pretrained", gpt2, late)).warning is None
    assert (
        "in epoch 4"
        in Checker().check(resolve("pretrained", gpt2, late, {"max_epochs": 3})).warning
    )


@pytest.mark.slow
def test_no_architecture_asks_the_hub_for_a_kernel():
    code = """
import kernels, sys
kernels.get_kernel = lambda *_, **__: sys.exit("it asked for a kernel")
from lyot_ray.model.architectures import build_other
from lyot_ray.model.config import ModelConfig
from lyot_ray.tasks.vocabulary import Vocabulary
options = {"attention_types": [[["global"], 2]]}
build_other(ModelConfig(architecture="gpt_neo", n_embd=16, options=options), Vocabulary())
"""
    subprocess.run([sys.executable, "-c", code], check=True)
