"""When two answers are the same: numbers by value, formulas by math-verify, and text as it is."""

import cmath
import logging
import re
import unicodedata
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache

from lyot_ray.tasks.questions import FULL_WIDTH

WITH_THOUSANDS = r"[1-9]\d{0,2}(?:,\d{3})+"
GROUPED_NUMBER = re.compile(rf"[-+]?\$?{WITH_THOUSANDS}(?:\.\d*)?")
NUMBER = re.compile(
    rf"""(?P<sign>[-+]?) (?:\\?[$€£¥][ ]?)? (?P<late_sign>-?)
    (?P<digits> (?: (?:{WITH_THOUSANDS}|0|[1-9]\d*) (?:\.\d+)? | \.\d+ ) (?:[eE][-+]?\d{{1,3}})? )
    [ ]? (?:\\?%|[$€£¥])? \.?""",
    re.VERBOSE,
)
"""A number. One with leading zeros is text, as it may be a string of bits."""
FRACTION = r"(?<!/)\d+/\d+(?!\d|[/.,]\d)|\\[dt]?frac\{-?\d+\}\{\d+\}"
"""Two whole numbers. With a third, they are a date."""
NUMBER_IN_TEXT = re.compile(
    rf"(?:(?<![\w)])-)?(?:{FRACTION}|(?:{WITH_THOUSANDS}(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
)
"""A minus after a word, a digit or a bracket is no sign."""
AS_DIGITS = FULL_WIDTH | {0x2212: "-"}
FLOAT_ROUNDING = Decimal("1e-15")
"""A relative tolerance. A program wrote some benchmarks' answers, such as 47.099999999999994."""

SPACE_BESIDE_A_SYMBOL = re.compile(r" (?=[^\w.])|(?<=[^\w.]) ")
LATEX_WORDS = re.compile(r"\\text\w*\{[^}]*\}|\^\{?\\circ|\\!|\\[a-zA-Z]+")
NO_EXPRESSION = re.compile(r"[^\W\d]{3}|\d \d|\d_|[:$]|/\d+/|(?<![\d.,])0\d")
"""Words, lists of digits, bases, times and dates, to which math-verify would give a value."""
OPERATION = re.compile(r"[+*=^!]|[\d})] ?-")
TOO_LARGE = re.compile(r"\^(?:[{(][^})]*[})]?|\w+)[\^!]|\^\W*\d{4}|\d{3}[)}]*!|![)}]*[!^]")
"""A tower of powers or a large factorial, which would never finish computing."""
FORMULA = re.compile(r"[\\/^]|\d[a-z]\b|[(,] ?-?\d+\.\d|\b[a-z] ?[-+]|[-+] ?[a-z]\b")
WORDS = re.compile(r"\\(?:text\w*|mbox|mathrm)\{([^}]*)\}")
LONGEST_EXPRESSION, DIGITS = 200, 12


def plain_answer(text: str) -> str:
    """An answer as tables show it: no outer spaces, and in a number no thousands separators."""
    text = text.strip()
    return text.replace(",", "") if GROUPED_NUMBER.fullmatch(text) else text


def loose_answer(text: str, marker: str) -> str:
    """One word that ends the last marker's line, or else the text's last number, or nothing."""
    text = text.translate(AS_DIGITS)
    _, found, after = text.rpartition(marker.translate(AS_DIGITS))
    if found and len(words := after.partition("\n")[0].split()) == 1:
        numbers = NUMBER_IN_TEXT.findall(words[0])
        if numbers or after.strip() == words[0]:  # a lone word may be a heading of what follows
            return plain_answer(numbers[0] if len(numbers) == 1 else words[0])
    numbers = NUMBER_IN_TEXT.findall(text)
    return plain_answer(numbers[-1]) if numbers else ""


def answer_value(answer: str) -> Decimal | str:
    """A number's value, or else the text with its spacing made regular."""
    text = " ".join(unicodedata.normalize("NFC", answer).translate(AS_DIGITS).split())
    if number := NUMBER.fullmatch(text):
        value = Decimal(number["digits"].replace(",", ""))
        return value.copy_negate() if "-" in (number["sign"], number["late_sign"]) else value
    return text.lower() if text.lower() in ("true", "false", "yes", "no") else text


@lru_cache(maxsize=100_000)
def same_answer(written: str, expected: str) -> bool:
    ours, theirs = answer_value(written), answer_value(expected)
    if isinstance(ours, Decimal) and isinstance(theirs, Decimal):
        if ours == ours.to_integral_value() and theirs == theirs.to_integral_value():
            return ours == theirs
        return abs(ours - theirs) <= FLOAT_ROUNDING * abs(theirs)
    if isinstance(ours, str) and isinstance(theirs, str):
        if SPACE_BESIDE_A_SYMBOL.sub("", ours) == SPACE_BESIDE_A_SYMBOL.sub("", theirs):
            return True
    elif _is_a_calculation(ours if isinstance(ours, str) else str(theirs)):
        return False  # 3+4 is a question, and no way to write 7
    return _same_mathematics(str(ours).strip("$"), str(theirs).strip("$"))


def _is_a_calculation(text: str) -> bool:
    operators = (r"\times", r"\cdot", r"\div", r"\binom")
    return any(each in text for each in operators) or bool(
        OPERATION.search(LATEX_WORDS.sub("", text))
    )


def _same_mathematics(written: str, expected: str) -> bool:
    if not FORMULA.search(f"{written} {expected}"):
        return False
    for text in (written, expected):
        if len(text) > LONGEST_EXPRESSION or TOO_LARGE.search(text):
            return False
    # Words such as a unit or "million" are part of an answer, and math-verify would drop them.
    words = [" ".join(WORDS.findall(text)).split() for text in (written, expected)]
    if words[0] != words[1]:
        return WORDS.sub(r"\1", written).split() == WORDS.sub(r"\1", expected).split()
    written, expected = WORDS.sub("", written), WORDS.sub("", expected)
    if any(NO_EXPRESSION.search(LATEX_WORDS.sub("", text)) for text in (written, expected)):
        return False
    if (r"\{" in written) != (r"\{" in expected):  # a set is no pair
        return False
    return _same_formulas(written, expected)


def _same_formulas(written: str, expected: str) -> bool:
    from math_verify import LatexExtractionConfig, parse, verify

    # Its time limits need the main thread, and would make a score depend on the machine.
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    usual = LatexExtractionConfig().normalization_config
    latex = LatexExtractionConfig(normalization_config=replace(usual, units=False))
    gold, found = (
        parse(f"${text}$", [latex], "no_fallback", parsing_timeout=None)
        for text in (expected, written)
    )
    if not verify(gold, found, float_rounding=DIGITS, timeout_seconds=None):
        return False
    # It takes any two tiny numbers for equal.
    if all(getattr(each[0], "is_number", False) for each in (gold, found)):
        with suppress(TypeError, ValueError, OverflowError):
            return cmath.isclose(complex(gold[0]), complex(found[0]), rel_tol=10**-DIGITS)
    return True
