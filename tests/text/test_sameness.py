"""When two questions are the same, and when two answers are."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lyot_ray.tasks.answers import plain_answer, same_answer
from lyot_ray.tasks.questions import question_id


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Janet\u2019s ducks lay 16 eggs.", "janet's DUCKS lay 16 eggs"),
        ("Is \u201cred\u201d a word?", "Is 'red' a word ?"),
        ("Is \u201cred\u201d a word?", "Is red a word?"),
        ("He has twenty\u2013five pens \u2014 and more", "He has twenty-five pens -- and more"),
        ("He has twenty-five pens", "He has twenty five pens"),
        ("What is \u22123 + 4?", "What is -3+4?"),
        ("Tom has\u00a03 pens.\nHow many?", "Tom  has 3 pens.How many"),
        ("Caf\u00e9 STRASSE!", "cafe\u0301 stra\u00dfe"),
        ("\uff11\uff12 + 3\uff1f", "12 + 3?"),
    ],
)
def test_a_question_is_the_same_however_it_is_typed(one, other):
    assert question_id(one) == question_id(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("What is -3 + 4?", "What is 3 + 4?"),
        ("What is 5 - -3?", "What is 5 - 3?"),
        ("What is 3 + 4?", "What is 3 - 4?"),
        ("Double 1.5", "Double 15"),
        ("Double .5", "Double 5"),
        ("Add 1 23", "Add 12 3"),
        ("He has 2. 5 are red", "He has 2.5 are red"),
        ("Add 2 .5", "Add 2.5"),
        ("Expand x - y", "Expand xy"),
        ("Expand ab - cd", "Expand abcd"),
        ("Round 0.333...", "Round 0.333"),
        ("Find f'(2)", "Find f(2)"),
        ("Find f''(2)", "Find f'(2)"),
        ("What is 5!", "What is 5"),
        ("What is 2\u00b2?", "What is 22?"),
    ],
)
def test_what_changes_a_sum_makes_another_question(one, other):
    assert question_id(one) != question_id(other)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        *(
            (form, "18")
            for form in ("18.0", "$18", "18.", " 18.00 ", "+18", "1.8e1", r"\$18", "$18$")
        ),
        ("1,000", "1000"),
        ("-$5", "\u22125"),
        (".5", "0.50"),
        ("47.1", "47.099999999999994"),
        ("1/2", "0.5"),
        (r"\dfrac{14}{3}", "14/3"),
        (r"(3, \pi/2)", r"\left( 3, \frac{\pi}{2} \right)"),
        (r"\sqrt{117}", r"3\sqrt{13}"),
        ("90", r"90^\circ"),
        ("Evelyn", r"\text{Evelyn}"),
        ("6-5i", "6 - 5i"),
        ("(12, 3)", "(12,3)"),
        ("true", "True"),
        ("1+x", "x + 1"),
        (r"0.5\text{ cm}", r"\frac12 \text{ cm}"),
        ("caf\u00e9", "cafe\u0301"),
    ],
)
def test_answers_of_one_value_are_the_same(written, expected):
    assert same_answer(written, expected)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("(1,23)", "(12,3)"),
        ("1,23", "123"),
        ("1,2", "2,1"),
        ("-18", "18"),
        ("1.8", "18"),
        ("", "0"),
        ("0011", "11"),
        ("1 2", "12"),
        ("3 4", "7"),
        ("3+4", "7"),
        (r"3 \times 4", "12"),
        ("17 or 18", "18"),
        ("12345678901234567890123456789012", "12345678901234567890123456789013"),
        ("0.0000001", "0"),
        ("0.33", "1/3"),
        ("1/2/2020", "2/4/2020"),
        ("3:30", "1:10"),
        ("Tom is a lempus.", "Tom is a scrompus."),
        ("a", "A"),
        (r"\pi r^2", r"\pi r^2 h"),
        ("2", "2t"),
        ("3m", "3h"),
        (r"5\text{ million}", r"5\text{ billion}"),
        (r"7\text{ or 8}", "7"),
        (r"1.6\times10^{-19}", r"3.2\times10^{-19}"),
        (r"\frac{1}{2^{99}}", r"\frac{1}{2^{98}}"),
        ("0.0", r"\frac{1}{3000000}"),
        ("0.333333", "1/3"),
        (r"\{1,2\}", "(1,2)"),
        ("123456789012345", "123456789012346.5"),
        ("9^9^9^9", r"\pi"),
        ("9^{9^{9^9}}", r"\pi"),
        ("(9^{99})^{(9^{99})}", r"\pi"),
        ("99999999!", r"\pi"),
        ("1e999999999", "1"),
    ],
)
def test_other_answers_are_wrong(written, expected):
    assert not same_answer(written, expected)


@given(st.integers(-(10**30), 10**30), st.integers(1, 9))
def test_a_whole_number_equals_only_itself(number, gap):
    assert same_answer(f"{number:,}", f"{number}.0")
    assert not same_answer(f"{number + gap:,}", f"{number}.0")


def test_formulas_compare_off_the_main_thread_too():
    """Ray Train runs its loop there."""
    found = []
    thread = threading.Thread(target=lambda: found.append(same_answer("3/6", r"\frac12")))
    thread.start()
    thread.join()
    assert found == [True]


def test_only_a_thousands_separator_is_dropped():
    assert list(map(plain_answer, [" 1,000 ", "(1,234)", "1,23"])) == ["1000", "(1,234)", "1,23"]
