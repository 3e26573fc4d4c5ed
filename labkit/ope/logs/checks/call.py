"""What a check knows of the user's call."""

from typing import NamedTuple


class Call(NamedTuple):
    """The arguments of `logged_task` that bear on the checks."""

    horizon: int | None
    time_limit: int | None
    has_starts: bool
    skip_checks: tuple[str, ...]
