"""Running a notebook's cells in a fresh kernel, so that one bad cell does not lose the others.

A cell that passes its time limit is interrupted. If a cell kills the kernel, or ignores the
interrupt, the notebook starts again in a new kernel, without that cell.
"""

import asyncio
import logging
import os
import re
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from labkit._util.display import UNATTENDED_VARIABLE
from labkit.teaching.exercises import record
from labkit.teaching.grading.notebooks import Cell
from labkit.teaching.grading.submissions import DISK_IS_FULL

INTERRUPT_SECONDS = 10  # for an interrupted cell to stop
MAX_KERNELS = 4  # for one notebook, so that marking always ends

# What nbclient would log, such as a cell's timeout, is in the marks.
_silent_log = logging.getLogger(__name__)
_silent_log.disabled = True


class StartError(RuntimeError):
    """A kernel that did not start."""


class Outcome(NamedTuple):
    """What happened when one cell ran."""

    cell: Cell
    checks: list[record.Entry]
    failure: str  # such as "raised NameError: …". It is empty if the cell ran to its end

    @property
    def was_cut_short(self) -> bool:
        """Whether the cell lacked time or memory, which it may have had for the student."""
        return bool(self.failure) and not re.match("raised (?!MemoryError)", self.failure)


class _KernelLost(Exception):
    """The kernel cannot run any more cells. The message says what the last cell did."""


class _Client(NotebookClient):
    def process_message(self, msg: dict[str, Any], cell: Any, cell_index: int) -> Any:
        """Drop the cell's outputs, which would fill the memory if it printed in an endless loop."""
        if msg["msg_type"] == "status":
            super().process_message(msg, cell, cell_index)

    async def _reply_to(self, code: str, timeout: int) -> dict[str, Any]:
        replies = []
        self.on_cell_executed = lambda execute_reply, **_: replies.append(execute_reply)
        self.timeout = timeout
        self.nb.cells = [nbformat.v4.new_code_cell(code)]
        try:
            await self.async_execute_cell(self.nb.cells[0], 0)
        except DeadKernelError:
            task = asyncio.current_task()
            if task is not None and task.cancelling():  # nbclient reports Ctrl+C in this way too
                raise asyncio.CancelledError from None
            raise _KernelLost("ended the kernel") from None
        return replies[0]["content"]

    async def _interrupt(self, failure: str) -> None:
        assert isinstance(self.km, AsyncKernelManager)
        await self.km.interrupt_kernel()
        try:
            await self._reply_to("pass", INTERRUPT_SECONDS)
        except (CellTimeoutError, _KernelLost):
            raise _KernelLost(failure) from None

    async def run(self, cell: Cell, timeout: int) -> str:
        """Run the cell, and return how it failed, or "" if it did not."""
        try:
            reply = await self._reply_to(cell.code, timeout)
        except CellTimeoutError:
            failure = f"did not finish within the time limit of {timeout} s"
            await self._interrupt(failure)
            return failure
        if any(payload["source"] == "ask_exit" for payload in reply.get("payload", ())):
            raise _KernelLost("ended the kernel")
        if reply["status"] != "error":
            return ""
        for number in DISK_IS_FULL:
            if reply["ename"] == "OSError" and f"[Errno {number}]" in reply["evalue"]:
                raise OSError(number, os.strerror(number))
        return "" if cell.may_raise else f"raised {reply['ename']}: {reply['evalue']}"


@asynccontextmanager
async def _fresh_kernel(folder: Path, record_path: Path) -> AsyncIterator[_Client]:
    # With no folders of kernels to search, this is the Python that runs `labkit grade`.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = _Client(nbformat.v4.new_notebook(), manager, allow_errors=True, log=_silent_log)
    environment = os.environ | {UNATTENDED_VARIABLE: "1", record.PATH_VARIABLE: str(record_path)}
    try:
        try:
            await client.async_start_new_kernel(
                cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            await client.async_start_new_kernel_client()
        except RuntimeError as error:
            raise StartError(f"The notebook's kernel did not start: {error}") from error
        yield client
    finally:
        if client.kc is not None:
            client.kc.stop_channels()
        if manager.has_kernel:
            await manager.shutdown_kernel(now=True)


async def run_cells(
    cells: Sequence[Cell], folder: Path, record_path: Path, timeout: int
) -> list[Outcome]:
    """Run the cells in order, with `folder` as the working folder. Return each one's outcome."""
    record_path.touch()
    not_run = "was not run, after too many lost kernels"
    outcomes = {cell.number: Outcome(cell, [], not_run) for cell in cells}

    remaining = list(cells)
    for _ in range(MAX_KERNELS):
        async with _fresh_kernel(folder, record_path) as client:
            try:
                for cell in remaining:
                    failure = await client.run(cell, timeout)
                    outcomes[cell.number] = Outcome(cell, record.take(record_path), failure)
                break
            except _KernelLost as lost:
                outcomes[cell.number] = Outcome(cell, record.take(record_path), str(lost))
                remaining.remove(cell)
    return list(outcomes.values())
