"""The ways in which functions are given to numba."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import register_jitable

# For a small function that is called in the innermost loop, where a call would cost more than it.
inlined = register_jitable(forceinline=True)

CHECKSUM_SIZE = hashlib.sha256().digest_size


def _checksum(name: str, content: bytes) -> bytes:
    """The name counts too, so that one file cannot pass for another."""
    return hashlib.sha256(name.encode() + content).digest()


class _CheckedFiles(IndexDataCacheFile):
    """numba's index and its files of machine code. Each ends in a checksum, which numba ignores.

    numba itself would run damaged code, which can crash the process or give wrong numbers.
    """

    def _add_checksum(self, name: str) -> None:
        path = Path(self._data_path(name))
        content = path.read_bytes()
        with self._open_for_write(str(path)) as file:
            file.write(content + _checksum(name, content))

    def _is_intact(self, name: str) -> bool:
        try:
            stored = Path(self._data_path(name)).read_bytes()
        except OSError:
            return False
        return stored[-CHECKSUM_SIZE:] == _checksum(name, stored[:-CHECKSUM_SIZE])

    def _load_index(self) -> dict[Any, str]:
        return super()._load_index() if self._is_intact(self._index_name) else {}

    def _save_index(self, overloads: dict[Any, str]) -> None:
        super()._save_index(overloads)
        self._add_checksum(self._index_name)

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if self._is_intact(name) else None

    def _save_data(self, name: str, data: Any) -> None:
        super()._save_data(name, data)
        self._add_checksum(name)

    def save(self, key: Any, data: Any) -> None:
        # Files are numbered, and two processes can give one number to different code. So each file
        # also says what it holds.
        super().save(key, (key, self._source_stamp, data))

    def load(self, key: Any) -> Any:
        stored_key, source_stamp, data = super().load(key) or (None, None, None)
        return data if (stored_key, source_stamp) == (key, self._source_stamp) else None


class _FaultTolerantCache(FunctionCache):
    """numba's cache on disk, as a convenience that can never stop a run or change its result."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # an intact file can still name code that is no longer there
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # the disk may be full, or the folder read-only
            super().save_overload(sig, data)


def cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Act as `njit(cache=True)`, but compile again if the cache is damaged or read-only."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher: Any = njit(function, **options)
        with suppress(RuntimeError):  # no folder can be written to
            dispatcher._cache = _FaultTolerantCache(function)  # noqa: SLF001  (no public way)
        return dispatcher

    return decorate
