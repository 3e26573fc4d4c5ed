"""The accuracy of `evaluate` on control problems, against rollouts. Each case goes to stderr.

Set PROBLEMS to some of the titles below, with commas between them, to measure only those.
"""

import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import labkit as lk
from benchmarks import control, locomotion
from benchmarks.measure import print_row
from labkit.ope.report.results import Ranking

CLEAR_DIFFERENCE = 0.05  # true returns that are closer may be in the wrong order by sampling error
ACCURATE_ERROR = 0.05  # a warning on an estimate as good as this is a false alarm

MEAN_ERROR = "mean error"
LARGEST_ERROR = "largest error"
SILENT_MISSES = "intervals that miss with no warning"
HALF_WIDTH = "median half-width of the intervals"
WRONG_ORDER = "pairs of policies in the wrong order"


class Group(NamedTuple):
    """Problems that are reported together."""

    problems: Mapping[str, Any]
    seeds: Sequence[int]  # of the logs
    targets: Mapping[str, float]  # in per cent


GROUPS = {
    "tuned": Group(
        control.TUNED,
        seeds=(21, 22, 23),
        targets={
            MEAN_ERROR: 2.5,
            LARGEST_ERROR: 9.55,
            SILENT_MISSES: 0,
            HALF_WIDTH: 6.74,
            WRONG_ORDER: 0,
        },
    ),
    "random": Group(control.RANDOM, seeds=(21,), targets={}),
    "locomotion": Group(
        locomotion.PROBLEMS,
        seeds=(21,),
        targets={MEAN_ERROR: 6, LARGEST_ERROR: 15, SILENT_MISSES: 16.7, HALF_WIDTH: 20},
    ),
    "unseen": Group(
        control.UNSEEN, seeds=(21, 22), targets={MEAN_ERROR: 6, SILENT_MISSES: 3, HALF_WIDTH: 20}
    ),
    "held-back": Group(control.HELD_BACK, seeds=(21, 22), targets={}),
}


class Case(NamedTuple):
    """One policy, evaluated on one log. The error and half-width are shares of the true return."""

    problem: str
    error: float
    half_width: float
    missed: bool  # the interval does not contain the true return
    warned: bool
    family_errors: dict[str, float]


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
            family_errors={
                family: abs(figure.expected_return / truth - 1)
                for family, figure in report.families.items()
            },
        )
        cases.append(case)
        estimate = f"{report.expected_return:.1f} ({low:.1f} to {high:.1f})"
        for family, figure in report.families.items():
            estimate += f", {family} {figure.expected_return:.1f}"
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
    """Return each problem's mean error, and that of each family alone, as text."""
    by_problem: dict[str, list[float]] = {}
    by_family: dict[str, list[float]] = {}
    for case in cases:
        by_problem.setdefault(case.problem, []).append(case.error)
        for family, error in case.family_errors.items():
            by_family.setdefault(family, []).append(error)

    def means(errors: dict[str, list[float]]) -> str:
        return ", ".join(f"{name} {np.mean(values):.1%}" for name, values in errors.items())

    return f"{means(by_problem)}. Alone: {means(by_family)}"


def print_default_rows(
    title: str, cases: list[Case], in_order: list[bool], targets: Mapping[str, float]
) -> None:
    """Print the accuracy of the default estimate."""

    def print_share(measure: str, share: float, details: str = "") -> None:
        percent = round(100 * share, 6)  # so that rounding error cannot miss a target
        target = targets.get(measure)
        print_row(f"{title}: {measure}", percent, "%", at_most=target, details=details)

    errors = [case.error for case in cases]
    print_share(MEAN_ERROR, np.mean(errors), describe_mean_errors(cases))
    worst = max(cases, key=lambda case: case.error)
    article = "a" if worst.warned else "no"
    print_share(LARGEST_ERROR, worst.error, f"of {len(cases)} cases; it had {article} warning")
    n_missed = sum(case.missed for case in cases)
    print_share(
        SILENT_MISSES,
        np.mean([case.missed and not case.warned for case in cases]),
        f"with or without a warning, {n_missed} of {len(cases)} intervals miss the true return",
    )
    print_share(
        HALF_WIDTH,
        np.median([case.half_width for case in cases]),
        "as a share of the true return",
    )
    accurate = [case.warned for case in cases if case.error < ACCURATE_ERROR]
    print_share(
        "accurate estimates with a warning",
        np.mean(accurate),
        f"of {len(accurate)} within {ACCURATE_ERROR:.0%} of the true return",
    )
    print_share(
        WRONG_ORDER,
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


def measure_group(title: str, group: Group) -> None:
    """Rank each problem's policies on a log for each seed, and print the accuracy."""
    default_cases = []
    linear_cases = []
    in_order = []
    for name, problem in group.problems.items():
        for seed in group.seeds:
            log = problem.log(seed)
            policies = {noise: problem.policy(noise) for noise in problem.noises}
            ranking = lk.compare(log, policies, control.GAMMA, progress=False)
            default_cases += cases_of(name, ranking)
            in_order += pairs_in_order(name, ranking)
            linear_ranking = lk.compare(log, policies, control.GAMMA, features="linear")
            linear_cases += cases_of(name, linear_ranking)
    print_default_rows(title, default_cases, in_order, group.targets)
    print_linear_row(title, linear_cases)


def main() -> None:
    for title in os.environ.get("PROBLEMS", ",".join(GROUPS)).split(","):
        if title == "locomotion" and "EXPERTS" not in os.environ:
            print("Skipped locomotion: see benchmarks/locomotion.py.", file=sys.stderr)
            continue
        measure_group(title, GROUPS[title])
