"""The field's usual tasks beside graphs. `docs/tasks.md` says where each is from."""

from itertools import accumulate, combinations, permutations, product
from typing import ClassVar

import numpy as np
from pydantic import Field

from lyot_ray.tasks.task import Task
from lyot_ray.tasks.words import Example, Word

THINGS = "12345"
SWAPS = {f"({THINGS[a]}{THINGS[b]})": (a, b) for a, b in combinations(range(len(THINGS)), 2)}


class DigitSum(Task):
    """Digits, summed modulo 10."""

    name: ClassVar[str] = "digit-sum"
    length: int = Field(8, ge=1, le=1000)

    def words(self) -> range:
        return range(10)

    def example(self, rng: np.random.Generator) -> Example:
        digits = rng.integers(10, size=self.length).tolist()
        sums = [total % 10 for total in accumulate(digits)]
        return Example(digits, sums, sums[-1])


class Parity(Task):
    """Whether an odd number of bits are 1."""

    name: ClassVar[str] = "parity"
    length: int = Field(12, ge=1, le=1000)

    def words(self) -> range:
        return range(2)

    def example(self, rng: np.random.Generator) -> Example:
        bits = rng.integers(2, size=self.length).tolist()
        parities = [total % 2 for total in accumulate(bits)]
        return Example(bits, parities, parities[-1])


class Permutations(Task):
    """Five things in a row, after some swaps. `(13)` swaps the first place with the third."""

    name: ClassVar[str] = "permutations"
    length: int = Field(4, ge=1, le=1000)

    def words(self) -> list[str]:
        return [*SWAPS, *map("".join, permutations(THINGS))]

    def example(self, rng: np.random.Generator) -> Example:
        names, row, steps = list(SWAPS), list(THINGS), []
        swaps = [names[index] for index in rng.integers(len(names), size=self.length)]
        for a, b in map(SWAPS.__getitem__, swaps):
            row[a], row[b] = row[b], row[a]
            steps.append("".join(row))
        return Example(swaps, steps, steps[-1])


class SignedSums(Task):
    """The least sum that isn't negative, if each digit may be added or subtracted."""

    name: ClassVar[str] = "signed-sums"
    length: int = Field(4, ge=1, le=10)

    def words(self) -> range:
        return range(-9 * self.length, 9 * self.length + 1)

    def example(self, rng: np.random.Generator) -> Example:
        digits = rng.integers(1, 10, size=self.length).tolist()
        signed = product(*((digit, -digit) for digit in digits))
        best = min((each for each in signed if sum(each) >= 0), key=sum)
        valid, sums = [], {0}
        for digit in digits:
            valid.append(sorted(sums := {each + d for each in sums for d in (digit, -digit)}))
        return Example(digits, list(accumulate(best)), sum(best), valid)


class Multiplication(Task):
    """Two numbers of `length` digits, lowest first. A step is a partial product, and the sum."""

    name: ClassVar[str] = "multiplication"
    length: int = Field(2, ge=1, le=18)

    def words(self) -> list[Word]:
        return [*range(10), "*", "="]

    def example(self, rng: np.random.Generator) -> Example:
        def digits(number: int, count: int) -> list[Word]:
            return list(f"{number:0{count}}"[::-1])

        size, steps, total = self.length, [], 0
        a, b = rng.integers(10 ** (size - 1), 10**size, size=2).tolist()
        for place, digit in enumerate(digits(b, size)):
            total += (partial := a * int(digit) * 10**place)
            steps.append(
                [*digits(partial, size + place + 1), "=", *digits(total, size + place + 1)]
            )
        return Example([*digits(a, size), "*", *digits(b, size)], steps, digits(total, 2 * size))
