"""A grid's rows: their labels, their order, and the figures drawn from them."""

import json
from pathlib import Path

import pytest
from helpers import ROOT, stored_run

import lyot_ray
from lyot_ray.analysis.comparing import compare_sweeps
from lyot_ray.analysis.figures.overlay import mean_curves
from lyot_ray.analysis.figures.settings import setting_figures
from lyot_ray.analysis.questions import Question
from lyot_ray.records import EpochRecord, Score

SCORES = {0.4: 0.9, 0.05: 0.5, 0.25: 0.7}
SOLVED = {"status": "solved", "epochs": 10, "steps": 1000}


@pytest.fixture
def grid(folder):
    for threshold, score in SCORES.items():
        for seed in range(4):
            ending = SOLVED if threshold == 0.4 and seed else {}
            settings = {"staging.threshold": threshold}
            stored_run(folder, "gate", seed, score + seed / 100, settings, **ending)
    for seed in range(4):
        stored_run(folder, "clock", seed, 0.6, {"staging": "clock"})


def labels(lyot, *options):
    return [row["label"] for row in lyot("compare", "--format", "json", *options).json()]


def drawings(folder, **question):
    (comparison,) = compare_sweeps([folder], Question(**question))
    return {drawing.name: drawing for drawing in setting_figures(comparison.groups)}


def test_rows_are_labelled_and_sorted_by_what_varies(grid, lyot):
    expected = ["gate threshold=0.05", "gate threshold=0.25", "gate threshold=0.4", "clock"]
    assert labels(lyot) == expected
    assert labels(lyot, "--by", "staging.threshold") == ["0.05", "0.25", "0.4", "None"]
    assert "gate threshold=0.25 & 0/4" in lyot("compare", "--format", "latex").out
    frame = lyot_ray.compare("sweep", arms="gate")
    assert frame["staging.threshold"].tolist() == [0.05, 0.25, 0.4]
    assert frame.test_acc.tolist() == pytest.approx([0.515, 0.715, 0.915])
    assert frame.attrs["notes"][0].startswith("Chance is 0.5")


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ({"optimizer.lr": 1e-3}, {"optimizer.lr": 1e-4}, ["arm lr=0.0001", "arm lr=0.001"]),
        ({"staging": "clock"}, {}, ["arm staging=clock", "arm staging=revisit"]),
        ({"warmup": None}, {}, ["arm warmup=None", "arm warmup=on"]),
        ({"solved_at": 0.9995}, {"solved_at": 1}, ["arm solved_at=0.9995", "arm solved_at=1"]),
        (
            {"batch_size": 8, "warmup.batch_size": 8},
            {},
            ["arm batch_size=8 warmup.batch_size=8", "arm batch_size=32 warmup.batch_size=16"],
        ),
    ],
)
def test_a_label_holds_just_what_differs(folder, lyot, a, b, expected):
    for settings in (a, b):
        stored_run(folder, "arm", 0, 0.5, settings)
    assert labels(lyot) == expected


def test_a_run_from_before_an_option_counts_as_having_its_default(folder, lyot):
    trees = {"task": "tree"}
    config = json.loads(stored_run(folder, "arm", 0, 0.5, trees).config)
    del config["gate_rows"], config["lr_schedule"]
    stored_run(folder, "arm", 0, 0.5, trees, config=json.dumps(config))
    stored_run(folder, "arm", 0, 0.5, trees | {"gate_rows": "all"})
    assert labels(lyot) == ["arm gate_rows=all", "arm gate_rows=deeper"]


def test_values_that_print_alike_stay_apart(folder, lyot):
    for share in (0.1234567, 0.1234568):
        stored_run(folder, "arm", 0, 0.5, {"uniform_prob": share})
    assert [label[:23] for label in set(labels(lyot))] == ["arm uniform_prob=0.123#"] * 2


def test_versus_takes_a_label_its_settings_or_the_released_form(grid, lyot):
    (best,) = lyot("compare", "--arm", "threshold=0.4", "--format", "json").json()
    names = ("gate threshold=0.4", "staging.threshold=0.4", f"gate#{best['config_id'][:4]}")
    for name in names:
        frame = lyot_ray.compare(versus=[name, "threshold=0.05"]).set_index("label")
        (verdict,) = frame.verdicts["gate threshold=0.4"]
        assert (verdict["b"], verdict["verdict"]) == ("gate threshold=0.05", "better")
    refusal = lyot("compare", "--versus", "gate", "--versus", "clock")
    assert refusal.is_refusal("several configs", "'gate threshold=0.25'")
    assert lyot("compare", "--arm", "gaet").is_refusal("did you mean 'gate'")


def test_choosing_arms_doesnt_loosen_holms_correction():
    def p(**options):
        frame = lyot_ray.compare("star2x5-study", results=ROOT / "results", **options)
        return frame.set_index("arm").verdicts["s2x5rset-adaptive"][0]["p"]

    assert p(arms=["s2x5rset-adaptive", "s2x5rgate-adaptive"]) == p()


def test_a_setting_is_drawn_with_its_seeds_means_and_intervals(grid, folder):
    (drawing,) = drawings(folder).values()
    score, steps = drawing.figure.axes
    *seeds, mean, _ = score.lines
    assert seeds[0].get_ydata() == pytest.approx([0.5, 0.51, 0.52, 0.53])
    assert mean.get_xydata().ravel() == pytest.approx([0.05, 0.515, 0.25, 0.715, 0.4, 0.915])
    row = lyot_ray.compare().iloc[0]
    assert score.collections[0].get_segments()[0][:, 1] == pytest.approx([row.low, row.high])
    assert steps.lines[-2].get_ydata() == pytest.approx([4000, 4000, 1750])
    assert "an unsolved run counts as the budget, 4,000" in drawing.caption


def test_two_settings_make_a_heat_map_unless_they_were_sampled(folder):
    for arm, points in {"grid": [(1, 8), (1, 16), (2, 8)], "drawn": [(3, 4), (4, 2)]}.items():
        for patience, size in points:
            settings = {"staging.patience": patience, "batch_size": size}
            stored_run(folder, arm, 0, patience / 10 + size / 100, settings)
    found = drawings(folder)
    assert set(found) == {"by-batch_size", "by-staging-patience", "heat-map"}
    cells = found["heat-map"].figure.axes[0].images[0].get_array().filled(-1)
    assert cells.ravel() == pytest.approx([0.18, 0.28, 0.26, -1])


def test_a_mean_curve_keeps_a_run_that_ended(folder):
    for seed, curve in enumerate([[0.2, 1.0], [0.4, 0.5, 0.6]]):
        row = stored_run(folder, "_arm", seed, curve[-1], status="pruned")
        history = [
            EpochRecord(e, 100 * e, 0, {"eval/acc": Score(v)}) for e, v in enumerate(curve, 1)
        ]
        folder.write_metrics(row.run_id, history)
    (comparison,) = compare_sweeps([folder], Question())
    drawing = mean_curves(comparison.groups)
    assert drawing.figure.axes[0].lines[0].get_ydata() == pytest.approx([0.3, 0.75, 0.8])
    assert drawing.figure.get_figwidth() <= 3.3
    assert [text.get_text() for text in drawing.figure.legends[0].texts] == ["_arm"]
    assert "stopped early count with their last value: 2 of _arm" in drawing.warnings[0]


def test_a_report_of_chosen_arms_has_captions_with_warnings(lyot):
    arms = "--arm", "s2x5r-adaptive", "--arm", "s2x5rgate-adaptive"
    store = "--sweep", "star2x5-study", "--results", ROOT / "results"
    assert lyot("report", *store, *arms, "--out", "out").code == 0
    page, latex = (Path("out", name).read_text() for name in ("index.html", "figures.tex"))
    assert "s2x5r-coverage" not in page
    assert "Trained identically" in page.partition("<figcaption>")[2].partition("</figure>")[0]
    assert "Trained identically" in latex.partition("{overlay.pdf}")[2].partition(r"\end")[0]
    assert Path("out/overlay.pdf").read_bytes().startswith(b"%PDF")


def test_a_grid_inside_an_object_shows_the_form_that_works(lyot):
    def dry_run(staging):
        imports = "from ray import tune\nfrom lyot_ray import *\n"
        Path("space.py").write_text(f"{imports}space = SearchSpace(base={{'staging': {staging}}})")
        return lyot("tune", "space.py", "--dry-run", "--format", "json")

    refusal = dry_run("Threshold(metric='coverage', threshold=tune.grid_search([0.3, 0.6]))")
    assert refusal.is_refusal("line 3", "can't hold a grid")
    runs = dry_run(refusal.err.partition("write ")[2].strip()).json()
    gates = [(run["config"]["staging"]["metric"], run["threshold"]) for run in runs]
    assert gates == [("coverage", 0.3), ("coverage", 0.6)]
    assert dry_run("Clock(epochs_per_stage=tune.choice([1, 2]))").is_refusal("or a sampler")
