"""Users' methods: the manual's examples from training to the probes, and the contract's errors."""

import copy
import re
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import EVERY_EPOCH_SAVED, assert_same_tensors, first_batch, loss_at, readmes_answer
from manual_methods import SOURCES, manuals_method
from tiny_text import settings_in
from word_tasks import SMALL, Ragged

import lyot_ray
from lyot_ray import InputError, Loss, Method, Row, Writing
from lyot_ray.config.resolve import resolve
from lyot_ray.methods.text import Pause, Replace, Text
from lyot_ray.training.checks import check_users_classes
from lyot_ray.training.state import RunState
from lyot_ray.training.step import Stepper, add_losses

WORDS = {**SMALL, **EVERY_EPOCH_SAVED, "task": Ragged(), "model.dropout": 0.1}


def examples(*quick):
    marked = (pytest.param(n, marks=[] if n in quick else [pytest.mark.slow]) for n in SOURCES)
    return pytest.mark.parametrize("name", list(marked))


def metrics_of(row):
    metrics = lyot_ray.load("metrics", sweep=row.sweep).query(f"run_id == '{row.run_id}'")
    return metrics.set_index(["metric", "epoch"]).value.sort_index()


@examples(*SOURCES)
def test_an_example_is_short_and_uses_only_exported_names(name):
    assert len(SOURCES[name].splitlines()) < 60
    assert re.findall(r"(?:from|import) (lyot_ray\S*)", SOURCES[name]) == ["lyot_ray"]
    assert not re.search(r"\._", SOURCES[name])


@examples("halting", "reinforce")
def test_it_resumes_exactly_and_every_way_to_ask_agrees(name):
    settings = WORDS | {"curriculum": manuals_method(name)}
    lyot_ray.train(settings | {"max_epochs": 1}, sweep="resumed")
    resumed, row = lyot_ray.train(settings, sweep="resumed"), lyot_ray.train(settings)
    assert_same_tensors(resumed.checkpoint, row.checkpoint)
    assert metrics_of(resumed).loc[:, 2].equals((scores := metrics_of(row)).loc[:, 2])

    stored = lyot_ray.load("predictions", sweep="python")
    model = lyot_ray.load_model(row.checkpoint)
    Path("asked.txt").write_text("\n".join(stored.prompt[::-1]))
    found = model.predict("asked.txt")[::-1]
    assert found.answer.tolist() == stored.prediction.tolist()
    assert found.probability.tolist() == pytest.approx(stored.probability.tolist(), rel=1e-3)
    assert model.answer(stored.prompt[3]) == stored.prediction[3]
    assert model.evaluate().acc["all"] == row.test_acc
    counts = (~model.thoughts(stored.prompt.tolist())[..., 0].isnan()).sum(dim=1)
    assert counts.tolist() == found.thoughts.tolist()
    if name != "decoded":
        assert scores["test/thoughts", 2] == pytest.approx(found.thoughts.mean())
    assert model.probe()["ablations"].acc[0] == pytest.approx(row.test_acc, abs=0.15)
    assert len(model.probabilities(stored.prompt[0])) == counts[0] + 1
    model.export("exported")
    if name == "decoded":  # it changes only the loss, so its model runs without its class
        answer = readmes_answer("exported")
        assert [answer(prompt) for prompt in stored.prompt] == list(stored.prediction)
    else:
        assert f"the method named {name!r}" in Path("exported/README.md").read_text()
    assert lyot_ray.load_model("exported").answer(stored.prompt) == list(stored.prediction)


@examples("decoded")
def test_on_text_it_goes_on_from_within_an_epoch_with_its_parts(name, monkeypatch):
    text = settings_in("files") | {"curriculum": manuals_method(name), "max_epochs": 1}
    text |= {"hardware.tokens_at_once": 200, "model.max_new_tokens": 6}
    whole, steps = lyot_ray.train(text, profile="pretrained"), []

    def interrupted_at_step_3(total, losses):
        add_losses(total, losses)
        steps.append(losses)
        if len(steps) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(
            "lyot_ray.checkpoints.pace.CheckpointPace.is_due_within_an_epoch", lambda _: True
        )
        patch.setattr("lyot_ray.training.loop.add_losses", interrupted_at_step_3)
        with pytest.raises(KeyboardInterrupt):
            lyot_ray.train(text, profile="pretrained", sweep="resumed")
    assert list(Path("results/resumed").glob("checkpoints/*/partway*"))
    resumed = lyot_ray.train(text, profile="pretrained", sweep="resumed")
    assert_same_tensors(resumed.checkpoint, whole.checkpoint)
    assert metrics_of(resumed).equals(metrics_of(whole))


def test_named_parts_are_logged_and_summed_unless_one_is_the_loss():
    decoded, reinforce = (
        metrics_of(lyot_ray.train(WORDS | {"curriculum": manuals_method(name)})).loc[:, 1]
        for name in ("decoded", "reinforce")
    )
    assert decoded["train/loss"] == pytest.approx(decoded["train/answer"] + decoded["train/steps"])
    assert 0 <= reinforce["train/reward"] <= 1 < reinforce["train/loss"]
    lyot_ray.report("python", out="report")
    assert {"train-answer", "train-reward"} <= {file.stem for file in Path("report").iterdir()}


def test_modules_are_trained_averaged_and_saved():
    row = lyot_ray.train(WORDS | {"curriculum": (method := manuals_method("halting"))})
    first = RunState.initial(
        resolve("scratch", WORDS, {"curriculum": method})
    ).model.own.stop.weight
    saved = safetensors.torch.load_file(row.checkpoint)
    averaged, stepped = saved["method.stop.weight"], saved["stepped_method.stop.weight"]
    assert (stepped - first).norm() > (averaged - first).norm() > 0
    assert lyot_ray.load_model(row.checkpoint).own.stop.weight.equal(averaged)

    def started(curriculum):
        start = {"init.checkpoint": row.checkpoint, "curriculum": curriculum}
        (state := RunState.initial(resolve("scratch", WORDS, start))).load_starting_weights(None)
        return state

    assert started(method).ema.own.stop.weight.equal(averaged)
    with pytest.warns(UserWarning, match=r"drops the trained module\(s\) stop"):
        started("ring")


def test_a_module_that_copies_the_model_starts_from_its_pretrained_weights():
    class Copying(Method):
        name = "copying"

        def modules(self, model):
            return {"twin": copy.deepcopy(model.causal_lm)}

    config = resolve("pretrained", settings_in("files"), {"curriculum": Copying()})
    (state := RunState.initial(config)).load_starting_weights(None)
    torch.testing.assert_close(
        state.model.own.twin.state_dict(), state.model.causal_lm.state_dict()
    )


@pytest.mark.parametrize("base", [Method, Replace], ids=["free", "mixed stages"])
@pytest.mark.parametrize("model", [{}, {"architecture": "llama"}], ids=["tuned", "plain"])
def test_enough_jacobi_iterations_are_sequential_thoughts(base, model):
    class InOrder(base):
        name = "in-order"
        thoughts: int = 3

    class Together(InOrder):
        name = "together"
        iterations: int = 3
        think = type(manuals_method("jacobi")).think

    def loss_and_gradients(method):
        settings = {"curriculum": method, "thought": "projected", "model": model | {"dropout": 0}}
        state = RunState.initial(resolve("scratch", WORDS, settings, {"steps_per_epoch": 1}))
        state.model.double()
        loss = loss_at(state, state.config.layout.last_stage)
        return loss, torch.autograd.grad(loss, state.optimizer.parameters)

    expected = loss_and_gradients(InOrder())
    torch.testing.assert_close(loss_and_gradients(Together()), expected, rtol=1e-5, atol=1e-6)
    assert loss_and_gradients(Together(iterations=0))[0].item() != pytest.approx(expected[0].item())


def test_arithmetic_follows_what_the_method_runs():
    def flops(name, **options):
        one_step = {"max_epochs": 1, "steps_per_epoch": 1}
        return lyot_ray.train(
            WORDS | one_step | {"curriculum": manuals_method(name, **options)}
        ).flops

    none, one, two = (flops("jacobi", iterations=count) for count in range(3))
    assert two - one == pytest.approx(one - none, rel=0.2)
    assert one > 1.1 * none


def test_a_patch_replaces_a_thought_of_any_method():
    row = lyot_ray.train(WORDS | {"curriculum": manuals_method("jacobi"), "max_epochs": 1})
    model, vector = lyot_ray.load_model(row.checkpoint), torch.linspace(-2, 2, 16)
    prompt = model.tasks(1).prompt[0]
    own, patched = model.thoughts(prompt), model.thoughts(prompt, patch={2: vector})
    assert patched[0].equal(own[0])
    assert patched[1].equal(vector)
    assert not torch.allclose(patched[2], own[2])
    assert len(model.thoughts(prompt, 2)) == 2


def test_a_method_that_draws_when_it_is_scored_gives_each_prompt_the_same_draws():
    class Noisy(Method):
        name = "noisy"
        thoughts: int = 2

        def think(self, rollout, batch):
            for _ in range(batch.thoughts):
                rollout.add(rollout.state + torch.randn_like(rollout.state))

    row = lyot_ray.train(WORDS | {"curriculum": Noisy(), "max_epochs": 1})
    stored, before = lyot_ray.load("predictions"), torch.get_rng_state()
    Path("asked.txt").write_text("\n".join(stored.prompt[5:9]))
    found = lyot_ray.load_model(row.checkpoint).predict("asked.txt")
    assert found.probability.tolist() == pytest.approx(stored.probability[5:9].tolist(), rel=1e-4)
    assert torch.get_rng_state().equal(before)


def test_a_writings_loss_may_take_the_step_or_leave_it_out():
    class Stepless(Writing):
        name = "stepless"

        def rows(self, stage, layout):
            return [Row(1), Row()]

        def loss(self, model, batch, scale=2):
            return scale * super().loss(model, batch)

    class Annealed(Stepless):
        name = "annealed"

        def loss(self, model, batch, step):
            return super().loss(model, batch, scale=step)

    def loss(method):
        config = resolve("scratch", WORDS, {"curriculum": method, "model.dropout": 0})
        return RunState.initial(config).objective()(first_batch(config, 0), 6)["loss"].item()

    assert loss(Annealed()) == pytest.approx(3 * loss(Stepless()))


@pytest.mark.parametrize("built_in", [Replace, Pause, Text])
def test_on_text_a_subclass_is_its_built_in_with_its_own_hooks(built_in):
    class Doubled(built_in):
        name = "doubled"

        def loss(self, model, batch):
            return 2 * super().loss(model, batch)

    text = settings_in("files") | {"model.dropout": 0}
    theirs, ours = (resolve("pretrained", text, {"curriculum": c()}) for c in (built_in, Doubled))
    assert (ours.c_thought, ours.layout) == (theirs.c_thought, theirs.layout)
    losses = [loss_at(RunState.initial(c), c.layout.last_stage).item() for c in (theirs, ours)]
    assert losses[1] == pytest.approx(2 * losses[0])


def in_order(rollout, count):
    for _ in range(count):
        rollout.add(rollout.state)


def own_procedure(self, model, batch, step):
    (rollout := model.start(batch)).add(rollout.state[:, None].expand(-1, 2, -1))
    return model.text_loss(rollout, batch.answer)


def usual(model, batch):
    return model.text_loss(model.think(batch), batch.answer)


def hooking(self, model):
    model.causal_lm.transformer.ln_f.register_forward_hook(lambda *_: None)
    return {}


class Ignored(Loss):
    name = "ignored"

    def __call__(self, log_probs, label, valid):
        return -log_probs.mean(dim=-1)


BROKEN = {
    "loss never calls model.think": {"loss": own_procedure},
    "think must return nothing": {"think": lambda self, rollout, batch: rollout.state},
    "think added 3 thoughts, where batch.thoughts is 2": {"think": lambda s, r, b: in_order(r, 3)},
    "added 2 thoughts, where batch.thoughts is 1": {
        "think": lambda s, r, b: in_order(r, s.thoughts)
    },
    "otherwise in a batch than alone": {
        "think": lambda s, r, b: r.add(r.state.mean(dim=0).expand_as(r.state))
    },
    "can use batch.steps": {"think": lambda s, r, b: in_order(r, min(b.steps.shape[1], 1))},
    "predict must return what": {"predict": lambda s, model, b: model.think(b).generate().tokens},
    "loss must give one number": {"loss": lambda s, m, b, step: m.think(b).state},
    "can't name a part 'lr'": {"loss": lambda s, m, b, step: {"lr": usual(m, b)}},
    "loss doubles with the rows": {"loss": lambda s, m, b, step: len(b) * usual(m, b)},
    "loss is nan": {"loss": lambda s, m, b, step: usual(m, b) * torch.nan},
    "loss has no gradient": {"loss": lambda s, m, b, step: usual(m, b).detach()},
    "modules must return a dict": {"modules": lambda s, model: torch.nn.Linear(1, 1)},
    "its 'scale' is a Tensor": {"modules": lambda s, model: {"scale": torch.ones(1)}},
    "but not change them": {"modules": hooking},
    "no gradient to spare.weight": {"modules": lambda s, m: {"spare": torch.nn.Linear(1, 1)}},
    "would never be trained": {
        "loss": lambda s, m, b, step: usual(m, b) + torch.nn.Linear(1, 1).weight.sum()
    },
    "fail or wait on a GPU": {"think": lambda s, r, b: r.add(r.state + torch.zeros(len(b), 16))},
    "set `reads_values = True`": {
        "loss": lambda s, m, b, step: usual(m, b) + m.think(b).generate().log_probs.mean()
    },
}


def broken(hooks, base=Method, **options):
    fields = {"name": "broken", "__module__": __name__, "thoughts": 2, **hooks}
    return type(base)("Broken", (base,), fields | {"__annotations__": {"thoughts": int}})(**options)


@pytest.mark.parametrize("message", BROKEN)
def test_a_method_that_breaks_the_contract_is_refused_before_training(message):
    with pytest.raises(InputError, match=re.escape(message)) as refusal:
        lyot_ray.train(WORDS | {"curriculum": broken(BROKEN[message])})
    assert "Broken" in str(refusal.value)
    assert not list(Path().glob("results/*/checkpoints"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"thought": "projected"}, "would ignore thought=projected"),
        ({"loss": Ignored()}, "would ignore loss=ignored"),
        ({"backprop_passes": 1}, "rollout.detach"),
        ({"model.looped": True}, "would replace the way that broken thinks"),
        ({"c_thought": 2}, "takes neither c_thought"),
        ({"curriculum.thoughts": -1}, "whole number from 0 up"),
    ],
    ids=str,
)
def test_a_setting_that_a_method_would_ignore_is_refused(settings, message):
    hooks = {
        "think": lambda self, rollout, batch: in_order(rollout, batch.thoughts),
        "loss": lambda self, model, batch, step: -model.think(batch).log_probs(batch.answer).mean(),
    }
    with pytest.raises(InputError, match=message):
        check_users_classes(resolve("scratch", WORDS, {"curriculum": broken(hooks)}, settings))


def test_a_think_needs_thoughts_and_in_a_curriculum_all_of_its_stages():
    class Thoughtless(Method):
        name = "thoughtless"

        def think(self, rollout, batch):
            rollout.add(rollout.state)

    with pytest.raises(InputError, match=r"added 1 thoughts, where batch\.thoughts is 0"):
        check_users_classes(resolve("scratch", WORDS, {"curriculum": Thoughtless()}))
    too_few = broken({"think": lambda self, rollout, batch: in_order(rollout, 1)}, Replace)
    with pytest.raises(InputError, match=r"Broken\.think added 1 of the 3 thoughts"):
        check_users_classes(resolve("scratch", WORDS, {"curriculum": too_few}))


def test_a_hook_under_a_name_that_nothing_calls_is_refused():
    with pytest.raises(InputError, match=r"Broken\.lesson: override `collate`"):
        lyot_ray.train(WORDS | {"curriculum": broken({"lesson": lambda *_: None}, Replace)})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jacobi", "decoded", "halting", "reinforce"])
def test_it_trains_on_two_workers_and_resumes_exactly(name, tune, tmp_path):
    base = {key: each for key, each in WORDS.items() if key != "task"}
    base |= {"workers": 2, "logging.wandb": "off"}
    code = SOURCES[name].replace("SearchSpace(base={", f"SearchSpace(base={base} | {{")
    Path("space.py").write_text(code)
    for sweep, epochs in (("resumed", 1), ("resumed", 3), ("whole", 3)):
        result = tune(f"--name={sweep}", f"--set=max_epochs={epochs}").finish()
        assert result.code == 0, result.err
    resumed, whole = (lyot_ray.load("runs", sweep=each).iloc[0] for each in ("resumed", "whole"))
    assert (whole.status, whole.epochs) == ("exhausted", 3)
    assert "workers 2" in whole.hardware
    assert_same_tensors(resumed.checkpoint, whole.checkpoint)
    assert metrics_of(resumed).loc[:, 3].equals(metrics_of(whole).loc[:, 3])


def test_a_method_with_no_thoughts_may_still_add_tokens():
    class Pausing(Method):
        name = "pausing"

        def think(self, rollout, batch):
            rollout.add("<|latent|>")

    config = resolve("scratch", WORDS, {"curriculum": Pausing()})
    assert RunState.initial(config).model.think(first_batch(config, 0)).length == 2


def test_a_dependence_on_the_batch_that_shows_only_after_training_changes_no_answer():
    class Unmasked(Method):
        name = "unmasked"
        thoughts: int = 2

        def modules(self, model):
            return {"limit": torch.nn.Parameter(torch.tensor(-99.0), requires_grad=False)}

        def think(self, rollout, batch):
            for _ in range(batch.thoughts):
                if (rollout.state[:, 0] < rollout.model.own.limit).all():
                    break
                rollout.add(rollout.state)

        reads_values = True

    row = lyot_ray.train(WORDS | {"curriculum": Unmasked(), "max_epochs": 1})
    model = lyot_ray.load_model(row.checkpoint)
    prompts = model.tasks(30).prompt.tolist()
    model.own.limit.fill_(model.thoughts(prompts)[:, 0, 0].quantile(0.8))
    alone = torch.stack([model.thoughts(prompt) for prompt in prompts])
    assert 0 < alone[:, 0, 0].isnan().sum() < len(prompts)
    with pytest.warns(UserWarning, match="each prompt is now run alone"):
        torch.testing.assert_close(model.thoughts(prompts), alone, equal_nan=True)


def test_a_thought_may_be_changed_in_place_and_gradients_stopped():
    def think(self, rollout, batch):
        thought = rollout.detach().to_thought(rollout.state)
        for _ in range(batch.thoughts):
            thought += 1
            rollout.add(thought)

    config = resolve("scratch", WORDS, {"curriculum": broken({"think": think}), "model.dropout": 0})
    rollout = check_users_classes(config).model.think(first_batch(config, 0))
    added = rollout.thoughts - rollout.thought_states[:, :1]
    assert added.mean(dim=(0, 2)).tolist() == pytest.approx([1, 2])


def test_a_misspelt_hook_is_warned_of():
    with pytest.warns(UserWarning, match="thinks is no hook: did you mean `think`"):
        check_users_classes(resolve("scratch", WORDS, {"curriculum": broken({"thinks": in_order})}))


@pytest.mark.parametrize("name", ["jacobi", "decoded", "halting"])
def test_an_examples_loss_is_the_same_in_parts(name):
    def losses(most):
        own = {"curriculum": manuals_method(name), "hardware.tokens_at_once": most}
        state = RunState.initial(resolve("scratch", WORDS, own, {"model.dropout": 0}))
        return Stepper(state.objective(), state)(first_batch(state.config, 0))

    torch.testing.assert_close(losses(20), losses(None))


def test_a_file_of_classes_needs_no_space():
    row = lyot_ray.train(WORDS | {"curriculum": manuals_method("jacobi"), "max_epochs": 1})
    Path("classes.py").write_text(SOURCES["jacobi"].partition("\nspace =")[0])
    assert (
        lyot_ray.load_model(row.checkpoint, space="classes.py").settings["curriculum"]["thoughts"]
        == 4
    )


def test_a_helper_cant_take_a_name_that_configs_use():
    with pytest.raises(InputError, match="parts needs another name"):
        broken({"parts": usual})
