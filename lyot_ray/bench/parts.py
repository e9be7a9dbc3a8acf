"""The benchmark's parts. Each yields figures, with the target beside those that have one."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import numpy as np
import torch

from lyot_ray.analysis.looks import look_levels
from lyot_ray.analysis.statistics import ALPHA
from lyot_ray.bench import measure
from lyot_ray.bench.contenders import BASELINE, FUSED, SAME_PRODUCTS, TUNED, Step, initial_state
from lyot_ray.bench.large_store import SWEEP, time_commands, time_verdicts
from lyot_ray.bench.schedule import seconds_an_event
from lyot_ray.bench.setup import Figure
from lyot_ray.bench.text_parts import TextParts
from lyot_ray.bench.timed_run import train_for
from lyot_ray.bench.verdicts import SCORES, SHARED_FILES, simulate, simulate_shared_file
from lyot_ray.config.profiles import Settings
from lyot_ray.config.resolve import resolve
from lyot_ray.config.run_config import RunConfig
from lyot_ray.evaluation.predicting import ROWS_AT_ONCE, scoring
from lyot_ray.methods.curriculum import Curriculum
from lyot_ray.model.latent import LatentModel
from lyot_ray.model.products import fast_products, prefers_onednn
from lyot_ray.records import Status
from lyot_ray.tasks.splits import Split
from lyot_ray.training.arithmetic import flops
from lyot_ray.training.data import RunData
from lyot_ray.training.endings import own_ending
from lyot_ray.training.loop import Trainer

NAMES = (TUNED, BASELINE, FUSED)
NARROW_STEPS = 30
"""One narrow step is too short to time well, so a round has this many."""

STUDIES_A_ROUND = 1000

COVERAGE_ARM = {
    "loss": "uniform",
    "staging": {"name": "threshold", "metric": "coverage", "threshold": 0.8},
}


class Bench(TextParts):
    def card(self) -> Iterator[Figure]:
        yield from self._step(self.config("card", {"model.dropout": 0}), 2.3, 0.5)

    def dropout(self) -> Iterator[Figure]:
        yield from self._step(self.config("card"), 3.5)

    def bf16(self) -> Iterator[Figure]:
        """The card's step in bf16, beside the baseline's in float32."""
        precisions = {TUNED: "bf16", BASELINE: "float32", SAME_PRODUCTS: "bf16"}
        runs = {
            name: Step.of(name, self.config("card", {"precision": each}), self.device).run
            for name, each in precisions.items()
        }
        measure.interleaved(runs, 1)
        times = measure.interleaved(runs, self.repeats)
        for name, each in precisions.items():
            yield Figure.of(f"time, {name}, {each}", times[name].times(1000), "ms")
        for name, goal in {BASELINE: ">= 8", SAME_PRODUCTS: None}.items():
            ratio = times[name].over(times[TUNED])
            yield Figure.of(f"speed-up over {name}, {precisions[name]}", ratio, "x", goal)

    def laptop(self) -> Iterator[Figure]:
        config = self.config("laptop")
        yield from self._step(config, 2.2, steps=NARROW_STEPS)
        yield Figure.of("building batches", self._building(config), "% of a step", "< 3")

    def tasks(self) -> Iterator[Figure]:
        """Times the tasks that are written in plain Python."""
        for name in ("digit-sum", "parity", "permutations", "signed-sums", "multiplication"):
            percent = self._building(self.config("scratch", {"task": name}))
            yield Figure.of(f"building batches, {name}", percent, "% of a step", "< 20")

    def backbones(self) -> Iterator[Figure]:
        """The other ways to compute, beside GPT-2's plain loop."""
        models: dict[str, Settings] = {
            BASELINE: {},
            "llama": {"architecture": "llama"},
            "looped": {"looped": True},
        }
        configs = {name: self.config("laptop", {"model": each}) for name, each in models.items()}
        runs = {n: Step.of(BASELINE, config, self.device).run for n, config in configs.items()}
        arithmetic = {name: flops(run) for name, run in runs.items()}
        times = measure.interleaved(runs, self.repeats, turns=3)
        for name in models:
            yield Figure.of(f"time, {name}", times[name].times(1000), "ms")
        for name in list(models)[1:]:
            yield Figure.of(f"{name} / {BASELINE}: time", times[name].over(times[BASELINE]), "x")
            ratio = arithmetic[name] / arithmetic[BASELINE]
            yield Figure(f"{name} / {BASELINE}: arithmetic", ratio, "x")

    def scoring(self) -> Iterator[Figure]:
        config = self.config("laptop")
        states = {name: initial_state(name, config, self.device) for name in NAMES}
        evaluator = Trainer(states[TUNED]).evaluator(Split.VALIDATION)
        method, rng = config.method, np.random.default_rng(0)
        assert isinstance(method, Curriculum)
        per_stage = [
            method.encode(evaluator.tasks, stage, config.layout, rng).to(self.device)
            for stage in range(config.layout.last_stage + 1)
        ]

        def a_pass_a_stage(model: LatentModel) -> None:
            with scoring(model):
                for batch in per_stage:
                    for start in range(0, len(batch), ROWS_AT_ONCE):
                        rollout = model.think(batch[start : start + ROWS_AT_ONCE])
                        rollout.logits().softmax(dim=-1).cpu()

        works: dict[str, measure.Work] = {
            n: partial(a_pass_a_stage, states[n].model) for n in NAMES
        }
        works[TUNED] = lambda: evaluator.scores(evaluator.predict(states[TUNED].model))
        works[TUNED]()
        yield from _race(measure.interleaved(works, self.repeats), 10)

    def scaling(self) -> Iterator[Figure]:
        roomy = {"data.node_ids": 202, "model.n_positions": 1024}
        base = self.config("laptop", roomy)
        changes: dict[str, Settings] = {
            "10x the batch": {"batch_size": 10 * base.batch_size},
            "10x the edges": {"task.arms": 20},
            "backprop_passes=2": {"backprop_passes": 2},
        }
        configs = {"": base} | {k: self.config("laptop", roomy, v) for k, v in changes.items()}
        steps = {name: Step.of(TUNED, config, self.device) for name, config in configs.items()}
        costs: dict[str, dict[str, float]] = {
            "memory": {name: float(step.peak_bytes()) for name, step in steps.items()},
            "arithmetic": {name: flops(step.run) for name, step in steps.items()},
        }
        runs = {name: step.run for name, step in steps.items()}
        times = measure.interleaved(runs, self.repeats, turns=3)
        for name in changes:
            yield Figure.of(f"{name}: time", times[name].over(times[""]), "x")
            for kind, cost in costs.items():
                yield Figure(f"{name}: {kind}", cost[name] / cost[""], "x")

    def learning(self) -> Iterator[Figure]:
        reference = {
            "model.n_head": 4,
            "batch_size": 64,
            "optimizer": "adamw",
            "weight_average": None,
        }
        config = resolve("laptop", reference)
        steps = {name: Step.of(name, config).run for name in (BASELINE, FUSED)}
        timings, times = [], []
        for seed in range(5):
            timings.append(measure.interleaved(steps, 2 * self.repeats))
            state = initial_state(TUNED, self.config("laptop", COVERAGE_ARM, {"seed": seed}), "cpu")
            endings = (own_ending(state.config, state.history) for _ in Trainer(state).epochs())
            solved = next(filter(None, endings)).status is Status.SOLVED
            times.append(state.train_seconds if solved else float("inf"))
            yield Figure(f"seed {seed}: solved at step {state.steps:,}", times[-1], "s")
        for name in steps:
            step = median(each[name].median for each in timings)
            yield Figure(f"{name} step at batch 64", 1000 * step, "ms")
            target = "<= 700" if name == BASELINE else None
            yield Figure(
                "median time to solve", median(times) / step, f"{name} steps", None, target
            )

    def checkpoints(self) -> Iterator[Figure]:
        """On a CPU, the card's epoch is cut to about the time that a GPU should take for it."""
        short = {"batch_size": 4, "steps_per_epoch": 1, "data.validation_graphs": 10}
        short = {} if self.device == "cuda" else short | {"data.test_graphs": 10}
        for name, every, seconds in (("every epoch", 1, 30), ("by default", None, 120)):
            config = self.config("card", short, {"logging.checkpoint_every": every})
            run, target = train_for(seconds, config, self.device), None if every else "< 5"
            yield Figure(f"{name}: an epoch", run.state.train_seconds / len(run.state.history), "s")
            yield Figure(f"{name}: checkpoints", 100 * run.checkpoint_share, "%", None, target)
            yield Figure(f"{name}: tables", 100 * run.table_share, "%")

    def store(self) -> Iterator[Figure]:
        config = self.config("laptop")
        listings = ("ls", f"ls --sweep {SWEEP}")
        ((small, _),) = time_commands(config, 1000, "compare")
        (large, peak), *listed = time_commands(config, 10_000, "compare", *listings)
        yield Figure("compare on 1,000 runs", small, "s")
        yield Figure("compare on 10,000 runs", large, "s")
        yield Figure("their ratio", large / small, "x", None, "<= 12")
        yield Figure("peak memory on 10,000 runs", peak / 1e6, "MB", None, "< 1000")
        for command, (seconds, _) in zip(listings, listed, strict=True):
            yield Figure(f"{command}, over compare", seconds / large, "x", None, "<= 1")

    def schedule(self) -> Iterator[Figure]:
        sizes = (100, 1000, 10_000)
        rounds = [[seconds_an_event(runs) for runs in sizes] for _ in range(self.repeats)]
        times = [measure.Rounds([each[n][0] for each in rounds]) for n in range(len(sizes))]
        for runs, seconds, (_, events) in zip(sizes, times, rounds[0], strict=True):
            yield Figure.of(f"{runs:,} runs, {events:,} events: each", seconds.times(1e6), "µs")
        yield Figure.of("an event, 10,000 runs / 100", times[-1].over(times[0]), "x", "<= 1.5")

    def verdicts(self) -> Iterator[Figure]:
        """Simulated studies of equal arms, and of arms that differ, beside the single test."""
        studies, lone = STUDIES_A_ROUND * self.repeats, look_levels(1, paired=False)
        for name, draw in SCORES.items():
            for what, many, paired in (("one", 1, False), ("paired", 1, True), ("three", 3, False)):
                levels = look_levels(many, paired=paired)
                rate, _ = simulate(levels, draw, studies, comparisons=many, paired=paired)
                yield Figure(f"false verdicts, {name}, {what}", 100 * rate, "%", None, "<= 5")
            rate, _ = simulate(dict.fromkeys(range(4, 33), ALPHA), draw, studies // 4)
            yield Figure(f"false verdicts, {name}, a single test after each seed", 100 * rate, "%")
        for gap in (0.5, 1, 1.5, 3):
            rate, seeds = simulate(lone, SCORES["normal"], studies, gap=gap)
            yield Figure(f"a gap of {gap} deviations, with {seeds:.1f} seeds", 100 * rate, "%")
            for once in (round(seeds), max(lone)):
                rate, _ = simulate({once: ALPHA}, SCORES["normal"], studies, gap=gap)
                yield Figure(f"a gap of {gap} deviations, one test at {once}", 100 * rate, "%")

    def questions(self) -> Iterator[Figure]:
        """Simulated studies in which all seeds share one test file, and what its verdicts cost."""
        for questions, alike, skill, gap in SHARED_FILES:
            studies = STUDIES_A_ROUND * self.repeats
            rates = simulate_shared_file(studies, questions, alike, skill=skill, gap=gap)
            case = f"{questions:,} questions, alike {alike:g}, skill {skill:g}, gap {gap:g}"
            yield Figure(
                f"{case}: verdicts", 100 * rates.verdicts, "%", None, None if gap else "<= 5"
            )
            yield Figure(f"{case}: by seeds alone", 100 * rates.verdicts_by_seeds_alone, "%")
            yield Figure(f"{case}: needs more questions", 100 * rates.needs_more_questions, "%")
            yield Figure(f"{case}: seeds trained", rates.seeds, "")
        plain, judged = time_verdicts(self.config("laptop"))
        yield Figure("compare on 40 runs of 1,319 questions", plain, "s")
        yield Figure("what three verdicts add to that", judged - plain, "s", None, "<= 2")

    def _building(self, config: RunConfig) -> measure.Rounds:
        """Drawing and encoding a batch, in percent of a step at the last stage."""
        data, stage = RunData(config), config.layout.last_stage
        step = Step.of(TUNED, config, self.device)

        def build_an_epoch() -> None:
            for block in data.blocks(1, stage):
                tensors = block.to("cpu")
                for start in range(0, len(block), config.batch_size):
                    tensors[start : start + config.batch_size]

        step.run()
        times = measure.interleaved({"epoch": build_an_epoch, "step": step.run}, self.repeats, 3)
        return times["epoch"].over(times["step"]).times(100 / config.epoch_steps)

    def _step(
        self, config: RunConfig, speedup: float, memory: float | None = None, steps: int = 1
    ) -> Iterator[Figure]:
        """`steps` is how many make a round."""
        # The compiler can't be watched op by op, so memory and arithmetic are the eager step's.
        eager = config.hardware.model_copy(update={"compile": False})
        watched = Step.of(TUNED, config.model_copy(update={"hardware": eager}), self.device)
        has_gain = prefers_onednn(config.model, torch.device(self.device))
        names = (*NAMES, SAME_PRODUCTS) if has_gain else NAMES
        each = {name: Step.of(name, config, self.device) for name in names}
        peaks = {name: (watched if name == TUNED else each[name]).peak_bytes() for name in NAMES}
        arithmetic, first_step = flops(watched.run), measure.seconds(each[TUNED].run)
        times = measure.interleaved({n: step.run for n, step in each.items()}, self.repeats, steps)
        yield from _race(times, speedup)
        if config.hardware.compile:
            yield Figure("first step, with compiling", first_step, "s")
        for name in NAMES:
            yield Figure(f"peak memory, {name}", peaks[name] / 1e6, "MB")
        target = f"<= {memory}" if memory else None
        yield Figure("memory, tuned / baseline", peaks[TUNED] / peaks[BASELINE], "x", None, target)
        with fast_products(config.model, torch.device(self.device)):
            rate = measure.matrix_rate(self.device)
        yield Figure(f"matrix rate, {torch.get_num_threads()} thread(s)", rate / 1e9, "GFLOP/s")
        yield Figure("tuned, of that rate", 100 * arithmetic / times[TUNED].median / rate, "%")


def _race(times: dict[str, measure.Rounds], target: float) -> Iterator[Figure]:
    for name, seconds in times.items():
        yield Figure.of(f"time, {name}", seconds.times(1000), "ms")
    for name in list(times)[1:]:
        goal = f">= {target}" if name == BASELINE else None
        yield Figure.of(f"speed-up over {name}", times[name].over(times[TUNED]), "x", goal)


USUAL_PARTS = ("card", "dropout", "laptop", "tasks", "backbones", "scoring", "scaling")
ON_TEXT = ("text", "adapters", "dispatches", "decoding")
SLOW_PARTS = (
    "bf16",
    *ON_TEXT,
    "learning",
    "checkpoints",
    "store",
    "schedule",
    "verdicts",
    "questions",
)
PARTS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    name: getattr(Bench, name) for name in (*USUAL_PARTS, *SLOW_PARTS)
}
