"""The built-in tasks of words, each against a solver that shares nothing with it."""

import math
from functools import reduce
from operator import xor

import numpy as np
import pytest

import lyot_ray
from lyot_ray import DigitSum, Multiplication, Parity, Permutations, SignedSums


def examples(task):
    rng, words = np.random.default_rng(0), set(map(str, task.words()))
    for _ in range(200):
        yield (example := task.example(rng))
        assert {*map(str, np.hstack([example.prompt, *example.steps, example.answer]))} <= words


@pytest.mark.parametrize("length", [1, 8])
def test_digit_sum(length):
    for prompt, steps, answer, _ in examples(DigitSum(length=length)):
        assert steps == [int(str(sum(prompt[: k + 1]))[-1]) for k in range(length)]
        assert answer == steps[-1]


def test_parity():
    for prompt, steps, answer, _ in examples(Parity()):
        assert steps == [reduce(xor, prompt[: k + 1]) for k in range(12)]
        assert answer == prompt.count(1) % 2


def test_permutations_by_products_of_matrices():
    assert len(set(Permutations().words())) == 10 + math.factorial(5)
    for prompt, steps, answer, _ in examples(Permutations(length=6)):
        product = np.eye(5, dtype=int)
        for swap, step in zip(prompt, steps, strict=True):
            difference = np.eye(5, dtype=int)[int(swap[1]) - 1] - np.eye(5)[int(swap[2]) - 1]
            product = (np.eye(5) - np.outer(difference, difference)).astype(int) @ product
            assert step == "".join(map(str, product @ np.arange(1, 6)))
        assert answer == steps[-1]


def test_signed_sums_by_subsets():
    def reachable(digits):
        subsets = range(2 ** len(digits))
        taken = (sum(d for i, d in enumerate(digits) if subset >> i & 1) for subset in subsets)
        return sorted({sum(digits) - 2 * each for each in taken})

    for prompt, steps, answer, valid in examples(SignedSums()):
        assert valid == [reachable(prompt[: k + 1]) for k in range(4)]
        assert answer == steps[-1] == min(each for each in reachable(prompt) if each >= 0)
        assert np.abs(np.diff([0, *steps])).tolist() == prompt


@pytest.mark.parametrize("length", [2, 5, 18])
def test_multiplication(length):
    def number(digits):
        return sum(int(digit) * 10**place for place, digit in enumerate(digits))

    for prompt, steps, answer, _ in examples(Multiplication(length=length)):
        a, b = number(prompt[:length]), number(prompt[length + 1 :])
        assert (number(answer), len(answer), len(steps)) == (a * b, 2 * length, length)
        for k, step in enumerate(steps, 1):
            partial, total = number(step[: step.index("=")]), number(step[step.index("=") + 1 :])
            assert (total, partial) == (a * (b % 10**k), total - a * (b % 10 ** (k - 1)))


def test_a_family_is_a_task_too():
    star = lyot_ray.Star(arms=3, length=2)
    assert isinstance(star, lyot_ray.Task)
    for prompt, steps, answer, valid in examples(star):
        assert f"{prompt[-1]} {steps[0]} " in " ".join(prompt)
        assert (steps[-1], [len(each) for each in valid]) == (answer, [3, 3])
