"""Baird's star, double sampling and importance sampling, against values found independently."""

import numpy as np
import pytest
from pytest import approx

import labkit as lk
from labkit.course.nb01_density_ratios import baird
from labkit.course.nb02_boyans_chain import critic_panels
from tests.support.statements import series

pytestmark = pytest.mark.quick


def test_td_on_bairds_star_is_stable_only_with_the_density_ratio():
    task = baird.star(0.99)
    assert task.true_ratio[1::2] == approx([0.07] * 6 + [48.58])

    def real_parts(update_weights):
        return np.sort(np.linalg.eigvals(baird.td_matrix(task, update_weights)).real)

    assert real_parts(np.tile([0, 7], 7))[0] == approx(-0.239, abs=5e-4)
    # The first is for the direction of the eight weights that changes no value.
    assert real_parts(task.true_ratio)[:2] == approx([0, 0.0057], abs=5e-5)


@pytest.mark.parametrize(("gamma", "mean", "error"), [(0.5, 0.037, 1.75), (0.9, 0.027, 1.07)])
def test_the_minimum_of_one_samples_squared_residual_is_near_zero(gamma, mean, error):
    task = lk.boyan_chain(gamma)
    minimum = critic_panels.squared_residual_minimum(task, lam=1)
    assert minimum.mean() == approx(mean, abs=5e-4)
    assert task.error(minimum) / task.naive_error == approx(error, abs=5e-3)


def test_the_phase_portrait_is_the_path_of_gradientdice():
    task = lk.finite_task([[[1]]], [[0]], [[1]], [1], gamma=0.6)
    settings = {"lam": 0.5, "lr": 1 / 4, "critic_lr": 1 / 16}
    (theta,) = lk.theory.sampled_paths(
        task, "gradientdice", checkpoints=range(401), start=np.zeros(3), seeds=1, **settings
    )
    assert series(lk.ui.saddle_panel(0.6, **settings), 1, "GradientDICE") == approx(theta[:, 1])


def test_both_weights_give_the_same_estimate_when_the_policies_are_the_same():
    panel = lk.ui.horizon_panel(p_short=0.5)
    assert series(panel, 2, "density ratio") == approx(
        series(panel, 2, "product of importance ratios")
    )
