"""The benchmark's parts on text."""

from collections.abc import Iterator
from operator import eq
from pathlib import Path
from statistics import fmean

from lyot_ray.bench import measure
from lyot_ray.bench.contenders import BASELINE, SAME_PRODUCTS, TUNED
from lyot_ray.bench.decoding import A_TENTH, DecodingRace
from lyot_ray.bench.dispatches import dispatches
from lyot_ray.bench.setup import Figure, Setup
from lyot_ray.bench.text import ALIKE, ONE_LONG, WHOLE, TextRace, first_lines
from lyot_ray.config.profiles import Settings
from lyot_ray.config.run_config import RunConfig
from lyot_ray.tasks.examples import Examples
from lyot_ray.tasks.reading import read_file
from lyot_ray.tasks.texts import Texts

ADAPTER_TARGETS = {
    ("codi", "float32"): 0.5,
    ("codi", "bf16"): 0.6,
    ("pccot", "float32"): 1.1,
    ("pccot", "bf16"): 1.1,
}
OPERATION_TARGETS = {
    "replace": 6000,
    "codi": 10_000,
    "pccot": None,
    "sim-cot": None,
    "colar": None,
    "text": None,
}


class TextParts(Setup):
    def text(self) -> Iterator[Figure]:
        # With short answers the prompts are much of the work, so padding them would show.
        splits = measure.interleaved(
            TextRace(*self._on_text(max_new_tokens=8)).scorings_with_a_long_record(), self.repeats
        )
        race = TextRace(*self._on_text(max_new_tokens=64))
        (scorings := race.scorings())[TUNED]()
        scored = measure.interleaved(scorings, self.repeats)
        steps = race.steps()
        peaks = {name: measure.peak_bytes(run) + race.weight_bytes for name, run in steps.items()}
        times = measure.interleaved(steps, self.repeats)
        for name in steps:
            yield Figure.of(f"time, {name}", times[name], "s")
            yield Figure(f"peak memory, {name}", peaks[name] / 1e6, "MB")
        yield from _ratios("time, ", times, 0.28)
        yield Figure.of(f"time, {WHOLE} / {BASELINE}", times[WHOLE].over(times[BASELINE]), "x")
        yield Figure(
            "memory, tuned / baseline", peaks[TUNED] / peaks[BASELINE], "x", None, "<= 0.7"
        )
        for name in scored:
            yield Figure.of(f"scoring, {name}", scored[name], "s")
        yield Figure.of(
            "scoring, tuned / baseline", scored[TUNED].over(scored[BASELINE]), "x", "<= 1"
        )

        for name in splits:
            yield Figure.of(f"scoring a split, {name}", splits[name], "s")
        ratio = splits[ONE_LONG].over(splits[ALIKE])
        yield Figure.of("scoring a split, with a long line / without", ratio, "x", "<= 1.5")

    def decoding(self) -> Iterator[Figure]:
        steps = {"curriculum": "text", "staging": "none", "optimizer.lr": 2e-4}
        race = DecodingRace(*self._on_text(64, steps))
        scored = measure.interleaved(race.scorings(), self.repeats)
        sampled = measure.interleaved(race.samplings(), self.repeats)
        for what, times, target in (("scoring", scored, 0.6), ("sampling", sampled, 0.5)):
            for name in times:
                yield Figure.of(f"{what}, {name}", times[name], "s")
            ratio = times[TUNED].over(times[BASELINE])
            yield Figure.of(f"{what}, tuned / baseline", ratio, "x", f"<= {target}")
        yield Figure.of(
            "all the lines / a tenth", scored[TUNED].over(scored[A_TENTH]), "x", "<= 11"
        )
        ours, theirs = race.texts[TUNED], race.texts[BASELINE]
        yield Figure("tokens in a text", fmean(map(len, ours)), "")
        yield Figure("texts that are the baseline's", 100 * fmean(map(eq, ours, theirs)), "%")

    def adapters(self) -> Iterator[Figure]:
        """Each method's recipe, beside peft's step on the teacher's rows alone."""
        for (method, precision), target in ADAPTER_TARGETS.items():
            own = {"curriculum": method, "precision": precision}
            steps = TextRace(*self._on_text(64, own)).steps()
            del steps[WHOLE]
            measure.interleaved(steps, 1)
            times = measure.interleaved(steps, self.repeats)
            for name in times:
                yield Figure.of(f"{method}, {precision}: time, {name}", times[name], "s")
            yield from _ratios(f"{method}, {precision}: ", times, target)

    def dispatches(self) -> Iterator[Figure]:
        """Counts for a GPT-2 of 12 layers on 128 lines, which hold for any GPU."""
        whole = {"model.pretrained": "openai-community/gpt2", "batch_size": 128}
        for method, target in OPERATION_TARGETS.items():
            config, tasks, _ = self._on_text(64, whole, {"curriculum": method})
            counted = dispatches(config, first_lines(config, tasks))
            operations, goal = counted.operations.total(), target and f"<= {target:,}"
            yield Figure(f"{method}: operations", operations, "", None, goal or None)
            yield Figure(f"{method}: host syncs", counted.waits.total(), "", None, "0")

    def _on_text(self, max_new_tokens: int, *layers: Settings) -> tuple[RunConfig, Examples, str]:
        """What a race on text takes."""
        model = {"pretrained": "distilbert/distilgpt2", "max_new_tokens": max_new_tokens}
        own = {"model": model, "task": Texts(train=str(self.texts)), "batch_size": 8}
        config = self.config("pretrained", own, *layers)
        return config, read_file(Path(str(self.texts)), config.vocabulary, None).tasks, self.device


def _ratios(what: str, times: dict[str, measure.Rounds], target: float) -> Iterator[Figure]:
    """The target stands beside the first baseline that was timed."""
    baselines = [name for name in (BASELINE, SAME_PRODUCTS) if name in times]
    for name in baselines:
        goal = f"<= {target}" if name == baselines[0] else None
        yield Figure.of(f"{what}{TUNED} / {name}", times[TUNED].over(times[name]), "x", goal)
