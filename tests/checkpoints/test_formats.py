"""Other people's checkpoints in, and ours out."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, tiny
from transformers import GPT2LMHeadModel

import lyot_ray
from lyot_ray.checkpoints.card_format import card_state
from lyot_ray.checkpoints.export import export_model
from lyot_ray.checkpoints.trained import TrainedModel
from lyot_ray.training.state import RunState

PROMPT = "<eos> 0 1 | 2 0 | 1 6 | 5 3 | 4 7 | 7 5 [Q] 3 6 [R] 2 <L> <L> <L> [A]  ->  6"


@pytest.fixture
def ours(barely_trained):
    return TrainedModel.load(barely_trained.checkpoint)


@pytest.fixture
def predict(lyot):
    Path("task.txt").write_text(PROMPT)
    return lambda source, *more: lyot("predict", source, "task.txt", "--format", "json", *more)


def test_the_cards_file_and_its_bare_state_answer_alike(ours, predict):
    state, metrics = card_state(ours.backbone.causal_lm), {"eval/acc": np.float64(0.99)}
    torch.save(
        {"model": state, "optimizer": {}, "epoch": 1, "stage": 5, "metrics": metrics}, "c.pt"
    )
    torch.save(state, "checkpoint_7")
    expected = predict(ours.name).json()
    assert predict("c.pt", "--heads", 2).json() == expected
    assert predict("checkpoint_7", "--heads", 2).json() == expected
    assert predict("c.pt").is_refusal("how many attention heads", "--heads")
    assert predict("c.pt", "--heads", 3).is_refusal("--heads")
    assert predict(Path(ours.name).parent).json() == expected


def test_a_hub_file_comes_through_the_hubs_cache(ours, predict, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repo, commit = tmp_path / "models--owner--repo", "0" * 40
    for folder in (repo / "refs", repo / "snapshots" / commit):
        folder.mkdir(parents=True)
    (repo / "refs" / "main").write_text(commit)
    export_model(ours, repo / "snapshots" / commit / "model.pt")
    assert predict("hf://owner/repo/model.pt").json() == predict(ours.name).json()
    assert predict("hf://owner/repo/other.pt").is_refusal("can't download")
    assert predict("hf://owner").is_refusal("OWNER/REPO[@REVISION]/FILE")


@pytest.mark.parametrize(
    ("source", "kind", "revision", "saved"),
    [
        ("owner/repo@v1.0/deep/model.pt", "models", "v1.0", "deep/model.pt"),
        ("owner/repo@refs/pr/3/model.pt", "models", "refs/pr/3", "model.pt"),
        ("models/owner/repo@my%2Fbranch/model.pt", "models", "my/branch", "model.pt"),
        ("datasets/owner/repo/model.pt", "datasets", "main", "model.pt"),
        ("owner/repo@v2", "models", "v2", ""),
        ("owner/repo/best/", "models", "main", "best"),
    ],
)
def test_a_hub_path_takes_the_hubs_forms(ours, predict, monkeypatch, source, kind, revision, saved):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path.cwd()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repo, commit = Path(f"{kind}--owner--repo"), "1" * 40
    for file in (ref := repo / "refs" / revision, model := repo / "snapshots" / commit / saved):
        file.parent.mkdir(parents=True)
    ref.write_text(commit)
    export_model(ours, model)
    assert predict(f"hf://{source}").json() == predict(ours.name).json()


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_a_file_that_would_run_code_is_refused(ours, predict):
    torch.save({"model": card_state(ours.backbone.causal_lm), "extra": MakesAFolder()}, "code.pt")
    assert predict("code.pt").is_refusal("arbitrary code", "mkdir")
    assert not Path("unpickled").exists()


def test_damaged_files_are_refused(ours, predict):
    export_model(ours, Path("whole.pt"))
    for source in (ours.name, "whole.pt"):
        Path("cut").write_bytes(Path(source).read_bytes()[:-200])
        assert predict("cut").is_refusal("cut", "truncated")
    torch.save({"weight": torch.ones(2)}, "other.pt")
    assert predict("other.pt").is_refusal("no GPT-2 weights")
    assert predict("absent.pt").is_refusal("no checkpoint")


def test_export_for_transformers(ours, lyot):
    assert lyot("export", ours.name, "--out", "folder").code == 0
    tokens = torch.arange(40)[None]
    loaded = GPT2LMHeadModel.from_pretrained("folder")
    torch.testing.assert_close(loaded(tokens).logits, ours.backbone.causal_lm(tokens).logits)
    assert lyot("export", ours.name, "--out", "folder").is_refusal("already exists")


@pytest.mark.parametrize("settings", [{}, {"c_thought": 2}, {"curriculum": "pause"}], ids=str)
def test_every_export_reads_back_with_the_same_answers(lyot, settings):
    checkpoint = lyot_ray.train({**TINY, **settings}).checkpoint
    Path("tasks.txt").write_text("\n".join(lyot_ray.load("predictions").prompt))
    for source, out in [(checkpoint, "model"), (checkpoint, "model.pt"), ("model", "again")]:
        assert lyot("export", source, "--out", out).code == 0
    sources = [checkpoint, "model", "model/model.safetensors", "model.pt", "again"]
    first, *others = (lyot("predict", s, "tasks.txt", "--format", "json").json() for s in sources)
    assert others == [first] * 4


def test_a_transformers_folder_is_read_by_its_config(ours, predict):
    ours.backbone.causal_lm.save_pretrained("plain")
    assert predict("plain").json() == predict(ours.name).json()
    assert predict("plain", "--heads", 8).is_refusal("2 heads")
    config = Path("plain/config.json")
    config.write_text(config.read_text().replace("gelu_new", "relu"))
    assert predict("plain").is_refusal("activation_function")
    config.write_text("{")
    assert predict("plain").is_refusal("config.json is damaged")


def test_export_as_the_cards_file(ours, lyot, barely_trained):
    assert lyot("export", ours.name, "--out", "card.pt").code == 0
    file = torch.load("card.pt", map_location="cpu", weights_only=False)
    assert (file["epoch"], file["stage"]) == (4, 2)
    assert file["metrics"]["eval/acc"] == barely_trained.eval_acc
    assert "param_groups" in file["optimizer"]
    assert torch.equal(file["model"]["embedding.weight"], ours.backbone.causal_lm.lm_head.weight)
    assert "base_causallm.transformer.h.1.attn.c_attn.weight" in file["model"]


def test_a_run_starts_from_given_weights(ours):
    torch.save(card_state(ours.backbone.causal_lm), "start.pt")
    start = {"init.checkpoint": "start.pt", "warmup": None}
    (state := RunState.initial(tiny(start))).load_starting_weights(None)
    started = state.model.causal_lm
    torch.testing.assert_close(started.state_dict(), ours.backbone.causal_lm.state_dict())
    with pytest.raises(lyot_ray.InputError, match="n_embd=16"):
        lyot_ray.train({**TINY, **start, "model.n_embd": 32})


def test_probe_prints_its_tables_and_draws_a_task(ours, lyot):
    found = lyot("probe", ours.name, "--graphs", 20, "--picture", "task.png")
    for heading in ("The scores", "logit lens", "Do the thoughts matter?", "Patching"):
        assert heading in found.out
    assert "Deeper and wider" not in found.out  # it never trained their ids
    assert max(map(len, found.out.splitlines())) <= 80
    assert Path("task.png").read_bytes().startswith(b"\x89PNG")
