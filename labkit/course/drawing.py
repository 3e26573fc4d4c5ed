"""Drawing a small finite task: as a row of states with arrows, or as its grid.

Both layouts give every state-action pair a place, so that a number can be drawn for each.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from labkit import plots
from labkit.plots import Axis, Bars, Chart, ColourPlot, ColourScale, Curve, Mark, Note, Style

MAX_STATES_IN_A_ROW = 16  # more circles would touch
MAX_PAIRS_IN_A_ROW = 48
MAX_CELLS = 100

STATE_STYLE = Style("#333333", "", "o", markersize=16, fillstyle="none")
ARROW_STYLE = Style("#8a8a8a", linewidth=1)
WALL_STYLE = Style("#8a8a8a", linewidth=1)
# A row's y axis runs from −1 to 1. These are where an arrow begins, and how far it can rise.
CIRCLE_EDGE = 0.42
MAX_RISE = 0.52
ARROW_INSET = 0.009  # of the row's width, so that the arrows into and out of a circle do not meet
PAIR_SPREAD = 0.8  # the width that a state's pairs share
ROW_POINTS = 380  # the width of a row on the page, in points, or a little less

Area = tuple[int, int, int, int]


def _joined(lines: Sequence[np.ndarray]) -> np.ndarray:
    """Return lines, each [2, points], as one line with a gap after each."""
    gap = np.full((2, 1), np.nan)
    return np.hstack([gap, *(part for line in lines for part in (line, gap))])


class Row:
    """States in a row. Each pair is an arrow: below for action 0, above for 1, and so on."""

    def __init__(self, task: Any) -> None:
        self._task = task
        self.n_states, self.n_actions = task.policy.shape
        self._states, self._actions = np.divmod(np.arange(task.policy.size), self.n_actions)
        names = task.action_names or [f"action {action}" for action in range(self.n_actions)]
        self.action_names = list(names)
        # If no arrow leads up, as on Boyan's Chain, the row counts down, so that they point right.
        can_move = task.transitions.any(axis=1)
        self._direction = 1 if np.triu(can_move, 1)[1:].any() or self.n_states < 3 else -1
        offsets = (self._actions + 0.5) / self.n_actions - 0.5
        self.positions = self._states + self._direction * PAIR_SPREAD * offsets
        self._columns = {
            "x_axis": "state",
            "x": self._states,
            "action": np.array(names)[self._actions],
        }

    def axis(self, labelled: bool = True) -> Axis:
        """Return the axis of the states. Only the lowest of several charts needs its labels."""
        ends = (-0.6, self.n_states - 0.4)[:: self._direction]
        ticks = tuple((state, str(state) if labelled else "") for state in range(self.n_states))
        label = f"state (in each: {', then '.join(self.action_names)})"
        return Axis(label if labelled else "", ends[0], ends[1], ticks=ticks)

    def fraction(self, position: float) -> float:
        """Return how far along the axis a position lies, as a `Note` needs."""
        axis = self.axis()
        return float((position - axis.low) / (axis.high - axis.low))

    def _arc(self, pair: int, next_state: np.integer) -> np.ndarray:
        """Return half an ellipse from a pair's state to the next state, as [2, points]."""
        state = self._states[pair]
        action = self._actions[pair]
        inset = ARROW_INSET * self.n_states * (np.sign(next_state - state) or -self._direction)
        begin = state + inset
        end = next_state - inset
        rise = MAX_RISE * (1 - 0.4 / (1 + abs(next_state - state) / 3) - 0.25 * (action // 2 % 3))
        angles = np.linspace(0, np.pi, 15)
        x = (begin + end) / 2 + (begin - end) / 2 * np.cos(angles)
        side = 1 if action % 2 else -1
        return np.array([x, side * (CIRCLE_EDGE + rise * np.sin(angles))])

    def arrows(self, label: str, pairs: Any, style: Style, in_legend: bool = False) -> list[Curve]:
        """Return the arrows from these pairs to each state that can follow them."""
        transitions = self._task.transitions.reshape(-1, self.n_states)
        arcs = [
            self._arc(pair, state) for pair in pairs for state in np.flatnonzero(transitions[pair])
        ]
        x, y = _joined(arcs)
        curves = [Curve(label, x, y, style, in_legend=in_legend, data=None, is_reference=True)]
        tips = np.reshape([arc[:, -1] for arc in arcs], (-1, 2))
        for marker, is_on_this_side in (("v", tips[:, 1] > 0), ("^", tips[:, 1] < 0)):
            head = style._replace(marker=marker).dots(3.5 + style.linewidth)
            x, y = tips[is_on_this_side].T
            curves.append(Curve(label, x, y, head, in_legend=False, data=None, is_reference=True))
        return curves

    def all_arrows(self) -> list[Curve]:
        """Return a thin arrow for every pair."""
        return self.arrows("moves", range(self._task.policy.size), ARROW_STYLE)

    def diagram(self, arrows: Sequence[Mark], area: Area) -> Chart:
        """Return the states as numbered circles, with these arrows."""
        states = np.arange(self.n_states)
        circles = Curve("states", states, 0 * states, STATE_STYLE, in_legend=False, data=None)
        numbers = [
            Note(str(state), self.fraction(state), 0.5, "center", in_background=True, centred=True)
            for state in states
        ]
        below = ", ".join(self.action_names[::2])
        above = ", ".join(self.action_names[1::2])
        title = f"Arrows above: {above}. Below: {below}" if above else ""
        marks = [*arrows, circles, *numbers]
        return Chart(title, self.axis(), Axis("", -1, 1), marks, area=area, shows_axes=False)

    def bars(self, label: str, values: np.ndarray, style: Style, thickness: float = 1) -> Bars:
        """Return a bar for each pair."""
        width = min(0.85 * PAIR_SPREAD * ROW_POINTS / len(self.positions), 12)
        style = style._replace(linewidth=thickness * width)
        return Bars(label, self.positions, values, style, data=self._columns)

    def dots(self, label: str, values: np.ndarray, style: Style) -> Curve:
        """Return a dot for each pair."""
        return Curve(label, self.positions, values, style.dots(5), data=self._columns)

    def describe(self, pair: int) -> str:
        """Return a pair in words, such as "state 3, long step"."""
        return f"state {self._states[pair]}, {self.action_names[self._actions[pair]]}"


class Grid:
    """States as the cells of a map. Each pair is a square, on the side where its action leads."""

    def __init__(self, task: Any) -> None:
        self._letters = task.grid
        self.n_rows = len(task.grid)
        self.n_columns = len(task.grid[0])
        n_cells = self.n_rows * self.n_columns  # a state after these is the end of an episode
        self.n_actions = task.policy.shape[1]
        cells = np.column_stack(np.divmod(np.arange(n_cells), self.n_columns))  # rows and columns

        # An action's side is the neighbour that it leads to most, over all the cells.
        moves = cells[None, :] - cells[:, None]
        moves *= abs(moves).sum(axis=-1, keepdims=True) == 1
        drift = np.einsum("sat,stx->ax", task.transitions[:n_cells, :, :n_cells], moves)
        is_largest = abs(drift) == abs(drift).max(axis=1, keepdims=True)
        self._sides = (np.sign(drift) * is_largest).astype(int)
        # A cell has 3 × 3 squares.
        self._squares = (3 * cells[:, None] + 1 + self._sides).reshape(-1, 2)

    @property
    def has_a_side_for_each_action(self) -> bool:
        return len(np.unique(self._sides, axis=0)) == self.n_actions

    def markers(self, label: str, pairs: Any, style: Style) -> Curve:
        """Return a marker on the square of each of these pairs."""
        pairs = np.array([pair for pair in pairs if pair < len(self._squares)], dtype=int)
        rows, columns = self._squares[pairs].T
        states, actions = np.divmod(pairs, self.n_actions)
        data = {"x_axis": "state", "x": states, "y_axis": "action", "y": actions}
        return Curve(label, columns, rows, style, data=data)

    def chart(
        self, title: str, values: np.ndarray, scale: ColourScale, area: Area, *marks: Mark
    ) -> Chart:
        """Return the map, with each pair's square coloured by its value."""
        height = 3 * self.n_rows
        width = 3 * self.n_columns
        rows, columns = self._squares.T
        colours = np.full((height, width), np.nan)
        colours[rows, columns] = values[: len(rows)]
        squares = ColourPlot(title, np.arange(width), np.arange(height), colours)

        walls = [np.array([[x, x], [0, height]]) - 0.5 for x in range(0, width + 1, 3)]
        walls += [np.array([[0, width], [y, y]]) - 0.5 for y in range(0, height + 1, 3)]
        wall_x, wall_y = _joined(walls)
        lines = Curve("cells", wall_x, wall_y, WALL_STYLE, in_legend=False, data=None)
        letters = []
        for row, column in np.ndindex(self.n_rows, self.n_columns):
            letter = self._letters[row][column].replace("F", " ")  # frozen, as most cells are
            place = ((column + 0.5) / self.n_columns, 1 - (row + 0.5) / self.n_rows)
            letters.append(Note(letter, *place, "center", in_background=True, centred=True))
        x = Axis("", -0.55, width - 0.45)
        y = Axis("", height - 0.45, -0.55)
        all_marks = [squares, lines, *letters, *marks]
        return Chart(title, x, y, all_marks, scale, square=True, area=area, shows_axes=False)

    def describe(self, pair: int) -> str:
        """Return a pair in words, such as "state 3, left"."""
        state, action = divmod(pair, self.n_actions)
        names = {(0, -1): "left", (0, 1): "right", (-1, 0): "up", (1, 0): "down"}
        side = tuple(self._sides[action].tolist())
        return f"state {state}, {names.get(side, f'action {action}')}"


def layout_of(task: Any) -> Row | Grid:
    """Return the way to draw a task, or refuse one that is too large."""
    if not hasattr(task, "transitions"):
        raise TypeError(
            "task must be a finite task, such as lk.boyan_chain(), to be drawn. For Reacher or a "
            "log, use lk.ui.panel(task)."
        )
    n_states, n_actions = task.policy.shape
    if task.grid and n_states <= MAX_CELLS + 1:
        grid = Grid(task)
        if grid.has_a_side_for_each_action:
            return grid
    if n_states > MAX_STATES_IN_A_ROW or task.policy.size > MAX_PAIRS_IN_A_ROW:
        raise ValueError(
            f"too large to draw: {n_states:,} states and {n_actions:,} actions. The limit is "
            f"{MAX_STATES_IN_A_ROW} states and {MAX_PAIRS_IN_A_ROW} pairs, or a grid of "
            f"{MAX_CELLS} cells. lk.ui.panel(task) shows the learning on any task."
        )
    return Row(task)


def ratio_axis(label: str, *ratios: np.ndarray) -> Axis:
    """Return an axis for ratios in a low chart, with few ticks."""
    ticks = tuple((tick, plots.tick_label(tick)) for tick in (-10, 0, 1, 10, 100, 1000))
    largest = max(np.nanmax(each, initial=0) for each in ratios)
    high = next((end for end in (12, 40, 150) if end > 1.2 * largest), 1500)
    return Axis(label, -1, high, "symlog", ticks)
