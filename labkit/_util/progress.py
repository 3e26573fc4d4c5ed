"""Progress bars, which appear only for slow work that a person is watching."""

from typing import Any

from tqdm.auto import tqdm

from labkit._util.display import unattended
from labkit._util.saved_panels import PROGRESS_BAR_MARK
from labkit._util.threads import current_stop

DELAY = 0.5  # seconds before a bar appears, so that quick work shows none


def progress_bar(is_wanted: bool, delay: float = DELAY, **options: Any) -> Any:
    """Return a tqdm bar with these options. It disappears when its work is done."""
    follows_a_control = current_stop.get() is not None  # and so can print nothing
    hidden = not is_wanted or unattended() or follows_a_control
    return tqdm(delay=delay, leave=False, disable=hidden, postfix=PROGRESS_BAR_MARK, **options)
