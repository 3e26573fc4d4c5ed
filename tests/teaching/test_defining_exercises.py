"""A teacher's own exercises, through `lk.exercises.define`."""

import numpy as np
import pandas as pd
import pytest

from labkit.exercises import check, define, solution
from labkit.teaching.exercises.definitions import EXERCISES


@pytest.fixture(autouse=True)
def _forget_new_exercises():
    built_in = dict(EXERCISES)
    yield
    EXERCISES.clear()
    EXERCISES.update(built_in)


def result(name, answer):
    feedback = check(name, answer)
    return feedback.status, feedback.message


def test_a_choice():
    define("q", answer="falls", hints={"rises": "Look again."})
    assert result("q", " Falls ") == ("right", "")
    assert result("Q", "RISES") == ("wrong", "Look again.")
    assert result("q", "stays") == ("wrong", "")
    assert check("q", ...).status == "unfinished"


def test_an_answer_that_is_none_of_the_choices_is_shown_them():
    define("q", answer="b", choices=["a", "b"], general_hint="Think.")
    assert result("q", "a") == ("wrong", "Think.")
    assert result("q", "c") == ("wrong", "Answer with one of 'a', 'b'.")


@pytest.mark.parametrize(("answer", "other"), [(False, True), (0, 1), (-2.5, 2.5)])
def test_false_zero_and_negative_numbers_are_answers(answer, other):
    define("q", answer=answer)
    assert check("q", answer).status == "right"
    assert check("q", other).status == "wrong"


def test_a_number_and_its_hints_share_the_tolerance():
    define("q", answer=0.3, tolerance=0.1, hints={3: "Divide by ten."}, general_hint="No.")
    assert check("q", 0.4)
    assert check("q", np.array([0.2]))
    assert result("q", 0.41) == ("wrong", "No.")
    assert result("q", 3.05) == ("wrong", "Divide by ten.")
    assert not check("q", np.nan)
    assert result("q", [0.3, 0.3]) == ("wrong", "Answer with one number.")


@pytest.mark.parametrize(
    ("answer", "near_miss"), [(2**30, 2**30 - 1), (0.5**30, 0), (0.3, 0.30001)]
)
def test_with_no_tolerance_only_rounding_is_allowed(answer, near_miss):
    define("q", answer=answer)
    assert check("q", answer * 0.1 * 10)
    assert not check("q", near_miss)


def test_a_choice_among_numbers():
    define("q", answer=0.5, choices=[0, 0.5, 1], hints={1: "Less."})
    assert check("q", 1 / 2)
    assert result("q", 1.0) == ("wrong", "Less.")


def test_the_numbers_in_a_table_with_text_may_be_rounded_differently():
    define("q", solution=lambda w: pd.DataFrame({"name": "a", "w": w / 3}), inputs=random_weights)
    assert check("q", lambda w: pd.DataFrame({"name": "a", "w": w * (1 / 3)}))
    assert not check("q", lambda w: pd.DataFrame({"name": "b", "w": w / 3}))


def normalise(weights):
    return weights / weights.mean()


def divide_by_the_sum(weights):
    return weights / weights.sum()


def random_weights(rng):
    return (rng.uniform(size=5),)


def test_a_function_is_compared_by_its_results():
    define("q", solution=normalise, inputs=random_weights, hints={divide_by_the_sum: "The mean."})

    def in_place(weights):
        weights *= len(weights) / sum(weights)
        return list(weights)

    assert check("q", in_place)
    assert result("q", lambda w: w / sum(w)) == ("wrong", "The mean.")
    assert "expected 5 number(s)" in check("q", np.mean).message
    assert "ZeroDivisionError" in check("q", lambda _: 1 / 0).message
    assert check("q", lambda _: ...).status == "unfinished"


def test_a_functions_inputs_are_the_same_at_every_check():
    seen = []
    define("q", solution=normalise, inputs=random_weights)
    for _ in range(2):
        check("q", lambda weights: seen.append(tuple(weights)) or weights)
    half = len(seen) // 2
    assert seen[:half] == seen[half:]
    assert len(set(seen)) == half > 1


def test_a_judge():
    define("q", judge=lambda answer: "" if answer > 1 else "Too small.", hints={0: "Not zero."})
    assert check("q", 2)
    assert result("q", 1) == ("wrong", "Too small.")
    assert result("q", 0) == ("wrong", "Not zero.")


def test_a_judges_error_does_not_show_its_code():
    define("q", judge=lambda answer: "" if answer > 1234 else "Too small.")
    feedback = check("q", "text")
    assert feedback.status == "wrong"
    assert "1234" not in feedback.message


def test_a_fault_in_the_exercise_is_not_counted_against_the_student():
    define("q", solution=lambda weights: weights.men(), inputs=random_weights)
    with pytest.raises(ValueError, match="the answer was not checked"):
        check("q", np.mean)
    unseeded = np.random.default_rng(0)
    define("q", solution=normalise, inputs=lambda _rng: random_weights(unseeded))
    with pytest.raises(ValueError, match="two different results"):
        check("q", normalise)
    define("q", judge=lambda answer: nump.isclose(answer, 1))  # noqa: F821
    with pytest.raises(ValueError, match="judge failed"):
        check("q", 1)
    define("q", judge=lambda _answer: None)
    with pytest.raises(ValueError, match="judge returned None"):
        check("q", 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "exactly one"),
        ({"answer": 1, "judge": bool}, "exactly one"),
        ({"solution": normalise}, "inputs must be a function"),
        ({"answer": [1, 2]}, "write a judge"),
        ({"answer": np.nan}, "answer"),
        ({"answer": 1, "tolerance": -1}, "tolerance"),
        ({"answer": "a", "tolerance": 1}, "takes no tolerance"),
        ({"answer": "a", "choices": ["b"]}, "not one of the choices"),
        ({"answer": "a", "hints": {"A": "No."}}, "the right one"),
        ({"answer": 1, "tolerance": 1, "hints": {2: "No."}}, "counts as right"),
        ({"answer": "a", "hints": ["No."]}, "dictionary"),
    ],
)
def test_a_bad_definition_names_its_cause_and_keeps_the_old_one(arguments, cause):
    define("q", answer="old")
    with pytest.raises((TypeError, ValueError), match=cause):
        define("q", **arguments)
    assert check("q", "old")


def test_a_teachers_exercise_has_a_worked_solution_like_ours(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "solutions.md").write_text("## q1. Ten\n\nIt is 10.\n\n## q10. Two\n\nIt is 2.")
    define("q1", answer=10)
    assert repr(solution("q1")) == "#### q1. Ten\n\nIt is 10."


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_a_functions_default_tolerance_is_relative(scale):
    define("tiny", solution=lambda x: scale * x, inputs=lambda rng: rng.normal(size=3))
    assert check("tiny", lambda x: x / (1 / scale))
    assert not check("tiny", lambda x: 0 * x)
    assert not check("tiny", lambda x: 1.001 * scale * x)
