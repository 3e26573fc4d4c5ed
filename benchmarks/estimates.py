"""The accuracy of `evaluate` on control problems, against rollouts. Each case goes to stderr."""

import itertools
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import labkit as lk
from benchmarks import control
from benchmarks.measure import print_row
from labkit.ope.report import Ranking

# No default was chosen on the logs with these seeds.
TUNED_SEEDS = (21, 22, 23)
UNSEEN_SEEDS = (21, 22)
CLEAR_DIFFERENCE = 0.05  # true returns that are closer may be in the wrong order by sampling error

# In per cent, and for the tuned problems only.
TARGETS = {
    "mean error": 5,
    "largest error": 15,
    "intervals that miss with no warning": 100 / 12,
    "median half-width of the intervals": 12,
    "cases with a warning": 50,
    "pairs of policies in the wrong order": 0,
}


class Case(NamedTuple):
    """One policy, evaluated on one log. The error and half-width are shares of the true return."""

    problem: str
    error: float
    half_width: float
    missed: bool  # the interval does not contain the true return
    warned: bool


def cases_of(name: str, ranking: Ranking) -> list[Case]:
    """Return a case for each policy in a ranking of the named problem."""
    cases = []
    for noise, report in ranking.reports.items():
        truth = control.true_return(name, noise)
        low, high = report.interval
        case = Case(
            problem=name,
            error=abs(report.expected_return / truth - 1),
            half_width=(high - low) / 2 / abs(truth),
            missed=not low <= truth <= high,
            warned=bool(report.warnings),
        )
        cases.append(case)
        estimate = f"{report.expected_return:.1f} ({low:.1f} to {high:.1f}), {report.features}"
        print(f"{name} {noise}: true {truth:.1f}, {estimate}", *report.warnings, file=sys.stderr)
    return cases


def pairs_in_order(name: str, ranking: Ranking) -> list[bool]:
    """Return whether the ranking is right, for each pair whose true returns clearly differ."""
    truths = [control.true_return(name, noise) for noise in ranking.order]
    in_order = []
    for ranked_higher, ranked_lower in itertools.combinations(truths, 2):
        if abs(ranked_higher / ranked_lower - 1) > CLEAR_DIFFERENCE:
            in_order.append(ranked_higher > ranked_lower)
    return in_order


def describe_mean_errors(cases: list[Case]) -> str:
    """Return each problem's mean error, as text."""
    errors: dict[str, list[float]] = {}
    for case in cases:
        errors.setdefault(case.problem, []).append(case.error)
    return ", ".join(f"{name} {np.mean(values):.1%}" for name, values in errors.items())


def print_default_rows(
    title: str, cases: list[Case], in_order: list[bool], targets: dict[str, float]
) -> None:
    """Print the accuracy of the default estimate."""

    def print_share(measure: str, share: float, details: str = "") -> None:
        percent = round(100 * share, 6)  # so that rounding error cannot miss a target
        target = targets.get(measure)
        print_row(f"{title}: {measure}", percent, "%", at_most=target, details=details)

    errors = [case.error for case in cases]
    print_share("mean error", np.mean(errors), f"by problem: {describe_mean_errors(cases)}")
    print_share("largest error", np.max(errors), f"of {len(cases)} cases")
    n_missed = sum(case.missed for case in cases)
    print_share(
        "intervals that miss with no warning",
        np.mean([case.missed and not case.warned for case in cases]),
        f"with or without a warning, {n_missed} of {len(cases)} intervals miss the true return",
    )
    print_share(
        "median half-width of the intervals",
        np.median([case.half_width for case in cases]),
        "as a share of the true return",
    )
    print_share("cases with a warning", np.mean([case.warned for case in cases]))
    print_share(
        "pairs of policies in the wrong order",
        1 - np.mean(in_order),
        f"of {len(in_order)} pairs whose true returns differ by more than {CLEAR_DIFFERENCE:.0%}",
    )


def print_linear_row(title: str, cases: list[Case]) -> None:
    """Print the accuracy with random Fourier features."""
    errors = [case.error for case in cases]
    n_missed = sum(case.missed for case in cases)
    print_row(
        f'{title}: mean error with `features="linear"`',
        100 * np.mean(errors),
        "%",
        details=f"largest error {np.max(errors):.0%}; {n_missed} of {len(cases)} intervals miss",
    )


def measure_problems(
    title: str,
    problems: dict[str, control.Problem],
    seeds: Sequence[int],
    targets: dict[str, float],
) -> None:
    """Rank each problem's policies on a log for each seed, and print the accuracy."""
    default_cases = []
    linear_cases = []
    in_order = []
    for name, problem in problems.items():
        for seed in seeds:
            log = problem.log(seed)
            policies = {noise: problem.policy(noise) for noise in problem.noises}
            ranking = lk.compare(log, policies, control.GAMMA, progress=False)
            default_cases += cases_of(name, ranking)
            in_order += pairs_in_order(name, ranking)
            linear_ranking = lk.compare(log, policies, control.GAMMA, features="linear")
            linear_cases += cases_of(name, linear_ranking)
    print_default_rows(title, default_cases, in_order, targets)
    print_linear_row(title, linear_cases)


def main() -> None:
    measure_problems("tuned problems", control.TUNED, TUNED_SEEDS, TARGETS)
    measure_problems("unseen problems", control.UNSEEN, UNSEEN_SEEDS, targets={})
