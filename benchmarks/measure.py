"""Measuring time and memory, and printing the results as a Markdown table."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from labkit._util.display import format_value

MEGABYTE = 1e6


def median_seconds(work: Callable[[], Any], repeats: int = 5) -> float:
    """Return the median time of `work()`, after one call that compiles and warms up."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def medians_in_turn(*works: Callable[[], Any], rounds: int = 15) -> list[float]:
    """Return each work's median time. They take turns, because a machine's speed drifts."""
    times = []
    for _ in range(1 + rounds):
        for work in works:
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
    after_warm_up = times[len(works) :]
    return [statistics.median(after_warm_up[i :: len(works)]) for i in range(len(works))]


def peak_megabytes(process: int | str = "self") -> float:
    """Return the most memory that a process has held, as Linux counts it."""
    # `getrusage` would report the parent's peak, if that was higher.
    status = Path(f"/proc/{process}/status").read_text()
    _, _, after_label = status.partition("VmHWM:")
    kibibytes = int(after_label.split()[0])
    return kibibytes * 1024 / MEGABYTE


def in_a_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """Return `work(*arguments)` from a new process, which has its own imports and peak memory."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(max_workers=1, mp_context=context) as pool:
        return pool.submit(work, *arguments).result()


def print_cells(measure: str, result: str, target: str, details: str) -> None:
    """Print one line of the table."""
    print(f"| {measure} | {result} | {target} | {details} |", flush=True)


def print_header(part: str) -> None:
    """Print a part's heading, and the first two lines of its table."""
    print(f"\n### {part}\n")
    print_cells("measure", "result", "target", "details")
    print_cells("---", "---", "---", "---")


def _format_figure(value: float, unit: str) -> str:
    rounded = float(format_value(float(value)))
    return f"{rounded:,g}{unit}"


def print_row(
    measure: str,
    value: float,
    unit: str = "×",
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    details: str = "",
) -> None:
    """Print one result beside its target. A result outside the target says so, as does NaN."""
    bounds = []
    meets_target = True
    if at_least is not None:
        bounds.append(f"≥ {_format_figure(at_least, unit)}")
        meets_target = value >= at_least
    if at_most is not None:
        bounds.append(f"≤ {_format_figure(at_most, unit)}")
        meets_target = meets_target and value <= at_most
    result = _format_figure(value, unit)
    if not meets_target:
        result += " (misses the target)"
    print_cells(measure, result, ", ".join(bounds), details)
