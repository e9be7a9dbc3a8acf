"""Arms of several sweeps in one table and one figure."""

from dataclasses import replace
from pathlib import Path

import pytest
from helpers import folder_at, stored_run


@pytest.fixture(autouse=True)
def _sweeps():
    first, second, third = (folder_at("results", name) for name in ("first", "second", "third"))
    for seed in range(4):
        stored_run(first, "base", seed, 0.6 + seed / 100)
        stored_run(first, "other", seed, 0.1, {"loss": "uniform"})
        stored_run(second, "base", seed, 0.8, steps=8000)
        stored_run(second, "idea", seed, 0.9 + seed / 100, {"loss": "set"})
        third.write_run(replace(stored_run(third, "card", seed, 0.5), profile="card"))


def chosen(lyot, *options):
    return {row["label"]: row for row in lyot("compare", *options, "--format=json").json()}


def test_arms_are_chosen_across_sweeps_and_namesakes_stay_apart(lyot):
    rows = chosen(lyot, "--sweep=first", "--sweep=second", "--arm=base", "--arm=idea")
    found = [(label, row["sweep"], round(row["test_acc"], 3)) for label, row in rows.items()]
    assert found == [
        ("idea", "second", 0.915),
        ("second/base", "second", 0.8),
        ("first/base", "first", 0.615),
    ]
    assert list(chosen(lyot, "--arm=first/base")) == ["base"]
    assert lyot("compare", "--arm=ideas").is_refusal("did you mean 'idea'")


def test_a_verdict_may_span_sweeps_but_not_profiles(lyot):
    (verdict,) = chosen(lyot, "--versus=idea", "--versus=first/base")["idea"]["verdicts"]
    assert (verdict["b"], verdict["verdict"]) == ("first/base", "better")
    assert lyot("compare", "--versus=idea", "--versus=base").is_refusal("first/base", "second/base")
    assert lyot("compare", "--versus=idea", "--versus=card").is_refusal("different profiles")


def test_a_pooled_row_counts_a_run_once_where_it_came_furthest(lyot):
    row = chosen(lyot, "--arm=base", "--arm=idea", "--by=loss")["ce"]
    assert (row["seeds"], row["test_acc"], row["endings"]) == (4, 0.8, {"exhausted": 4})


def test_a_report_has_a_table_for_each_profile(lyot):
    sweeps = ("--sweep=first", "--sweep=second", "--sweep=third")
    assert lyot("report", *sweeps, "--out=report").code == 0
    card, laptop = (Path(f"report/profile{n}-results.tex").read_text() for n in (1, 2))
    assert all(label in laptop and label not in card for label in ("idea", "first/base"))
