"""The `Frame` that a panel's function returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from labkit.plots.charts import Chart, Curve
from labkit.ui.show_code import Call


@dataclass(frozen=True)
class Frame:
    """What a panel shows at one moment: charts side by side, and text below them."""

    charts: Sequence[Chart]
    headline: str  # the main result, in one line. nbval compares it, so give it few digits
    notes: Sequence[str] = ()  # sentences that follow the headline
    code: Call | Sequence[Call] = ()  # for "Show code": the calls that give the charts' numbers
    # The share of the work that is done. It matters only in a frame that is yielded, and the last
    # of those is drawn again unless it says 1.
    progress: float = 0.5
    stopped: str = "Stopped before the end."  # the headline if the user stops the panel here
    # For the CSV: the settings of any series that did not use the controls' values, by its label.
    settings_by_series: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # They stand out, between the headline and the notes. By default, those that the lab gave.
    warnings: Sequence[str] | None = None
    pinned_charts: Sequence[int] = (0,)  # the indices of the charts in which pins are drawn
    # A user's own figure is shown in place of the charts, which then only hold its data. There are
    # none if that cannot be read from it.
    figure: Figure | None = None
    pinned_curves: Sequence[Sequence[Curve]] = ()  # to draw on each of that figure's axes
    uses_pyplot: bool = False  # which works only on the thread that runs the notebook's code

    @property
    def final_headline(self) -> str:
        """The headline to show if no other frame follows."""
        return self.stopped if self.progress < 1 else self.headline


class ComputedFrame(NamedTuple):
    """A frame, and the values of the panel's arguments that gave it."""

    values: Mapping[str, Any]
    frame: Frame
