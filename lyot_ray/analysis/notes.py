"""What a reader must know before trusting a table of results."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from lyot_ray.analysis.grids import run_settings, telling_keys
from lyot_ray.analysis.groups import Group, benchmarks_of
from lyot_ray.analysis.labels import seeds_text, span_text
from lyot_ray.analysis.levels import level_warning
from lyot_ray.analysis.statistics import LEAST_SEEDS
from lyot_ray.records import FINISHED, QUEUED, Status, Trend
from lyot_ray.store.schema import RunRow

OUTLOOKS = {
    Trend.CLIMBING: "Still climbing when they ended",
    Trend.TOO_SOON: "Ended too soon to tell if they would climb",
}


def on_the_model(groups: Sequence[Group]) -> Iterator[str]:
    if trained := [run for group in groups for run in group.runs if run.epochs]:
        warmups = [run.warmup_steps for run in trained]
        warmup = f", after a copying warm-up of {span_text(warmups)} steps" if any(warmups) else ""
        has_frozen = any(
            json.loads(group.runs[0].config)["model"]["lora"] for group in groups if group.runs
        )
        what = "trained parameters" if has_frozen else "parameters"
        yield f"{span_text([run.parameters or 0 for run in trained])} {what}{warmup}."


def on_the_questions(groups: Sequence[Group], split: str) -> Iterator[str]:
    if counts := {count for group in groups for count in group.questions if count}:
        yield f"Each run was scored on {span_text(counts)} {split} questions."
    yield from on_the_scoring(groups, split)


def on_the_scoring(groups: Sequence[Group], split: str) -> Iterator[str]:
    traces = {g.label: [trace for _, trace in g.traced] for g in groups if g.traced}
    left = {label: max(trace.left_out for trace in own) for label, own in traces.items()}
    if split == "test" and (named := ", ".join(f"{n:,} of {k}" for k, n in left.items() if n)):
        yield f"Test questions that a row trained on are left out of its own score: {named}."
    if unsure := [label for label, own in traces.items() if any(t.has_unknown_start for t in own)]:
        yield (
            "Began from weights that trained on unknown examples, which may include these "
            f"questions: {', '.join(unsure)}."
        )
    cut = {label: fmean(trace.cut for trace in own) for label, own in traces.items()}
    strict = (
        g.label for g in groups if cut.get(g.label) and not g.settings.get("model.last_number")
    )
    if named := ", ".join(f"{cut[label]:.1%} of {label}" for label in strict):
        yield f"Texts that were cut off at model.max_new_tokens count as wrong: {named}."


def on_baselines(groups: Sequence[Group]) -> Iterator[str]:
    untrained = [group for group in groups if group.settings.get("max_epochs") == 0]
    if labels := ", ".join(group.label for group in untrained):
        yield f"Scored with no training: {labels}."
    if labels := ", ".join(g.label for g in groups if g.settings.get("model.last_number")):
        yield f"Where a text marks no answer, its last number counts: {labels}."


def on_the_benchmarks(groups: Sequence[Group]) -> Iterator[str]:
    for name in benchmarks_of(groups):
        scores = {
            group.label: [run.benchmark_scores.get(name) for run in group.finished]
            for group in groups
        }
        found = [score for own in scores.values() for score in own if score]
        if lacking := ", ".join(label for label, own in scores.items() if None in own):
            yield f"Not all of these rows' runs have been scored on {name}: {lacking}."
        if len({score["questions"] for score in found}) > 1:
            yield f"The file of {name} has changed, and only some runs were scored on it since."
        if counts := {score["left_out"] for score in found if score["left_out"]}:
            yield (
                f"{span_text(counts)} question(s) of {name} are left out, as they were trained or "
                "validated on."
            )


def on_superseded_runs(runs: Sequence[RunRow]) -> Iterator[str]:
    if runs:
        arms = ", ".join(dict.fromkeys(run.arm for run in runs))
        yield (
            f"Left out {len(runs)} run(s) of {arms} that began from a shorter run of their "
            "init.arm. `lyot ls --sweep` lists them."
        )


def on_pooling(groups: Sequence[Group], by: Sequence[str]) -> Iterator[str]:
    if not by:
        return
    configs = {run.config_id: run for group in groups for run in group.runs}
    if set(telling_keys([run_settings(run) for run in configs.values()])) - set(by):
        yield "A row pools every config with its values, so other settings vary too."


def on_few_seeds(counts: Iterable[int]) -> Iterator[str]:
    if any(0 < count < LEAST_SEEDS for count in counts):
        yield f"A row has no interval under {LEAST_SEEDS} seeds."


def on_climbing(groups: Sequence[Group]) -> Iterator[str]:
    def count(group: Group, runs: Sequence[RunRow]) -> str:
        paused = sum(run.status == Status.PAUSED for run in runs)
        ended = f"{len(runs) - paused} of {sum(run.status in FINISHED for run in group.runs)}"
        parts = []
        if len(runs) > paused:
            parts.append(ended)
        if paused:
            parts.append(f"{paused} paused")
        return ", ".join(parts)

    for trend, words in OUTLOOKS.items():
        own = ((group, group.ended_while(trend)) for group in groups)
        if named := ", ".join(f"{g.label} ({count(g, runs)})" for g, runs in own if runs):
            yield f"{words}: {named}."


def on_the_runs(groups: Sequence[Group], at_step: int | None) -> Iterator[str]:
    """Notes on which runs count, and with what values."""
    carried = Counter(run.status for group in groups for run in group.carried_to(at_step))
    if counts := ", ".join(f"{count} {status}" for status, count in carried.items()):
        yield f"A run that ended sooner has its last value carried forward: {counts}."
    yield from on_unscored_runs(groups)
    yield from _on_head_starts(groups)
    endless = [group.label for group in groups if not group.can_be_solved]
    if 0 < len(endless) < len(groups):
        yield f"With solved_at=none, no run counts as solved: {', '.join(endless)}."
    if len(budgets := {budget for group in groups for budget in group.budgets}) > 1:
        yield f"Budgets differ: {min(budgets):,} to {max(budgets):,} steps."


def _on_head_starts(groups: Sequence[Group]) -> Iterator[str]:
    forks, starts = [], []
    for group in groups:
        configs = [run_settings(run) for run in {r.config_id: r for r in group.runs}.values()]
        parents = {f"{c['fork.run']} at epoch {c['fork.epoch']}" for c in configs if c.get("fork")}
        if parents:
            forks.append(f"{group.label}, from {' or '.join(sorted(parents))}")
        if any(c.get("init") and not c.get("fork") for c in configs):
            starts.append(group.label)
    if forks:
        yield f"Forked from another run, whose steps and curve they include: {'; '.join(forks)}."
    if starts:
        yield f"Began from another run's weights, whose steps aren't counted: {', '.join(starts)}."


def left_out(runs: Iterable[RunRow]) -> str:
    """The runs' seeds by why they don't count: `seed 2 (paused); seeds 3, 4 (not started)`."""
    seeds = defaultdict(set)
    for run in runs:
        why = "not started" if run.status == QUEUED else run.status
        if run.status in (Status.SOLVED, Status.EXHAUSTED):
            why = "no epoch by then"
        elif run.status in (Status.FAILED, Status.SKIPPED) and run.reason:
            why = f"{run.status}: {run.reason}"
        seeds[why].add(run.seed)
    return "; ".join(f"{seeds_text(each)} ({why})" for why, each in seeds.items())


def on_unscored_runs(groups: Sequence[Group]) -> Iterator[str]:
    arms = defaultdict(list)
    for group in groups:
        if seeds := left_out(run for run in group.runs if run.run_id not in group.readings):
            arms[seeds, bool(group.begun and not group.counted)].append(group.label)
    for (seeds, holds_back), labels in arms.items():
        words = "No mean, as these runs are unfinished" if holds_back else "In no count or mean"
        yield f"{words}: {', '.join(labels)}, {seeds}."


def on_early_stops(groups: Sequence[Group]) -> Iterator[str]:
    stops = {g.label: g.endings[Status.PRUNED] + g.endings[Status.STALLED] for g in groups}
    if named := ", ".join(f"{count} of {label}" for label, count in stops.items() if count):
        yield f"Runs that were stopped early count with their last value: {named}."


def on_stray_copies(files: Sequence[str]) -> Iterator[str]:
    if files:
        yield (
            f"Left out {len(files)} second copies of runs' files, such as {files[0]}. "
            "Delete them, or pandas will count those runs twice."
        )


def on_the_levels(groups: Sequence[Group]) -> Iterator[str]:
    levels = defaultdict(list)
    for group in groups:
        levels[level_warning(group)].append(group.label)
    yield from (f"{level}: {', '.join(arms)}." for level, arms in levels.items() if level)


def on_the_gates(
    groups: Sequence[Group], identical: Mapping[tuple[str, ...], Sequence[int]]
) -> Iterator[str]:
    if idle := [group.label for group in groups if group.has_idle_gate]:
        yield f"The gate never held a run back: {', '.join(idle)}."
    back = {g.label: sum(trace.ends_sent_back for _, trace in g.traced) for g in groups}
    if named := ", ".join(f"{count} of {label}" for label, count in back.items() if count):
        yield f"Scored after being sent back from the last stage, which may cost accuracy: {named}."
    epochs = {(g.label, run.seed): len(trace.stages) for g in groups for run, trace in g.traced}
    for labels, seeds in identical.items():
        is_uneven = any(len({epochs[label, seed] for label in labels}) > 1 for seed in seeds)
        until = ", until one ended" if is_uneven else ""
        yield f"Trained identically on {seeds_text(seeds)}{until}: {', '.join(labels)}."
