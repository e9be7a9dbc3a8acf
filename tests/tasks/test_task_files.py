"""Users' task files, through `audit` and `predict`."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, TINY, tiny

import lyot_ray
from lyot_ray.tasks import file_formats, files
from lyot_ray.tasks.files import read_tasks
from lyot_ray.tasks.splits import Split

PROSQA = ROOT.parent / "shared" / "data"
needs_prosqa = pytest.mark.skipif(not PROSQA.is_dir(), reason="ProsQA's files aren't here")

RECORDS = [
    {"edges": [[2, 0], [5, 3], [0, 1], [4, 5]], "root": 2, "target": 1, "neg_target": 3},
    {"edges": [[0, 1], [1, 0], [0, 1], [2, 3]], "root": 0, "target": 1, "neg_target": 3},
]
PROMPTS = [
    "<eos> 2 0 | 5 3 | 0 1 | 4 5 [Q] 3 1 [R] 2",
    "<eos> 0 1 | 1 0 | 0 1 | 2 3 [Q] 1 3 [R] 0",
]


def lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def parquet(records):
    pq.write_table(pa.Table.from_pylist(records), buffer := pa.BufferOutputStream())
    return buffer.getvalue().to_pybytes()


def written(content, name="tasks"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def with_text_ids(value):
    if isinstance(value, dict):
        return {key: with_text_ids(item) for key, item in value.items()}
    return [with_text_ids(item) for item in value] if isinstance(value, list) else str(value)


SAME_TASKS = {
    "json": json.dumps(RECORDS, indent=1),
    "json lines": lines(RECORDS),
    "parquet": parquet(RECORDS),
    "bom, crlf, blanks": "\ufeff\r\n" + lines(RECORDS).replace("\n", "\r\n  \r\n"),
    "extra fields": lines({**record, "question": "?"} for record in RECORDS),
    "ids as text": json.dumps(with_text_ids(RECORDS)),
    "csv": pd.DataFrame(RECORDS).to_csv(),
    "csv of parquet": pq.read_table(pa.BufferReader(parquet(RECORDS))).to_pandas().to_csv(),
    "spreadsheet": "\ufeffsep=;\r\nMy edges\r\nRoot; Target ;Neg Target;Edges;\r\n"
    "2;1;3.0;2 0 | 5 3 | 0 1 | 4 5;\r\n;;;;\r\n0;1;3;[(0, 1), (1, 0), (0, 1), (2, 3)];\r\n",
    "tabs": pd.DataFrame(RECORDS).to_csv(sep="\t", index=False).encode("utf-16"),
    "csv of prompts": pd.DataFrame({"task": [0, 1], "prompt": PROMPTS}).to_csv(index=False),
    "prompts": "\n".join(PROMPTS),
    "whole prompts": f"{PROMPTS[0]} <L> <L> [A]  ->  1\n{PROMPTS[1]} <|latent|> [A] -> 1\n",
    "untidy prompts": "\ufeff" + "\r\n\r\n".join(f"  {p.replace(' ', '  ')} " for p in PROMPTS),
}


@pytest.mark.parametrize("form", SAME_TASKS)
def test_every_form_gives_the_same_tasks(form):
    tasks = read_tasks(written(SAME_TASKS[form]), 31).tasks
    assert tasks.edges.tolist() == [record["edges"] for record in RECORDS]
    assert [tasks.root.tolist(), tasks.depth.tolist()] == [[2, 0], [2, 1]]
    assert [tasks.target.tolist(), tasks.distractor.tolist()] == [[1, 1], [3, 3]]


def second(**changes):
    return lines([RECORDS[0], {**RECORDS[1], **changes}])


BAD_FILES = {
    "truncated json": (json.dumps(RECORDS)[:-20], "record 2", "truncated"),
    "unclosed list": (json.dumps(RECORDS)[:-1], "record 2", "truncated"),
    "truncated parquet": (parquet(RECORDS)[:-30], "Parquet", "truncated"),
    "missing field": (second(root=None), "record 2", "'root' is missing"),
    "large id": (second(edges=[[0, 1], [2, 31]]), "record 2", "outside the vocabulary"),
    "fractional id": (second(target=1.5), "record 2", "isn't a node id"),
    "unreachable target": (second(target=2), "record 2", "target 2 is unreachable"),
    "reachable distractor": (second(edges=[[0, 1], [1, 3]]), "record 2", "distractor 3"),
    "too many edges": (second(edges=[[0, 1]] * 331), "record 2", "limit of 330"),
    "cut prompt": (f"{PROMPTS[0]}\n{PROMPTS[1][:20]}", "line 2", "expected"),
    "wrong answer": (f"{PROMPTS[0]} -> 3", "line 1", "unreachable"),
    "other columns": ("from,to\n0,1\n", "line 1", "CSV with edges, root, target, neg_target"),
    "missing column": ('edges,root\n"[[0, 1]]",0\n', "line 2", "'target' is missing"),
    "unquoted edges": ("edges,root\n[[0, 1]],0\n", "line 2", "quote each that holds"),
    "half an edge": ("edges,root,target,neg_target\n0 1 | 2,0,1,2\n", "line 2", "not a pair"),
    "empty": ("\n", "no tasks"),
    "binary": (b"\x89PNG\x81\xff\x00", "neither Parquet nor text"),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_refused_by_record(fault, lyot, barely_trained):
    content, *words = BAD_FILES[fault]
    file = written(content)
    assert lyot("audit", file).is_refusal(*words)
    assert lyot("predict", barely_trained.checkpoint, file).is_refusal(*words)


def test_an_oversized_file_is_refused_unread(lyot):
    with open("large.json", "wb") as file:
        file.truncate(file_formats.MOST_BYTES + 1)
    assert lyot("audit", "large.json").is_refusal("200 MB")


def test_a_file_read_in_parts_is_the_file_read_whole(lyot, monkeypatch):
    short = {"edges": [[0, 1]], "root": 0, "target": 1, "neg_target": 2}
    file = written(lines([short, short, *RECORDS, short]))
    whole, audited = read_tasks(file, 31), lyot("audit", file, "--format", "json").json()
    monkeypatch.setattr(files, "PART", 2)
    np.testing.assert_equal(vars(read_tasks(file, 31).tasks), vars(whole.tasks))
    assert lyot("audit", file, "--format", "json").json() == audited


def test_an_audit_doesnt_hold_every_task_at_the_longest_ones_size(lyot):
    short = {"edges": [[0, 1]], "root": 0, "target": 1, "neg_target": 2}
    file = written(lines([{**short, "edges": [[0, 1]] * 330}, *[short] * 15_000]))
    tracemalloc.start()
    found = lyot("audit", file, "--format", "json").json()
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert found["tasks"] == 15_001
    assert peak < 15_001 * 330 * 2 * 8 / 2


def test_predict_repeats_the_stores_predictions_from_their_prompts(lyot, barely_trained):
    stored = lyot_ray.load("predictions", results=Path(barely_trained.checkpoint).parents[3])
    file = written("\n".join(stored.prompt))
    found = lyot("predict", barely_trained.checkpoint, file, "--format", "json").json()
    assert [each["answer"] for each in found] == stored.prediction.tolist()
    assert [each["probability"] for each in found] == pytest.approx(stored.probability, abs=1e-5)


def test_predict_keeps_a_prompts_own_thoughts(lyot, barely_trained):
    file = written("\n".join([PROMPTS[0], PROMPTS[0] + " <L>" * 4, PROMPTS[0] + " <L>" * 2]))
    found = lyot("predict", barely_trained.checkpoint, file, "--format", "json").json()
    assert [each["thoughts"] for each in found] == [2, 4, 2]
    assert found[0]["probability"] == pytest.approx(found[2]["probability"], abs=1e-6)
    assert found[0]["probability"] != pytest.approx(found[1]["probability"], abs=1e-6)


def test_predict_refuses_a_prompt_beyond_the_positions(lyot, barely_trained):
    file = written(PROMPTS[0] + " <L>" * 60)
    assert lyot("predict", barely_trained.checkpoint, file).is_refusal("record 1", "positions")


def test_training_on_files_is_identified_by_their_content():
    config, rng = tiny(), np.random.default_rng(0)
    tasks = config.task.draw(400, rng, 31).renamed(rng, 10)
    prompts = tasks.table()["prompt"]

    def settings(name, prompts):
        return {**TINY, "task": lyot_ray.Files(train=str(written("\n".join(prompts), name)))}

    row = lyot_ray.train(settings("a.txt", prompts), profile="laptop")
    assert row.test_n == Split.TEST.holds(tasks).sum()
    assert set(lyot_ray.load("predictions").prompt) <= set(prompts)
    assert tiny(settings("moved.txt", prompts)).run_id == row.run_id
    assert tiny(settings("a.txt", prompts[1:])).run_id != row.run_id


def test_overlapping_files_are_reported_and_refused_for_training(lyot):
    first, other = written(lines(RECORDS), "a.jsonl"), written(PROMPTS[0], "b.txt")
    assert lyot("audit", first, other, "--format", "json").json()["overlap"] == {
        "a.jsonl & b.txt": 1
    }
    task = lyot_ray.Files(train="a.jsonl", validation="b.txt", test="b.txt")
    with pytest.raises(lyot_ray.InputError, match="also in"):
        lyot_ray.train({**TINY, "task": task})


def test_audit_finds_chance_on_our_twins(lyot):
    found = lyot("audit", "star2x5", "--format", "json").json()
    assert found["depths"] == {"5": found["tasks"]}
    assert set(found["overlap"].values()) == {0}
    assert found["shortcuts"]["lower_in_degree"] == 0.5
    assert found["shortcuts"]["higher_id"] == pytest.approx(0.5, abs=0.02)


@needs_prosqa
def test_audit_finds_prosqas_shortcuts(lyot):
    found = lyot("audit", PROSQA / "prosqa_valid.json", "--format", "json").json()
    assert (found["tasks"], found["depths"]) == (300, {"3": 124, "4": 133, "5": 36, "6": 7})
    assert round(found["shortcuts"]["lower_in_degree"], 3) == 0.667
    assert round(found["shortcuts"]["higher_id"], 3) == 0.603
    assert round(found["shortcuts"]["farther_from_a_source"], 3) == 0.925


@needs_prosqa
def test_path_labels_agree_with_prosqas_own():
    file = PROSQA / "prosqa_valid_graph_4_coconut.json"
    tasks = read_tasks(file, 31).tasks
    for row, record in enumerate(json.loads(file.read_text())):
        for hops, nodes in record["neighbor_k"].items():
            ours = (tasks.distance[row] == int(hops)) & tasks.on_path[row]
            assert set(np.flatnonzero(ours)) == set(nodes)
