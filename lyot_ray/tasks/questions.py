"""When two questions are the same. Every rule about held-out questions rests on this."""

import re
import unicodedata
from hashlib import blake2b

QUOTES = (
    "\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u00ab\u00bb\u2039\u203a\u2032\u00b4\u02bc"
)
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
FULL_WIDTH = {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
AS_TYPED = FULL_WIDTH | str.maketrans(
    {"\u2026": "...", "\u3002": "."}
    | dict.fromkeys(QUOTES, "'")
    | dict.fromkeys(DASHES, "-")
    | dict.fromkeys(INVISIBLE, "")
)

# Each pattern begins with the character that it looks for, which is much the fastest.
QUOTE_THAT_IS_NO_PRIME = re.compile(r"'(?<!\b[^\W\d]')(?<![\d']')")
DASH_BETWEEN_WORDS = re.compile(
    r"-(?:(?<=[^\W\d]{2}-)|(?<=[^\W\d]{2} -))-* ?(?=[^\W\d]{3})"
    r"|-(?:(?<=[^\W\d]{3}-)|(?<=[^\W\d]{3} -))-* ?(?=[^\W\d]{2})"
)
SPACE_BETWEEN_NUMBERS = re.compile(r" (?<=\d )(?=\.?\d)|\. (?<=\d\. )(?=\d)")


def question_id(question: str) -> int:
    """A hash that ignores letter case, quotes, dashes between words, spacing and a final stop.

    What can change a sum still counts: signs, decimal points, primes, and where a number ends.
    """
    if not question.isascii():
        question = unicodedata.normalize("NFC", question).translate(AS_TYPED)
    text = " ".join(question.casefold().split()).replace('"', "'").replace("`", "'")
    text = QUOTE_THAT_IS_NO_PRIME.sub("", text)
    text = DASH_BETWEEN_WORDS.sub("", text)
    text = SPACE_BETWEEN_NUMBERS.sub("\t", text).replace(" ", "").rstrip("?")
    if not text.endswith(".."):  # those may continue a decimal or a series
        text = text.removesuffix(".")
    if text.endswith("!") and text[-3:-1].isalpha():  # otherwise it may be a factorial
        text = text[:-1]
    return text_hash(text)


def text_hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")
