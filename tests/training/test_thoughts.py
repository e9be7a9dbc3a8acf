"""A thought of one's own, from its first step to a loaded model."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import CARD_LIKE, ROOT, TINY, assert_same_tensors, loss_at, losses, tiny
from tripwires import Gated

import lyot_ray
from lyot_ray.training.loop import Trainer
from lyot_ray.training.state import RunState

PROMPT = "<eos> 0 1 | 2 0 | 2 8 | 8 6 | 5 3 | 7 5 | 7 4 | 4 9 [Q] 3 6 [R] 2"
THOUGHTS = ["projected", {"name": "mixture", "teacher_forcing": True}, Gated()]


def trained(settings, epochs=3):
    state = RunState.initial(tiny(settings))
    each = Trainer(state).epochs()
    return state, [next(each).scores["train/loss"].value for _ in range(epochs)]


def test_the_default_is_no_part_of_a_runs_id_and_any_other_is():
    ids = [tiny({"thought": thought}).run_id for thought in ("hidden", "mixture", *THOUGHTS)]
    assert ids[0] == tiny().run_id
    assert len(set(ids)) == len(ids)


def test_projected_starts_as_coconut_and_then_learns():
    (_, plain), (state, projected) = trained({}), trained({"thought": "projected"})
    assert projected[0] == plain[0] != projected[2] != plain[2]  # stage 0 has no thought
    moved = [
        (each.thought.weight - torch.eye(16)).norm().item() for each in (state.model, state.ema)
    ]
    assert moved[0] > moved[1] > 0  # the average lags behind


def test_the_averaged_model_thinks_with_its_own_parts():
    state, _ = trained({"thought": Gated()})
    stepped, scored, hidden = state.model.thought, state.ema.thought, torch.ones(1, 16)
    assert scored.tokens is state.ema.backbone.embeddings
    assert torch.equal(scored.predict(hidden), state.ema.backbone.head(hidden).softmax(dim=-1))
    assert scored.calls == stepped.calls == 3 + 2 * 3
    assert set(state.checkpoint().weights.thought) == {"calls", "gate.weight", "gate.bias"}


@pytest.mark.parametrize("recipe", [{}, CARD_LIKE], ids=["laptop", "card-like"])
@pytest.mark.parametrize("thought", THOUGHTS, ids=["projected", "forced", "own"])
@pytest.mark.filterwarnings("ignore:at 1 epoch")
def test_it_resumes_bit_for_bit(thought, recipe):
    settings = {**TINY, **recipe, "thought": thought}
    for epochs in (1, 2, 4):
        resumed = lyot_ray.train({**settings, "max_epochs": epochs}, sweep="resumed")
    straight = lyot_ray.train(settings)
    assert_same_tensors(resumed.checkpoint, straight.checkpoint)
    sweeps = Path("results/resumed"), Path("results/python")
    assert losses(sweeps[0], resumed.run_id) == losses(sweeps[1], resumed.run_id)


def test_teacher_forcing_is_for_training_alone():
    states = [
        RunState.initial(tiny({"thought": {"name": "mixture", "teacher_forcing": forced}}))
        for forced in (False, True)
    ]
    own, forced = (loss_at(state, stage=2) for state in states)
    assert own != forced
    own, forced = (Trainer(state).test().predictions["probability"] for state in states)
    assert own == forced


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"thought": "mixture", "curriculum": "pause"}, "feeds nothing back"),
        ({"thought": THOUGHTS[1], "curriculum": "atc"}, "a label for every thought"),
        ({"thought": THOUGHTS[1], "c_thought": 2}, "a label for every thought"),
    ],
)
def test_a_thought_that_couldnt_act_is_refused(settings, words):
    with pytest.raises(lyot_ray.InputError, match=words):
        tiny(settings)


@pytest.mark.parametrize(
    ("module", "words"), [(torch.nn.Linear(16, 3), r"must return \[row"), (abs, "nn.Module")]
)
def test_a_thought_that_builds_the_wrong_thing_is_named(module, words):
    class Wrong(lyot_ray.Thought):
        name = "wrong"

        def build(self, gpt2):
            return module

    with pytest.raises(lyot_ray.InputError, match=words):
        trained({"thought": Wrong()})


def test_every_reader_uses_the_thought(lyot):
    row = lyot_ray.train({**TINY, "thought": Gated()})
    stored = lyot_ray.load("predictions")
    Path("tasks.txt").write_text("\n".join(stored.prompt))
    found = lyot("predict", row.run_id, "tasks.txt", "--format", "json").json()
    assert [each["probability"] for each in found] == pytest.approx(stored.probability, abs=1e-5)
    assert lyot_ray.evaluate(row).acc.tolist() == [row.test_acc]
    model = lyot_ray.load_model(row)
    assert model.probe("tasks.txt", graphs=10)["ablations"].acc[0] == row.test_acc

    thoughts = model.thoughts(PROMPT)
    torch.nn.init.constant_(model.thought_module.gate.bias, -99)  # then it passes the state on
    hidden = model.thoughts(PROMPT)[:1]
    assert not torch.allclose(thoughts[:1], hidden)
    lens = model.gpt2.lm_head(hidden).softmax(dim=1)[0, :10]
    assert model.probabilities(PROMPT).iloc[0].tolist() == pytest.approx(lens.tolist(), abs=1e-6)

    assert lyot("export", row.run_id, "--out=model.pt").is_refusal("'gated'", "to a folder")
    assert not Path("model.pt").exists()
    assert lyot("export", row.run_id, "--out=model").code == 0
    assert "the thought named 'gated'" in Path("model/README.md").read_text()
    assert lyot_ray.load_model("model").answer(stored.prompt) == list(stored.prediction)


def test_a_run_starts_from_a_checkpoints_thought_if_it_is_the_same():
    row = lyot_ray.train({**TINY, "thought": "projected"})
    saved = safetensors.torch.load_file(row.checkpoint)["thought.weight"]
    start = {"init.checkpoint": row.checkpoint, "warmup": None}
    same, other = (RunState.initial(tiny(start, {"thought": t})) for t in ("projected", Gated()))
    same.load_starting_weights(None)
    assert torch.equal(same.ema.thought.weight, saved)
    with pytest.warns(UserWarning, match="drops the thought"):
        other.load_starting_weights(None)
    assert other.model.thought.calls == 0


@pytest.mark.slow
def test_a_checkpoint_asks_for_its_space_and_notices_a_changed_class():
    row = lyot_ray.train({**TINY, "thought": Gated()})
    source = Path(shutil.copy(ROOT / "tests/support/tripwires.py", "space.py")).read_text()
    space = "from lyot_ray import SearchSpace\nspace = SearchSpace()\n"
    Path("space.py").write_text(source + space)
    Path("changed.py").write_text(source.replace("sigmoid", "tanh") + space)
    code = f"""if True:
        import lyot_ray
        for space in (None, "changed.py", "space.py"):
            try:
                model = lyot_ray.load_model("{row.run_id}", space=space)
                print(model.thoughts("{PROMPT}").tolist())
            except (lyot_ray.InputError, UserWarning) as error:
                print(error)"""
    command = [sys.executable, "-Werror:the thought", "-c", code]
    unknown, changed, same = subprocess.check_output(command, text=True).splitlines()
    assert "--space" in unknown
    expected = lyot_ray.load_model(row).thoughts(PROMPT)
    torch.testing.assert_close(torch.tensor(eval(same)), expected)
    assert "has changed since" in changed


def test_a_loss_gets_the_hidden_states_if_it_asks():
    class Asking(lyot_ray.Loss):
        name = "asking"

        def __call__(self, log_probs, label, valid, hidden):
            return hidden.square().sum(dim=-1)

    first, _, last = trained({"loss": Asking()})[1]
    assert last < first < 16 * 0.4**2 * 1.1  # the last norm sets the states' size
