"""Progress bars, which appear only for slow work that a person is watching."""

from typing import Any

from tqdm.auto import tqdm

from labkit._util.display import unattended
from labkit._util.threads import current_stop

DELAY = 0.5  # seconds before a bar appears, so that quick work shows none


def progress_bar(is_wanted: bool, delay: float = DELAY, **options: Any) -> Any:
    """Return a tqdm bar with these options. It disappears when its work is done."""
    in_a_panel = current_stop.get() is not None  # where nothing can be printed
    hidden = not is_wanted or unattended() or in_a_panel
    return tqdm(delay=delay, leave=False, disable=hidden, **options)
