"""Panels in real Jupyter kernels: the time to start, the memory, and a class of twenty at once."""

import ast
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from subprocess import DEVNULL
from typing import Any

import numpy as np
import psutil
from jupyter_client.manager import start_new_kernel

from benchmarks.measure import MEGABYTE, median_seconds, peak_megabytes, print_row

STUDENTS = 20
MOVES_PER_STUDENT = 15
WARM_UP_MOVES = 100  # these fill the caches, so that later growth in memory is a leak
TIMEOUT_SECONDS = 1800
PAUSES = {3: "each moving a slider about every 3 s", 0: "each moving a slider with no pause"}

# Each kernel runs this before it shows its panel.
KERNEL_FUNCTIONS = """
import io, random, time, zlib
from PIL import Image

def move_slider(gamma):
    start = time.perf_counter()
    panel.controls["gamma"].value = gamma
    panel.wait()
    return time.perf_counter() - start

def random_moves(seed, pause, moves):
    rng = random.Random(seed)
    waits = []
    for _ in range(moves):
        time.sleep(pause * rng.uniform(0, 2))
        gamma = rng.randrange(1, 100) / 100
        waits.append(move_slider(gamma))
    return waits

def checksum(panel):
    return zlib.crc32(Image.open(io.BytesIO(panel.picture.value)).tobytes())

def drag_slider():
    for percent in range(40, 71):
        panel.controls["gamma"].value = percent / 100
        time.sleep(0.02)
    return checksum(panel.wait())
"""


class Kernel:
    """A running Jupyter kernel."""

    def __init__(self, client: Any, pid: int) -> None:
        self.client = client
        self.process = psutil.Process(pid)

    def _execute(self, code: str, expressions: dict[str, str]) -> dict[str, Any]:
        reply = self.client.execute_interactive(
            code, user_expressions=expressions, output_hook=lambda _: None, timeout=TIMEOUT_SECONDS
        )
        content = reply["content"]
        assert content["status"] == "ok", content
        return content["user_expressions"]

    def run(self, code: str) -> None:
        """Run the code as a cell."""
        self._execute(code, {})

    def evaluate(self, expression: str) -> Any:
        """Return the value of an expression, which must be made of Python literals."""
        # The kernel would shorten a long list for display, but it does not shorten a string.
        result = self._execute("", {"value": f"repr({expression})"})["value"]
        assert result["status"] == "ok", result
        value_repr = ast.literal_eval(result["data"]["text/plain"])
        return ast.literal_eval(value_repr)


@contextmanager
def kernel_showing(panel: str) -> Iterator[Kernel]:
    """Start a kernel that shows this panel of `lk.ui`, and stop it afterwards."""
    manager, client = start_new_kernel(stderr=DEVNULL)
    try:
        kernel = Kernel(client, manager.provisioner.pid)  # type: ignore[union-attr]
        kernel.run(f"{KERNEL_FUNCTIONS}\nimport labkit as lk\npanel = lk.ui.{panel}()\npanel")
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def measure_one_kernel(
    name: str, panel: str, *, moves: int, max_seconds: int, max_megabytes: int
) -> None:
    """Print a panel's time to start, and its memory over many moves of the slider."""

    def start_and_stop() -> None:
        with kernel_showing(panel):
            pass

    seconds = median_seconds(start_and_stop, repeats=3)
    measure = f"{name}: time from a new kernel to the first picture"
    print_row(measure, seconds, " s", at_most=max_seconds)

    with kernel_showing(panel) as kernel:
        kernel.run(f"random_moves(seed=0, pause=0, moves={WARM_UP_MOVES})")
        early_memory = kernel.process.memory_info().rss
        kernel.run(f"random_moves(seed=1, pause=0, moves={moves - WARM_UP_MOVES})")
        late_memory = kernel.process.memory_info().rss
        peak = peak_megabytes(kernel.process.pid)
    measure = f"{name}: peak memory over {moves:,} slider moves"
    print_row(measure, peak, " MB", at_most=max_megabytes)
    measure = f"{name}: memory after {moves:,} slider moves ÷ memory after {WARM_UP_MOVES}"
    print_row(measure, late_memory / early_memory, at_most=1.1)


def evaluate_together(kernels: list[Kernel], expressions: list[str]) -> list[Any]:
    """Return the value of one expression in each kernel. All the kernels work at once."""
    with ThreadPoolExecutor(len(kernels)) as pool:
        return list(pool.map(Kernel.evaluate, kernels, expressions))


def measure_waits(kernels: list[Kernel]) -> None:
    """Print how long a student waits for a picture, while the whole class moves sliders."""
    waits_alone = kernels[0].evaluate(f"random_moves(seed=0, pause=0, moves={MOVES_PER_STUDENT})")
    for pause, description in PAUSES.items():
        calls = [
            f"random_moves(seed={seed}, pause={pause}, moves={MOVES_PER_STUDENT})"
            for seed in range(1, STUDENTS + 1)
        ]
        start = time.perf_counter()
        waits = np.ravel(evaluate_together(kernels, calls))
        pictures_per_second = len(waits) / (time.perf_counter() - start)
        print_row(
            f"{STUDENTS} kernels, {description}: wait for a picture ÷ wait with one kernel",
            np.median(waits) / np.median(waits_alone),
            details=(
                f"median wait {np.median(waits):.2f} s; "
                f"95% of waits are under {np.quantile(waits, 0.95):.2f} s; "
                f"{pictures_per_second:.1f} pictures per second in total"
            ),
        )


def measure_classroom() -> None:
    """Print the waits, wrong pictures and memory of a class whose kernels share one machine."""
    with ExitStack() as stack:
        kernels = [stack.enter_context(kernel_showing("boyan_panel")) for _ in range(STUDENTS)]
        expected = kernels[0].evaluate("checksum(lk.ui.boyan_panel(gamma=0.7))")
        measure_waits(kernels)
        checksums = evaluate_together(kernels, ["drag_slider()" for _ in kernels])
        memory = [kernel.process.memory_full_info() for kernel in kernels]

    n_wrong = sum(checksum != expected for checksum in checksums)
    measure = f"{STUDENTS} kernels: number that show a wrong picture after a fast drag of a slider"
    print_row(measure, n_wrong, "", at_most=0)
    private_megabytes = np.mean([usage.uss for usage in memory]) / MEGABYTE
    resident_megabytes = np.mean([usage.rss for usage in memory]) / MEGABYTE
    print_row(
        f"{STUDENTS} kernels: private memory of each kernel",
        private_megabytes,
        " MB",
        details=f"{resident_megabytes:.0f} MB if shared libraries are counted",
    )


def main() -> None:
    measure_one_kernel("chain panel", "boyan_panel", moves=1000, max_seconds=5, max_megabytes=400)
    measure_one_kernel(
        "Reacher panel", "reacher_panel", moves=300, max_seconds=10, max_megabytes=1000
    )
    measure_classroom()
