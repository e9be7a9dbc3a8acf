"""The comparison of a sweep's arms: as records for programs, and as tables for people."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from lyot_ray.analysis import card, costs, notes, papers, shortcuts
from lyot_ray.analysis.commands import train_on_command
from lyot_ray.analysis.costs import Cost
from lyot_ray.analysis.groups import (
    Group,
    benchmarks_of,
    identical_seeds,
    named_groups,
)
from lyot_ray.analysis.labels import chance_note, setting_text, span_text, staging_label
from lyot_ray.analysis.levels import level_warning
from lyot_ray.analysis.questions import Question
from lyot_ray.analysis.tables import Table, interval_text, share_text
from lyot_ray.analysis.traces import UNGATED
from lyot_ray.analysis.verdict_table import verdict_table
from lyot_ray.analysis.verdicts import Verdict
from lyot_ray.records import FINISHED, QUEUED, Status, Trend
from lyot_ray.store.folder import SweepFolder
from lyot_ray.store.identity import PLACES, flat_settings, idle_keys, is_identity
from lyot_ray.store.schema import RunRow

SEEDS_A_TABLE = 9
TRAIN_ON = "To train just those on, from their checkpoints:"
UNLIKE_COST = 1.2
OWN_COLUMNS = (
    "arm",
    "sweep",
    "solved",
    "95% interval",
    "questions",
    "TFLOP",
    "card",
    "paper",
    "other runs",
)
PLAIN_ENDINGS = (Status.SOLVED, Status.EXHAUSTED, Status.RUNNING, QUEUED)
SHOWN_APART = {"curriculum", "loss", "staging", "staging.metric", "staging.threshold"}


@dataclass(frozen=True)
class SweepComparison:
    folders: Sequence[SweepFolder]
    profile: str
    question: Question
    groups: Sequence[Group]
    verdicts: Sequence[Verdict]
    stray_copies: Sequence[str]
    superseded: Sequence[RunRow] = ()

    def records(self) -> list[dict[str, Any]]:
        return [self._record(group) for group in self.groups]

    def tables(self) -> dict[str, Table]:
        tables = {"results": self._results()}
        if self.question.at_step is None and costs.worth_showing(self.groups):
            tables["cost"] = self._costs()
        if len({run.seed for group in self.groups for run in group.runs}) > 1:
            seeds = self._scored_seeds()
            for start in range(0, len(seeds), SEEDS_A_TABLE):
                tables[f"seeds{start or ''}"] = self._seeds(seeds[start : start + SEEDS_A_TABLE])
        if not self.question.by:
            tables |= {"settings": self._settings(), "gates": self._gates()}
        tables |= {
            "verdicts": verdict_table(self.verdicts, self.title("Verdicts")),
            "stops": self._stops(),
        }
        return {name: table.without_empty_columns() for name, table in tables.items() if table.rows}

    @cached_property
    def _identical(self) -> dict[tuple[str, ...], list[int]]:
        return identical_seeds(self.groups)

    @cached_property
    def _benchmarks(self) -> list[str]:
        """They are scored when a run ends, and so at no given step."""
        return benchmarks_of(self.groups) if self.question.at_step is None else []

    @property
    def _measure(self) -> str:
        return "test_acc" if self.question.at_step is None else "eval_acc"

    @property
    def row_name(self) -> str:
        return ", ".join(self.question.by) or "arm"

    def title(self, subject: str) -> str:
        names = " and ".join(folder.name for folder in self.folders)
        return f"{subject}: {names}, {self.profile} profile"

    def _card(self, group: Group) -> float | None:
        return (
            None if self.question.by else card.published_accuracy(group.runs[0].arm, group.settings)
        )

    def _paper(self, group: Group) -> float | None:
        if self.question.by or self.question.at_step is not None:
            return None
        return papers.published_accuracy(
            group.runs[0].arm, flat_settings(json.loads(group.runs[0].config))
        )

    def _record(self, group: Group) -> dict[str, Any]:
        pooled, (low, high) = bool(self.question.by), group.interval or (None, None)
        solved = group.endings[Status.SOLVED]
        covers = "seeds and questions" if group.shares_questions else "seeds"
        return {
            "sweep": group.sweeps,
            "profile": self.profile,
            "arm": group.label if pooled else group.runs[0].arm,
            "label": group.label,
            "varied": dict(group.place.point),
            "config_id": None if pooled else group.runs[0].config_id,
            **{key: group.settings.get(key) for key in ("curriculum", "loss", "staging")},
            "thought": group.settings.get("thought"),
            "gate": group.settings.get("staging.metric"),
            "threshold": group.settings.get("staging.threshold"),
            "seeds": len({run.seed for run in group.finished} | group.each_seed.keys()),
            "solved": solved / len(group.finished) if group.finished else None,
            "climbing": sum(r.status in FINISHED for r in group.ended_while(Trend.CLIMBING)),
            "at_step": self.question.at_step,
            "carried_seeds": [run.seed for run in group.carried_to(self.question.at_step)],
            self._measure: group.accuracy,
            "low": low,
            "high": high,
            **{key: value for name in self._benchmarks for key, value in _scores_on(group, name)},
            **self._cost_record(group),
            "interval_covers": group.interval and covers,
            "questions": min(group.questions, default=None),
            "chance": group.chance,
            "by_seed": group.each_seed,
            "steps_to_solve": group.median_steps,
            "flops": group.flops,
            "held_epochs": group.held_epochs,
            "identical": [
                {"arms": labels, "seeds": seeds}
                for labels, seeds in self._identical.items()
                if group.label in labels
            ],
            "card_acc": self._card(group),
            "paper_acc": self._paper(group),
            "endings": dict(group.endings),
            "stops": [
                {"seed": run.seed, "status": run.status, "step": run.steps, "reason": run.reason}
                for run in group.runs
            ],
            "unfinished": [
                {
                    "seed": run.seed,
                    "status": run.status,
                    "step": run.steps,
                    "test_acc": run.test_acc,
                }
                for run in group.runs
                if run.status not in FINISHED
            ],
            "train_on": None if pooled else train_on_command([group]),
            "warning": level_warning(group),
            "verdicts": [asdict(v) for v in self.verdicts if group.label in self._owners(v)],
        }

    def _cost_record(self, group: Group) -> dict[str, float | None]:
        cost = Cost.of(group) if self.question.at_step is None else None
        return {name: cost and getattr(cost, name) for name in Cost._fields}

    def _costs(self) -> Table:
        lines = [
            {self.row_name: group.label, **cost.texts()}
            for group in self.groups
            if (cost := Cost.of(group))
        ]
        return Table.of(
            lines, self.title("Cost"), [costs.MEANING, *costs.on_the_timing(self.groups)]
        )

    def _owners(self, verdict: Verdict) -> list[str]:
        """The rows that carry a verdict: a's, or another where a has no runs."""
        named = (named_groups(self.groups, arm) for arm in (verdict.a, verdict.b))
        return [group.label for group in next(filter(None, named), self.groups[:1])]

    def _results(self) -> Table:
        lines, counts = [], {span_text(g.questions) for g in self.groups if g.questions}
        for group in self.groups:
            questions = span_text(group.questions) if group.questions and len(counts) > 1 else None
            budgets = [r.budget for r in group.finished if r.epochs and r.status != Status.SOLVED]
            unsolved = f">{max(budgets):,}" if budgets else None
            usual = Status.SOLVED if self._has_solving else Status.EXHAUSTED
            shown = usual if group.finished else None
            others = (f"{n} {status}" for status, n in group.endings.items() if status != shown)
            steps = f"{group.median_steps:,}" if group.median_steps else unsolved
            lines.append(
                {
                    self.row_name: group.label,
                    "sweep": group.sweeps if self.folders[1:] else None,
                    "solved": group.solved_text if group.finished and self._has_solving else None,
                    self._measure.replace("_", " "): self._score_text(group.accuracy, group.begun),
                    "95% interval": group.interval and interval_text(*group.interval),
                    "questions": questions,
                    **{
                        _apart(name): share_text(group.on(name).accuracy)
                        for name in self._benchmarks
                    },
                    "steps": steps if self._has_solving else None,
                    "TFLOP": self._arithmetic_text(group),
                    "card": share_text(self._card(group)),
                    "paper": share_text(self._paper(group)),
                    "other runs": ", ".join(others),
                }
            )
        step = self.question.at_step
        subject = "Test accuracy" if step is None else f"Validation accuracy at step {step:,}"
        table = Table.of(lines, self.title(subject), list(self._notes()))
        if not self.question.by and (command := train_on_command(self.groups)):
            return replace(table, command=(TRAIN_ON, command))
        return table

    @cached_property
    def _has_solving(self) -> bool:
        return any(group.can_be_solved for group in self.groups)

    @cached_property
    def _arithmetic_differs(self) -> bool:
        """Whether equal steps would flatter some row. Stages alone change a step's cost less."""
        counted = ([run for run in group.finished if run.flops] for group in self.groups)
        a_step = [fmean((r.flops or 0) / r.steps for r in runs) for runs in counted if runs]
        return (
            bool(a_step) and max(a_step) > UNLIKE_COST * min(a_step) and not self.question.at_step
        )

    def _arithmetic_text(self, group: Group) -> str | None:
        return f"{group.flops / 1e12:.3g}" if group.flops and self._arithmetic_differs else None

    def _score_text(self, mean: float | None, runs: Sequence[RunRow]) -> str | None:
        """The mean as text, or with no mean, the runs' lowest and highest score so far."""
        scores = sorted(r.test_acc or 0 for r in runs if r.status in (*FINISHED, Status.PAUSED))
        if mean is not None or not scores or self.question.at_step:
            return share_text(mean)
        return f"({scores[0]:.2f}-{scores[-1]:.2f})" if scores[1:] else f"({scores[0]:.3f})"

    def _notes(self) -> Iterator[str]:
        chance = chance_note(each for group in self.groups for each in group.chances)
        steps = "steps: the median to solve, with an unsolved run at its budget."
        if opening := f"{chance} {steps if self._has_solving else ''}".strip():
            yield opening
        split = "test" if self.question.at_step is None else "validation"
        yield from notes.on_the_questions(self.groups, split)
        if self._benchmarks:
            yield from notes.on_the_benchmarks(self.groups)
        yield from notes.on_baselines(self.groups)
        if self._arithmetic_differs:
            yield "TFLOP: a run's arithmetic in training. A step costs more in some rows."
        yield from notes.on_the_model(self.groups)
        if any(self._card(group) is not None for group in self.groups):
            yield card.NOTE
        if any(map(self._paper, self.groups)):
            yield papers.NOTE
        yield from notes.on_pooling(self.groups, self.question.by)
        yield from notes.on_few_seeds(len(group.by_seed) for group in self.groups)
        if any(g.accuracy is None and self._score_text(None, g.begun) for g in self.groups):
            yield "In brackets: scores so far. --at-step compares at equal steps."
        yield from notes.on_the_runs(self.groups, self.question.at_step)
        yield from notes.on_superseded_runs(self.superseded)
        yield from notes.on_stray_copies(self.stray_copies)
        yield from notes.on_the_levels(self.groups)
        if self.question.at_step is None:
            yield from shortcuts.on_the_test_tasks(self.groups)
        yield from notes.on_the_gates(self.groups, self._identical)
        yield from notes.on_climbing(self.groups)

    def _scored_seeds(self) -> list[int]:
        scored = {seed for group in self.groups for seed in group.each_seed}
        if self.question.at_step is None:
            runs = (run for group in self.groups for run in group.runs)
            scored.update(run.seed for run in runs if run.status == Status.PAUSED)
        return sorted(scored)

    def _seeds(self, seeds: Sequence[int]) -> Table:
        def cell(group: Group, seed: int) -> str | None:
            own = [run for run in group.runs if run.seed == seed]
            return self._score_text(group.each_seed.get(seed), own)

        rows = [[group.label, *(cell(group, seed) for seed in seeds)] for group in self.groups]
        return Table([self.row_name, *map(str, seeds)], rows, self.title("By seed"))

    def _settings(self) -> Table:
        uses: dict[str, Counter[str]] = defaultdict(Counter)
        for group in self.groups:
            unshown = {*SHOWN_APART, "staging.epochs_per_stage", *idle_keys(group.settings)}
            for key, value in group.settings.items():
                if is_identity(key) and (key not in unshown or key in PLACES):
                    uses[key][setting_text(value)] += 1
        # A value that most rows have goes without saying.
        unusual = {k: {v for v, n in c.items() if 2 * n <= c.total()} for k, c in uses.items()}
        rows = []
        for group in self.groups:
            run, texts = group.runs[0], ((k, setting_text(v)) for k, v in group.settings.items())
            own = ", ".join(
                f"{key}: {text}"
                for key, text in texts
                if text in unusual.get(key, ()) and key not in group.place.point
            )
            is_usual_loss = group.is_on_text and run.loss == "ce"
            method = run.curriculum if is_usual_loss else f"{run.curriculum} {run.loss}"
            may_have_stages = group.has_stages or (run.max_epochs and not group.traced)
            rows.append((group.label, method, staging_label(run) if may_have_stages else None, own))
        return Table(("arm", "method", "staging", "unlike the rest"), rows, self.title("Settings"))

    def _gates(self) -> Table:
        rows = [
            (
                group.label,
                None if group.runs[0].staging in UNGATED else f"{group.held_epochs:.1f}",
                " ".join(f"{epochs:4.1f}" for epochs in group.epochs_by_stage),
            )
            for group in self.groups
            if group.has_stages
        ]
        note = "Means over seeds. held: epochs that a gate kept a run at a stage, or sent it back."
        columns = ("arm", "held", "epochs at stage 0, 1, ...")
        return Table(columns, rows, self.title("Gates"), [note])

    def _stops(self) -> Table:
        rows = [
            (group.label, run.seed, run.status, f"{run.steps:,}", run.reason)
            for group in self.groups
            for run in group.runs
            if run.status not in PLAIN_ENDINGS
        ]
        return Table((self.row_name, "seed", "status", "step", "why"), rows, self.title("Stopped"))


def _scores_on(group: Group, benchmark: str) -> Iterator[tuple[str, float | None]]:
    """A record's columns for a benchmark, which are named after its metric."""
    own = group.on(benchmark)
    values = own.accuracy, *(own.interval or (None, None))
    return zip((f"test/{benchmark}/{name}" for name in ("acc", "low", "high")), values, strict=True)


def _apart(benchmark: str) -> str:
    """A benchmark's column, which mustn't take the place of one of the table's own."""
    return f"{benchmark} acc" if benchmark in OWN_COLUMNS else benchmark
