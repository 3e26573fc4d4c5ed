"""Timing, memory, and the rows that the benchmarks print."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from labkit._util.display import format_value


def seconds(work: Callable[[], Any], repeats: int = 5) -> float:
    """The median time, after one call that compiles and warms up."""
    work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def peak_megabytes(process: int | str = "self") -> float:
    """Linux's own count. `getrusage` would report the parent's peak, if that was higher."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def in_a_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def row(
    what: str,
    value: float,
    unit: str = "×",
    *,
    least: float | None = None,
    most: float | None = None,
    behind: str = "",
) -> None:
    bounds = [
        f"{s} {float(format_value(float(b))):,g}{unit}"
        for s, b in (("≥", least), ("≤", most))
        if b is not None
    ]
    met = (least is None or value >= least) and (most is None or value <= most)
    verdict = "" if not bounds else "met" if met else "**missed**"
    measured = f"{float(format_value(float(value))):,g}{unit}"
    print(f"| {what} | {measured} | {', '.join(bounds)} | {verdict} | {behind} |", flush=True)
