"""Loading torch on demand, checking a device, and holding torch to one thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

MAX_REASON_LENGTH = 120  # characters of torch's own message, which can run to pages

_lock = threading.Lock()
_holders = 0  # threads that are inside `serial_torch`
_users_thread_count = 1


def load_torch() -> ModuleType:
    """Import torch, or say how to install it."""
    try:
        import torch
    except ImportError as error:
        raise ImportError(
            'features="neural" needs PyTorch, which is not installed: pip install torch'
        ) from error
    return torch


def check_device(device: Any) -> str:
    """Return the device's name, if a tensor can be made on it and read back."""
    torch = load_torch()
    if not isinstance(device, str | torch.device):
        raise TypeError(f'device must be a name such as "cpu" or "cuda", not {device!r}')
    try:
        torch.zeros(1, device=device).cpu()
    except Exception as error:  # each backend fails with a type of its own
        reason = str(error).partition("\n")[0][:MAX_REASON_LENGTH]
        raise ValueError(
            f'device {str(device)!r} is not available ({reason}): use "cpu", or a GPU that this '
            "build of PyTorch can see"
        ) from None
    return str(device)


@contextmanager
def serial_torch() -> Iterator[None]:
    """Run torch on one core and without autograd, on this thread.

    Its own threads would compete with ours, and its rounding would depend on their number.
    """
    global _holders, _users_thread_count
    torch = load_torch()
    with _lock:
        # A thread inherits the latest count on first use, so only the first holder sees the user's.
        inherited = torch.get_num_threads()
        if _holders == 0:
            _users_thread_count = inherited
        _holders += 1
        torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            yield
    finally:
        with _lock:
            _holders -= 1
            torch.set_num_threads(_users_thread_count)
