"""A user's own method, made with `lk.method`."""

import math

import numpy as np
import pytest

import labkit as lk
from tests.support.helpers import same_curves

CHAIN = lk.boyan_chain(0.5)


def my_gradientdice(s):
    return lk.Slopes(
        ratio=s.gamma * s.f_next - s.f + s.lam * s.eta,
        f=-s.ratio - s.f,
        f_next=s.gamma * s.ratio,
        f_first=1 - s.gamma,
        eta=s.lam * (s.ratio - 1 - s.eta),
    )


def my_dualdice(s):
    """Return DualDICE's slopes by way of a branch, a call to `math` and a plain tuple."""
    signed_square = s.ratio * s.ratio if s.ratio > 0 else s.ratio * math.fabs(s.ratio)
    ratio_slope = s.gamma * s.f_next - s.f + signed_square
    return ratio_slope, -s.ratio, s.gamma * s.ratio, 1 - s.gamma, 0


@pytest.mark.parametrize(
    ("slopes", "built_in"), [(my_gradientdice, "gradientdice"), (my_dualdice, "dualdice")]
)
def test_a_users_method_makes_the_built_in_runs(slopes, built_in):
    mine = lk.method(slopes)
    short = {"steps": 500, "seeds": 2}
    assert same_curves(lk.learn(CHAIN, mine, **short), lk.learn(CHAIN, built_in, **short))

    my_sweep = lk.sweep(CHAIN, mine, lr=[0.01, 0.1], **short)
    built_in_sweep = lk.sweep(CHAIN, built_in, lr=[0.01, 0.1], **short)
    for my_run, built_in_run in zip(my_sweep, built_in_sweep, strict=True):
        assert same_curves(my_run, built_in_run)

    my_run = lk.learn(CHAIN, mine, "neural", steps=5, seeds=1)
    built_in_run = lk.learn(CHAIN, built_in, "neural", steps=5, seeds=1)
    assert my_run.ratio == pytest.approx(built_in_run.ratio, abs=1e-3)

    panel = lk.ui.boyan_panel(methods=[mine])
    assert f"{slopes.__name__} 0." in repr(panel)


def misspelt(s):
    return lk.Slopes(s.tau, 0, 0, 0, 0)


def too_few(s):
    return s.f, s.ratio


def forgot_to_return(s):
    lk.Slopes(0, 0, 0, 0, 0)


def with_an_array(s):
    return lk.Slopes(np.ones(2), 0, 0, 0, 0)


def helper(x):
    return x


def with_a_helper(s):
    return lk.Slopes(helper(s.f), 0, 0, 0, 0)


def with_an_import(s):
    import statistics

    return lk.Slopes(statistics.fmean([s.f]), 0, 0, 0, 0)


def with_a_clip(s):
    clipped = np.clip(s.f, -1, 1)
    return lk.Slopes(clipped, 0, 0, 0, 0)


def with_a_typo_on_one_branch(s):
    return lk.Slopes(s.f if s.f > 0 else s.typo, 0, 0, 0, 0)


def with_a_return_on_one_branch(s):
    if s.f > 0:
        return lk.Slopes(1, 0, 0, 0, 0)


def with_a_failing_helper(s):
    return lk.Slopes(reciprocal(0), 0, 0, 0, 0)


def reciprocal(x):
    return 1 / x


@pytest.mark.parametrize(
    ("slopes", "message"),
    [
        (misspelt, "s.tau.*which has s.ratio"),
        (too_few, r"must return lk.Slopes\(ratio, f, f_next, f_first, eta\)"),
        (forgot_to_return, "returned None"),
        (with_an_array, "slope for ratio must be one number"),
        (with_a_helper, "uses `helper`"),
        (with_an_import, "cannot be compiled"),
        (with_a_clip, r"line \d+, `clipped = np.clip\(s.f, -1, 1\)`, .* no `clip` for these"),
        (with_a_typo_on_one_branch, "a sample has no `typo`"),
        (with_a_return_on_one_branch, "on every branch"),
        (with_a_failing_helper, "`return 1 / x`: division by zero$"),
    ],
)
def test_a_mistake_gets_a_few_readable_lines(slopes, message):
    with pytest.raises(ValueError, match=message) as caught:
        lk.method(slopes)
    assert len(str(caught.value)) < 350
    assert caught.value.__cause__ is None


def test_an_error_while_it_runs_names_the_method():
    @lk.method
    def strict(s):
        if s.ratio < 0:
            raise ArithmeticError("negative")
        return lk.Slopes(0.0, 0.0, 0.0, 0.0, 0.0)

    with pytest.raises(ArithmeticError, match=r'In strict; solver="plain"'):
        lk.learn(CHAIN, strict)


def test_a_function_that_was_not_decorated_is_told_so():
    with pytest.raises(TypeError, match=r"lk\.method"):
        lk.learn(CHAIN, my_gradientdice)


def test_options_and_names():
    squared = lk.method(nonlinearity="square", name="squared")(my_gradientdice)
    grid = lk.sweep(CHAIN, [squared, lk.method(my_gradientdice)], steps=10)
    squared_run, linear_run = grid
    assert squared_run.label == "squared"
    assert squared_run.ratio.min() >= 0
    assert linear_run.label == "my_gradientdice"
    assert linear_run.ratio.min() < 0
    with pytest.raises(ValueError, match="have one name"):
        lk.sweep(CHAIN, [lk.method(my_gradientdice), lk.method(my_gradientdice)])
