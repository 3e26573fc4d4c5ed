"""A pytest plugin that lets plain `pytest --nbval` check notebooks that use labkit.

Installing the lab turns it on, and it leaves all other notebooks and tests alone. A notebook that
a person ran and saved has other outputs than a new run has, even if every result is the same. So
before nbval compares the two, `comparable` reduces each to its settings and results.

This module is outside `labkit` so that pytest does not have to import NumPy and numba.
"""

import importlib.util
import re
from collections.abc import Generator
from typing import Any

import pytest

from labkit_saving import PANEL_KEY, PLACEHOLDER, SAVED_NOTICE, is_progress_bar, with_snapshots

Output = dict[str, Any]

NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e[-+]\d+)?")

# Each pattern is replaced, in this order, in the stored output and in the new one.
MASKS = {
    # A picture inside a report. Its bytes depend on the version of matplotlib.
    r'src="data:image/png;base64,[^"]*"': "PICTURE",
    # Its style depends on the release.
    r' style="min-width:\w+"': "",
    # Networks round differently on each processor, so the figures that depend on them are masked.
    # This is the ratio error of notebook 07's own training loop.
    r"\d[\d.]*(?=, by autograd)": "N",
    # Warnings that come from the networks' estimates, as a line of text or as an HTML paragraph.
    (
        r"(?:Warning: |<p[^>]*><b>Warning.</b> )(?:\[[^\n<]*\] )?"
        r"(?:The (?:families of )?estimators disagree|The policy leaves the logged states)"
        r"[^\n<]*(?:\n|</p>)"
    ): "",
    # The other masks are for reports and rankings that use the Q networks. Only those say "learned
    # features", after their figures. In plain text a column's width depends on its figures, so
    # every gap between columns first becomes "|". In HTML it does too, so one mask serves both.
    r"(?:  +|</td><td[^>]*>)(?=[\s\S]*learned features)": "|",
    # Intervals.
    r"-?\d[\d,.]* to -?\d[\d,.]*(?=[\s\S]*learned features)": "N to N",
    # A ranking's returns and leads, each of which comes just before its interval.
    r"-?\d[\d,.]*(?=\|N to N| \(N to N\))": "N",
    # The names of two such policies that cannot be told apart, since either may come first.
    (
        r"[^|\n>]+(\|N\|N to N\|\d+\|N \(N to N\): cannot be told apart"
        r"(?:\n|</td></tr><tr><td[^>]*>))[^|\n]+"
    ): r"TIED\1TIED",
    # A report's figures. No network computes the naive return, but it is rounded to suit the
    # width of the interval.
    (
        r"(expected return|naive[^|\n]*|effective sample size)\|-?\d[\d,.]*"
        r"(?=[\s\S]*\d learned features)"
    ): r"\1|N",
    # Each family's figure and weight.
    r"-?\d[\d,.]* \(weight \d+%\)(?=[\s\S]*\d learned features)": "N",
    r"\d+ learned features": "N learned features",
}


def _text(output: Output) -> str:
    return output.get("data", {}).get("text/plain", "")


def _panel_record(output: Output) -> dict[str, Any]:
    """Return the settings of the panel that this output shows, and whether it had finished."""
    return output.get("metadata", {}).get(PANEL_KEY, {})


def _is_only_for_a_person(output: Output) -> bool:
    """Return whether the output is a progress bar, the text below a saved panel, or empty."""
    is_empty = output.get("data") == PLACEHOLDER  # a snapshot that has lost its metadata
    return is_progress_bar(output) or is_empty or f"\n{SAVED_NOTICE}" in _text(output)


def _results(outputs: list[Output]) -> list[Output]:
    return [output for output in with_snapshots(outputs) if not _is_only_for_a_person(output)]


def _as_text(panel: Output, with_headline: bool) -> Output:
    from nbformat.v4 import new_output  # slow to import, and most test runs do not need it

    # Some releases wrote three digits of each setting, and some write more.
    settings = _panel_record(panel).get("settings", "")
    lines = [NUMBER.sub(lambda number: f"{float(number[0]):.3g}", settings)]
    if with_headline:
        lines.append(_text(panel))
    return new_output("display_data", {"text/plain": "\n".join(lines)})


def comparable(new: list[Output], stored: list[Output]) -> tuple[list[Output], list[Output]]:
    """Return a cell's new and stored outputs, with each panel as its settings and its headline."""
    new = _results(new)
    stored = _results(stored)
    for index, stored_output in enumerate(stored[: len(new)]):
        record = _panel_record(stored_output)
        if record:
            # A panel that was saved in the middle of its training has no result to compare.
            stored[index] = _as_text(stored_output, with_headline=record["finished"])
            new[index] = _as_text(new[index], with_headline=record["finished"])
    return new, stored


def _is_a_labkit_cell(item: pytest.Item) -> bool:
    """Return whether the item is one of nbval's, in a notebook that mentions labkit."""
    return type(item).__module__ == "nbval.plugin" and "labkit" in str(_notebook(item))


def _notebook(item: Any) -> Any:
    return item.parent.nb


def _compare_only_results(item: Any) -> None:
    compare = item.compare_outputs
    item.compare_outputs = lambda new, stored: compare(*comparable(new, stored))
    item.parent.sanitize_patterns.update(MASKS)


def pytest_itemcollected(item: pytest.Item) -> None:
    if not _is_a_labkit_cell(item):
        return
    _compare_only_results(item)
    for module in _notebook(item).metadata.get("labkit", {}).get("requires", ()):
        if importlib.util.find_spec(module) is None:
            item.add_marker(pytest.mark.skip(f"this notebook needs `pip install {module}`"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    """Start the kernel unattended: no progress bars, and a panel finishes before it is shown."""
    with pytest.MonkeyPatch.context() as patch:
        if _is_a_labkit_cell(item):
            patch.setenv("LABKIT_UNATTENDED", "1")
        return (yield)
