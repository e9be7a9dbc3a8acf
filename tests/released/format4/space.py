"""An arm for each kind of run on text that this release could store."""

from lyot_ray import Clock, Example, Row, SearchSpace, Task, Writing

# A stored config holds absolute paths. These lead to the working folder on any Linux machine.
HERE = "/proc/self/cwd"


class Largest(Task):
    name = "released-largest"
    length: int = 4

    def words(self):
        return range(10)

    def example(self, rng):
        digits = rng.integers(10, size=self.length).tolist()
        return Example(digits, [max(digits[:end]) for end in range(2, self.length)], max(digits))


class LastStep(Writing):
    name = "released-last-step"
    thoughts: int = 2

    def rows(self, stage, layout):
        return [Row(self.thoughts, steps=slice(-1, None))]


FILES = {split: f"{HERE}/{split}.txt" for split in ("train", "validation", "test")}
BASE = {
    "task": {"name": "texts"} | FILES,
    "model.pretrained": f"{HERE}/model",
    "model.max_new_tokens": 24,
    "optimizer.lr": 2e-2,
    "staging": Clock(epochs_per_stage=1),
    "batch_size": 8,
    "max_epochs": 3,
    "logging.wandb": "off",
}
SIZES = {"train_graphs": 32, "validation_graphs": 10, "test_graphs": 10}
ARMS = {
    "text": {"curriculum": "text", "staging": "none"},
    "coconut": {},
    "codi": {"curriculum": "codi", "staging": "none"},
    "child": {"init.arm": "text", "staging": Clock(epochs_per_stage=1, start=1)},
    "partway": {"reset_optimizer": "never"},
    "own": {"task": Largest(), "data": SIZES, "curriculum": LastStep(), "staging": "none"},
}
space = SearchSpace(name="held", base=BASE, arms=ARMS, profiles=["pretrained"])
