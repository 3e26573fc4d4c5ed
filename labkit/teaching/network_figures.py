"""Comparing outputs whose figures come from networks, which round differently on each processor.

docs/teaching.md states these tolerances. All the other text must be equal.
"""

import re

NUMBER = r"-?\d(?:[\d,.]*\d)?"
# Only outputs that depend on networks say one of these: reports, rankings and notebook 07's loop.
USES_NETWORKS = re.compile("learned features|, by autograd")
INTERVAL = re.compile(f"({NUMBER}) to ({NUMBER})")

# A figure may move by this share of its size, and by half the width of the widest interval.
TOLERANCE = 0.1  # for a combined estimate
WIDE_TOLERANCE = 0.5  # for an interval's ends, and for what one kind of network gives alone
FIGURES = {
    rf"{NUMBER}(?= \(weight|, by autograd)": WIDE_TOLERANCE,
    # A report's return and its behaviour return, which is rounded to suit the interval.
    rf"(?:(?<=return\|)|(?<=per step\|)|(?<=reweighting\|)){NUMBER}(?=\n)": TOLERANCE,
    # A ranking's returns and leads, and then the two ends of every interval.
    rf"{NUMBER}(?=(?:\|| \(){NUMBER} to )": TOLERANCE,
    rf"{NUMBER}(?= to {NUMBER})": WIDE_TOLERANCE,
    rf"(?<=N to ){NUMBER}": WIDE_TOLERANCE,
}

# Each of these is replaced first, in this order. They vary too much to be compared.
MASKS = {
    "  +": "|",  # a column's width depends on its figures
    r"\(weight \d+%\)": "(weight)",
    rf"(?<=effective sample size\|){NUMBER}|\d+(?= learned features)": "some",
    (
        r"Warning: (?:\[.*\] )?"
        r"(?:The (?:families of )?estimators disagree|The policy leaves the logged states).*\n"
    ): "",
    # The names of two policies that cannot be told apart, since either may come first.
    r"[^|\n]+(\|.*: cannot be told apart\n)[^|\n]+": r"tied\1tied",
}


def _number(text: str) -> float:
    return float(text.replace(",", ""))


def _split(text: str) -> tuple[str, list[tuple[float, float]]]:
    """Return the text without its networks' figures, and each of those with its tolerance."""
    for pattern, replacement in MASKS.items():
        text = re.sub(pattern, replacement, text)
    figures = []
    for pattern, tolerance in FIGURES.items():
        figures += [(_number(figure), tolerance) for figure in re.findall(pattern, text)]
        text = re.sub(pattern, "N", text)
    return text, figures


def agree(new: str, stored: str) -> bool:
    """Return whether two plain texts differ only as far as networks do."""
    new_words, new_figures = _split(new)
    stored_words, stored_figures = _split(stored)
    if new_words != stored_words:
        return False
    widths = [_number(high) - _number(low) for low, high in INTERVAL.findall(stored)]
    margin = max(widths, default=0) / 2
    return all(
        abs(figure - expected) <= tolerance * abs(expected) + margin
        for (figure, _), (expected, tolerance) in zip(new_figures, stored_figures, strict=True)
    )
