"""A user's task with all that is allowed to vary."""

from lyot_ray import Example, Task

SMALL = {
    "model.n_embd": 16,
    "data.validation_graphs": 30,
    "data.test_graphs": 30,
    "staging": {"name": "clock", "epochs_per_stage": 1},
    "batch_size": 8,
    "steps_per_epoch": 2,
    "max_epochs": 2,
}


class Ragged(Task):
    """Its prompts, steps and answers differ in length, and some words look like our symbols."""

    name = "ragged"
    size: int = 3

    def words(self):
        return ["{", "|", "<eos>", "é$x$", *range(8)]

    def example(self, rng):
        words = self.words()
        prompt = [words[i] for i in rng.integers(len(words), size=rng.integers(2, self.size + 2))]
        steps = [[word, word] if word == "|" else word for word in prompt[1:]]
        valid = [None if isinstance(step, list) else [step, 0] for step in steps]
        return Example(prompt, steps, prompt[: 1 + len(prompt) % 2], valid)
