"""Draws the README's figure from the stores: `python docs/figures/headline.py`."""

from pathlib import Path

from matplotlib.figure import Figure

import lyot_ray

BUDGET = 25_000
PANELS = {
    "One node at each distance\n(the published best)": ("star2x5-climbers", "s2x5r-adaptive"),
    "The same, moving on once\nit names any such node": ("star2x5-climbers", "s2x5rgate-adaptive"),
    "The node on the way\nto the answer": ("star2x5-climbers", "s2x5-matched"),
    "All the nodes at each\ndistance (ours)": ("star2x5-scratch", "s2x5r-uniform-cover60"),
}

figure = Figure(figsize=(10, 2.9), layout="constrained")
panels = figure.subplots(1, len(PANELS), sharex=True, sharey=True)
for axes, (title, (sweep, arm)) in zip(panels, PANELS.items(), strict=True):
    runs = lyot_ray.load(sweep=sweep).groupby("arm").get_group(arm)
    scores = lyot_ray.load("metrics", sweep=sweep).query("metric == 'eval/acc'")
    for run in runs.itertuples():
        curve = scores[scores.run_id == run.run_id].sort_values("step")
        colour = "tab:blue" if run.status == "solved" else "darkgrey"
        axes.plot(curve.step, curve.value, color=colour, linewidth=1)
    solved = f"solved on {(runs.status == 'solved').sum()} seeds of {len(runs)}"
    axes.text(0.97, 0.06, solved, color="tab:blue", ha="right", transform=axes.transAxes)
    axes.axhline(0.5, color="black", linestyle=":", linewidth=0.8)
    axes.set_title(title, fontsize=10)
    axes.set(xlim=(0, BUDGET), ylim=(0, 1.03), xlabel="training steps")
    axes.set_xticks([0, 10_000, 20_000], ["0", "10,000", "20,000"])
    axes.spines[["top", "right"]].set_visible(False)
panels[0].set_ylabel("validation accuracy")
panels[-1].text(BUDGET, 0.52, "a guess", ha="right", fontsize=9)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=130)
