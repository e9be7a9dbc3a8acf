"""Loading a pretrained model, and what its loop computes."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import first_batch, loss_at
from tiny_text import save_model, settings_in
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, AutoTokenizer

import lyot_ray
from lyot_ray import InputError
from lyot_ray.config.resolve import resolve
from lyot_ray.sweep.planning.capacity import Capacity, Node
from lyot_ray.sweep.planning.checks import Checker
from lyot_ray.tasks.splits import Split
from lyot_ray.training.data import RunData
from lyot_ray.training.guard import guard_of
from lyot_ray.training.loop import Trainer
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper


def begun(*layers):
    state = RunState.initial(resolve("pretrained", {"model.dropout": 0}, *layers))
    state.load_starting_weights(None)
    return state


def gradients(state):
    return [each.grad.clone() for each in state.optimizer.parameters]


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "mistral"])
@pytest.mark.parametrize("stage", range(4))
def test_the_loss_and_gradients_are_those_of_each_row_alone_with_no_cache(architecture, stage):
    state = begun(settings_in("files", architecture))
    model, config = state.model.causal_lm.double(), state.config
    (loss := loss_at(state, stage)).backward()
    found, tokenizer = gradients(state), AutoTokenizer.from_pretrained(config.model.pretrained)
    model.zero_grad()

    def embedded(tokens):
        return model.get_input_embeddings()(torch.tensor([tokens]))

    losses, table = [], next(RunData(config).epoch_tasks(1)).table()
    start, end = len(tokenizer), len(tokenizer) + 1
    for question, steps, answer in zip(
        table["prompt"], table["steps"], table["answer"], strict=True
    ):
        parts = [*(f"{step}\n" for step in steps[stage:]), f"### {answer}"]
        text = [t for part in parts for t in tokenizer.encode(part, add_special_tokens=False)] + [0]
        given = embedded([*tokenizer.encode(f"{question}\n"), start])
        for _ in range(2 * stage):
            thought = model.base_model(inputs_embeds=given).last_hidden_state[:, -1:]
            given = torch.cat([given, thought], dim=1)
        logits = model(inputs_embeds=torch.cat([given, embedded([end, *text[:-1]])], dim=1)).logits
        losses += torch.nn.functional.cross_entropy(
            logits[0, -len(text) :], torch.tensor(text), reduction="none"
        )
    (expected := torch.stack(losses).mean()).backward()
    torch.testing.assert_close(loss, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(found, gradients(state), atol=1e-5, rtol=0)


@pytest.mark.parametrize("curriculum", ["replace", "codi-rows"])
def test_a_batch_in_parts_has_the_same_loss_and_gradients(gpt2, curriculum):
    def step(most):
        state = begun(gpt2, {"curriculum": curriculum, "hardware.tokens_at_once": most})
        state.optimizer.apply = lambda: None
        batch = first_batch(state.config, state.config.layout.last_stage)
        losses = Stepper(state.objective(), state)(batch)
        return len(batch.parts(most)), (losses, gradients(state))

    (one, whole), (several, in_parts) = step(10_000), step(90)
    assert one == 1 < several
    torch.testing.assert_close(in_parts, whole, atol=1e-5, rtol=1e-4)


def test_only_labels_get_logits_and_padding_meets_no_layer(gpt2):
    state, rows = begun(gpt2), []
    batch = first_batch(state.config, 1)
    state.model.backbone.is_as_built = lambda: True  # or the hook would bring in the plain back end
    for layer in (state.model.backbone.head, state.model.backbone.body.h[0].mlp):
        layer.register_forward_hook(lambda _, given, __: rows.append(given[0].shape[:-1].numel()))
    state.objective()(batch)
    assert (sum(rows[:-1]), rows[-1]) == (batch.lengths.sum(), (batch.weights > 0).sum())
    assert batch.valid.numel() == 0


def test_scoring_keeps_no_table_over_the_tokens(gpt2):
    state = begun(gpt2)
    evaluator = Trainer(state).evaluator(Split.TEST)
    readings = evaluator.predict(state.ema)
    arrays = [*tree_leaves(readings), *(batch.valid for batch in evaluator.batches)]
    assert all(len(state.config.vocabulary) not in each.shape for each in arrays)


@pytest.mark.parametrize("loss", ["set", "uniform"])
def test_with_one_right_token_the_other_losses_are_cross_entropy(gpt2, loss):
    states = begun(gpt2), begun(gpt2, {"loss": loss})
    torch.testing.assert_close(*(loss_at(state, 1) for state in states))


def test_added_tokens_start_as_metas_do_and_the_rest_is_the_pretrained_model(llama):
    state = begun(llama)
    theirs = AutoModelForCausalLM.from_pretrained(llama["model.pretrained"])
    like = AutoTokenizer.from_pretrained(llama["model.pretrained"]).convert_tokens_to_ids("<<")
    for name, weight in state.model.causal_lm.state_dict().items():
        own = theirs.state_dict()[name]
        assert weight.equal(own if own.shape == weight.shape else torch.cat([own, own[[like] * 3]]))


def test_a_run_is_known_by_its_weights_and_not_by_their_folder(gpt2):
    shutil.copytree(gpt2["model.pretrained"], "copy")
    ids = [
        resolve("pretrained", gpt2, {"model.pretrained": f}).config_id
        for f in ("copy", save_model("other", seed=1))
    ]
    assert resolve("pretrained", gpt2).config_id == ids[0] != ids[1]
    quick = gpt2 | {"model.pretrained": "copy", "max_epochs": 1, "staging": "none"}
    first = lyot_ray.train(quick, profile="pretrained")
    save_model("copy", seed=1)
    assert lyot_ray.train(quick, profile="pretrained").run_id != first.run_id


def test_its_dropout_is_its_own_unless_it_is_set(gpt2):
    def rates(*more):
        backbone = RunState.initial(resolve("pretrained", gpt2, *more)).model
        return {each.p for each in backbone.modules() if isinstance(each, torch.nn.Dropout)}

    assert (rates(), rates({"model.dropout": 0.25})) == ({0.1}, {0.25})


def edited_config(**changes):
    file = Path("model/config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: shutil.rmtree("model") or Path("model").mkdir(), "no config.json"),
        (
            lambda: Path("model/model.safetensors").write_bytes(b"cut"),
            "can't be loaded: .*header",
        ),
        (lambda: [file.unlink() for file in Path("model").glob("tokenizer*")], "tokenizer"),
        (lambda: edited_config(n_layer=3), "lacks the weight"),
        (lambda: edited_config(n_embd=16_384, n_layer=96), "weights don't fit .* GB of memory"),
        (
            lambda: edited_config(model_type="mine", auto_map={"AutoConfig": "mine.C"}),
            "none of transformers' own",
        ),
    ],
    ids=["empty", "cut", "no tokenizer", "a missing layer", "huge", "remote code"],
)
def test_a_folder_that_cant_be_used_is_refused(gpt2, damage, message):
    shutil.copytree(gpt2["model.pretrained"], "model")
    damage()
    with pytest.raises(InputError, match=message):
        resolve("pretrained", gpt2, {"model.pretrained": "model"})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.pretrained": "./no/such/folder"}, "there is no such folder"),
        ({"model.n_layer": 5}, "has its own n_layer"),
        ({"model.token_std": 0.3}, "has its own token_std"),
        ({"task": "star"}, "reads text, and the task star has graphs"),
        ({"curriculum": "ring"}, "labels each thought with one word"),
        ({"curriculum": "codi-rows", "c_thought": 2}, "takes no c_thought"),
        ({"warmup": {}}, "takes no warm-up"),
        ({"backprop_passes": 1}, "backprop_passes"),
    ],
    ids=str,
)
def test_settings_that_it_cant_obey_are_refused(gpt2, changes, message):
    with pytest.raises(InputError, match=message):
        Checker().check(resolve("pretrained", gpt2, changes))


def test_a_model_that_a_worker_cant_hold_is_refused(gpt2):
    config = resolve("pretrained", gpt2)
    assert Capacity([Node(2, 0, 1e9)]).runs_at_once(config) == 2
    with pytest.raises(InputError, match="GB of memory"):
        Capacity([Node(2, 0, 1e6)]).runs_at_once(config)
    with pytest.raises(InputError, match="GB of GPU memory"):
        Capacity([Node(2, 1, 1e9)], gpu_memory=lambda: 1e6).runs_at_once(config)


def test_a_miniature_of_opt_has_narrower_embeddings_too():
    guard = json.loads(guard_of(resolve("pretrained", settings_in("files", "opt"))))
    assert guard["gradient at the last stage"] > 0


def test_another_profile_and_a_task_of_words_can_take_one(gpt2):
    changes = {
        "model.pretrained": gpt2["model.pretrained"],
        "task": "digit-sum",
        "curriculum": "replace",
    }
    config = resolve("laptop", changes)
    assert (config.model.n_embd, config.optimizer.name, config.warmup) == (32, "muon", None)
    one = RunData(config).split(Split.TEST)[:1]
    digits = one.table()["prompt"][0]
    assert config.vocabulary.whole_text(one.prompts()[0][0]) == f"{digits}\n"
    assert one.table()["answer"] == [str(sum(map(int, digits.split())) % 10)]


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
@pytest.mark.parametrize("is_coconut", [True, False])
def test_a_run_starts_from_a_checkpoint_that_metas_code_saved(architecture, is_coconut):
    settings = settings_in("files", architecture)
    theirs = AutoModelForCausalLM.from_pretrained(save_model("trained", architecture, seed=5))
    saved = theirs.state_dict()
    if is_coconut:  # a model of text steps has neither the added tokens nor the wrapper
        theirs.resize_token_embeddings(theirs.config.vocab_size + 3, mean_resizing=False)
        saved = {f"base_causallm.{name}": each for name, each in theirs.state_dict().items()}
        saved["embedding.weight"] = theirs.get_input_embeddings().weight.detach()
    torch.save(saved, "checkpoint_6")
    ours = begun(settings, {"init.checkpoint": "checkpoint_6"}).model.causal_lm.state_dict()
    assert all(ours[name][: len(each)].equal(each) for name, each in theirs.state_dict().items())
    other = settings_in("files", {"gpt2": "llama", "llama": "gpt2"}[architecture])
    with pytest.raises(InputError, match=r"checkpoint_6 doesn't fit .* it lacks"):
        begun(other, {"init.checkpoint": "checkpoint_6"})
