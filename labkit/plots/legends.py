"""The label and the style of each run. A method has one colour and one line style everywhere."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import to_hex, to_rgb

from labkit._util.display import format_settings
from labkit.method_registry import Method, find
from labkit.plots.charts import LegendEntry, Style
from labkit.results import Run, Sweep

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
STYLES = {
    "gradientdice": Style("#0072B2", "-", "o"),
    "gendice": Style("#D55E00", "--", "s"),
    "dualdice": Style("#009E73", "-.", "^"),
    "projected": Style("#56B4E9", (0, (5, 1)), "D"),
    "bestdice": Style("#E69F00", (0, (3, 1, 1, 1, 1, 1)), "v"),
}
# Users' methods take these in turn. The three lengths share no factor, so there are 60 styles.
USER_COLOURS = ("#CC79A7", "#882255", "#999933", "#332288", "#8B4513")
USER_LINESTYLES = ((0, (1.5, 1)), (0, (4, 1, 1, 1)), (0, (2.5, 2.5)))
USER_MARKERS = ("P", "*", "<", ">")

# Where one method has several curves, the later ones are mixed with this much white, or with black
# if it is negative. They take other line styles and markers too.
VARIANT_TINTS = (-0.55, 0.4, -0.3, 0.2, -0.8)
VARIANT_LINESTYLES = ((0, (6, 2)), (0, (1, 1.5)), (0, (6, 1.5, 1, 1.5, 1, 1.5)), "-")
VARIANT_MARKERS = ("d", "p", "h")

_user_styles: dict[str, Style] = {}


def label_of(method: str | Method) -> str:
    """Return what a method is called in a legend, such as "GenDICE"."""
    return find(method).label


def style_of(method: str | Method) -> Style:
    """Return the style of a method, or of its name. A user's method gets one on first use."""
    if isinstance(method, Method):
        method = method.name
    if method in STYLES:
        return STYLES[method]
    if method not in _user_styles:
        number = len(_user_styles)
        _user_styles[method] = Style(
            color=USER_COLOURS[number % len(USER_COLOURS)],
            linestyle=USER_LINESTYLES[number % len(USER_LINESTYLES)],
            marker=USER_MARKERS[number % len(USER_MARKERS)],
        )
    return _user_styles[method]


def variant_style(method: str, number: int) -> Style:
    """Return the style of one of a method's curves. They are numbered from 0."""
    style = style_of(method)
    if number == 0:
        return style
    tint = VARIANT_TINTS[(number - 1) % len(VARIANT_TINTS)]
    colour = (1 - abs(tint)) * np.array(to_rgb(style.color)) + max(tint, 0)
    return style._replace(
        color=to_hex(tuple(colour)),
        linestyle=VARIANT_LINESTYLES[(number - 1) % len(VARIANT_LINESTYLES)],
        marker=VARIANT_MARKERS[(number - 1) % len(VARIANT_MARKERS)],
    )


def distinct_part(name: str, all_names: Sequence[str]) -> str:
    """Return a task's name without the parts, between commas or brackets, that all names share."""

    def parts_of(text: str) -> list[str]:
        return re.split(r", | \(|\),? ?", text)

    shared = set.intersection(*(set(parts_of(each)) for each in all_names))
    parts = [part.strip() for part in parts_of(name) if part and part not in shared]
    return ", ".join(parts) or parts_of(name)[0]


def label_with(run: Run, settings: Mapping[str, Any], tasks: Sequence[str]) -> str:
    """Return the run's method and these settings. `tasks` names all that are in the picture."""
    parts = [run.label]
    if "task" in settings:
        parts.append(distinct_part(settings["task"], tasks))
    others = {name: value for name, value in settings.items() if name != "task"}
    if others:
        parts.append(format_settings(others))
    return ", ".join(parts)


def labels(runs: Sequence[Run]) -> list[str]:
    """Return each run's method, with the settings that tell it from that method's other runs."""
    result = [run.label for run in runs]
    for method in {run.method for run in runs}:
        positions = [index for index, run in enumerate(runs) if run.method == method]
        if len(positions) == 1:
            continue
        same_method = Sweep(tuple(runs[index] for index in positions))
        names = same_method.varied()
        described = same_method.described()
        tasks = list({settings["task"] for settings in described})
        for index, settings in zip(positions, described, strict=True):
            shown = {name: settings[name] for name in names if settings[name] is not None}
            result[index] = label_with(runs[index], shown, tasks)
    return result


def legend_entries(runs: Sequence[Run]) -> list[LegendEntry]:
    """Return a label and a style for each run, which no other of these runs has."""
    label_counts: Counter[str] = Counter()
    method_counts: Counter[str] = Counter()
    result = []
    for run, label in zip(runs, labels(runs), strict=True):
        label_counts[label] += 1
        if label_counts[label] > 1:
            label += f" #{label_counts[label]}"
        result.append((label, variant_style(run.method, method_counts[run.method])))
        method_counts[run.method] += 1
    return result
