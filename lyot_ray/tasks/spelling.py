"""How a question, its steps and its answer are spelled for a tokenizer."""

from typing import ClassVar, Self

from pydantic import model_validator

from lyot_ray.settings import Variant


class Spelling(Variant):
    """Each template has its part's name in braces once. The parts are tokenised apart."""

    question: str = "{question}\n"
    step: str = "{step}\n"
    separator: str = ""
    """What stands between two steps."""
    answer: str = "### {answer}"

    @model_validator(mode="after")
    def _each_has_its_part(self) -> Self:
        for part in ("question", "step", "answer"):
            if getattr(self, part).count(f"{{{part}}}") != 1:
                raise ValueError(f"its {part} must hold {{{part}}} once")
        before, after = self.around("answer")
        if not before.strip() or after:
            raise ValueError("its answer must be a marker and then {answer}, as in '### {answer}'")
        return self

    def around(self, part: str) -> tuple[str, str]:
        """The text before that part, and the text after it."""
        before, _, after = str(getattr(self, part)).partition(f"{{{part}}}")
        return before, after

    @property
    def marker(self) -> str:
        return self.around("answer")[0].strip()

    def is_usual(self) -> bool:
        return dict(self) == dict(CoconutSpelling())


class CoconutSpelling(Spelling):
    name: ClassVar[str] = "coconut"


class CodiSpelling(Spelling):
    name: ClassVar[str] = "codi"
    question: str = "{question}"
    step: str = "{step}"
    separator: str = " "
    answer: str = "The answer is: {answer}"


class PccotSpelling(Spelling):
    name: ClassVar[str] = "pccot"
    question: str = "{question}"
    step: str = "{step}"
    answer: str = "The answer is:{answer}"


class ColarSpelling(Spelling):
    name: ClassVar[str] = "colar"
    question: str = "Question: {question} Let's think step by step:"
    step: str = "{step}"
    separator: str = "\n"
    answer: str = "###Answer:{answer}"
