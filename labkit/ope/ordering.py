"""Which rows hold anything, and in what order they were logged."""

import numpy as np

from labkit._util import checks
from labkit.ope.continuity import Likeness
from labkit.ope.formats import FLAGS
from labkit.ope.raw_log import Sheet

MOST_ENVIRONMENTS, PROBES = 1024, 512
UNFILLED = 20  # rows of zeros that close a log; fewer may be steps


def _flags(sheet: Sheet) -> None:
    """Make `terminals` and `timeouts` of whichever flags the log has."""
    real = sheet.columns.get("mask", np.ones(len(sheet))) != 0
    for role in sheet.columns.keys() & FLAGS:
        flags = sheet[role]
        if (bad := (flags != 0) & (flags != 1) & real & ~np.isnan(sheet["rewards"])).any():
            found = flags[bad.argmax()]
            raise ValueError(
                f"{sheet.name(role)}[{bad.argmax()}] is {found}: a flag must be 0 or 1"
            )
        sheet[role] = flags == 1
    never = np.zeros(len(sheet), dtype=bool)
    done, cut = (sheet.columns.get(role, never) for role in ("dones", "timeouts"))
    sheet["terminals"] = sheet.columns.get("terminals", done & ~cut)
    sheet["timeouts"] = cut | (done & ~sheet["terminals"])


def _unfilled(sheet: Sheet) -> np.ndarray:
    """The rows of zeros that close a buffer which never filled."""
    used = sheet.flagged | (sheet["rewards"] != 0)
    begin = len(sheet) - used[::-1].argmax() if used.any() else 0
    for role in ("observations", "actions"):
        tail = sheet[role][begin:]
        used[begin:] |= tail.any(axis=tuple(range(1, tail.ndim)))
    spare = used[::-1].argmax()
    return np.arange(len(sheet)) >= len(sheet) - spare * (spare >= UNFILLED)


def _check_mask(sheet: Sheet) -> None:
    """Keep a mask only if it can mark padding. Agents also give that name to 1 − done."""
    if "mask" not in sheet:
        return
    hidden = ~sheet["mask"]
    rows = np.flatnonzero(hidden & ~np.roll(hidden | sheet.flagged, 1))
    if any(np.array_equal(hidden, flags) for flags in (sheet["terminals"], sheet.flagged)):
        del sheet.columns["mask"]
    elif len(rows) and not ("line" in sheet or "episode_id" in sheet):
        del sheet.columns["mask"]
        sheet.cautions.append(
            f"{sheet.name('mask')} was not used: it is 0 inside episodes, at {sheet.rows(rows)}. "
            "If those rows are padding, give an episode_id for each row."
        )


def _agreement(sheet: Sheet, rows: np.ndarray, stride: int) -> float:
    """The share of these rows that lead to the row so far on, or NaN if no column can say."""
    rows = rows[rows + stride < len(sheet)]
    if (known := rows[sheet["after"][rows] >= 0]).size > rows.size / 2:
        return float(sheet.leads(known, known + stride).mean())
    if rows.size and "step" in sheet:
        return float(np.mean(sheet["step"][rows + stride] == sheet["step"][rows] + 1))
    if rows.size and "episode_id" in sheet and "line" in sheet:
        return float(np.mean(sheet["episode_id"][rows + stride] == sheet["episode_id"][rows]))
    return np.nan


def _environments(sheet: Sheet) -> np.ndarray:
    """Each row's environment, in a buffer with two axes or among rows that take turns."""
    row, going = np.arange(len(sheet)), ~sheet.flagged & sheet.columns.get("mask", True)
    rows = np.sort(np.random.default_rng(0).permutation(row[going])[:PROBES])
    together = _agreement(sheet, rows, 1)
    if "line" not in sheet:
        strides = range(2, min(MOST_ENVIRONMENTS, len(sheet) // 4) + 1) if together < 0.9 else ()
        return row % next((k for k in strides if _agreement(sheet, rows, k) > 0.99), 1)
    width = int(np.sum(sheet["line"] == 0))
    by_line = together > _agreement(sheet, rows, width)
    if np.isnan(together):
        seen = np.nan_to_num(sheet["observations"])
        along, across = (
            Likeness(seen[order]).dependence([1])[0]
            for order in (row, np.argsort(row % width, kind="stable"))
        )
        tie = abs(along - across) < 0.2 * max(along, across) + 0.02
        by_line = width**2 > len(sheet) if tie else along > across
        by_line |= not going[width - 1 :: width].any()
    return sheet["line"] if by_line or width == len(sheet) else row % width


def _grouped(sheet: Sheet, by_value: bool) -> np.ndarray:
    """A number for each environment's each episode, in the order of their ids or first rows."""
    group = np.zeros(len(sheet), dtype=np.int64)
    for role in [role for role in ("env_id", "episode_id") if role in sheet]:
        if sheet.changes(role).sum() > 1:
            group = group * len(sheet) + np.unique(sheet[role], return_inverse=True)[1]
            _, first, group = np.unique(group, return_index=True, return_inverse=True)
            if not by_value:
                group = np.argsort(np.argsort(first))[group]
    return group


def _sort(sheet: Sheet) -> None:
    group = _grouped(sheet, by_value=False)
    order = np.argsort(group, kind="stable")
    if role := next((role for role in ("step", "time") if role in sheet), None):
        clock = np.unique(sheet[role], return_inverse=True)[1]
        inside = (np.diff(group[order]) == 0) & ~sheet.flagged[order[:-1]]
        moves = np.diff(clock[order])
        back = inside & (moves < (role == "step")) & ((clock[order[1:]] > 0) | (moves == 0))
        lost = back.sum() > inside.sum() / 10
        if lost or (group.any() and ((np.diff(group[order]) == 0) & (moves < 0)).any()):
            better = np.lexsort((clock, _grouped(sheet, by_value=True)))
            if (np.diff(group[better]) | np.diff(clock[better])).all():
                order = better
            elif lost:
                raise ValueError(
                    f"cannot tell the order of the rows: {sheet.name(role)} does not rise after "
                    f"{sheet.rows(order[:-1][back])}, and has ties. Give each episode an "
                    "episode_id of its own, or leave that column out if the rows are in order."
                )
    sheet.take(order)
    if role == "time" and "episode_id" not in sheet:
        clock = clock[order]
        if np.sum((clock[1:] == 0) & (clock[:-1] > 0) & ~sheet.changes("env_id")[:-1]) > 1:
            sheet["step"] = clock + 0.5  # each episode has its own clock, which need not be even


def arrange(sheet: Sheet) -> None:
    """Drop the padding, and put each environment's steps together and in order."""
    _flags(sheet)
    sheet.drop(_unfilled(sheet), "padding")
    _check_mask(sheet)
    if "env_id" not in sheet:
        sheet["env_id"] = _environments(sheet)
    empty = np.isnan(sheet["rewards"])
    empty[empty] = np.isnan(sheet["observations"][empty]).all(
        axis=tuple(range(1, sheet["observations"].ndim))
    )
    padded = empty & ("line" in sheet or "episode_id" in sheet)
    sheet.drop(padded | ~sheet.columns.get("mask", np.True_), "padding")
    checks.finite(sheet.name("observations"), sheet["observations"], sheet["row"])
    _sort(sheet)
    if "episode_starts" in sheet:
        ends = np.r_[sheet["episode_starts"][1:], False] & ~sheet.changes("env_id")
        told = sheet.names.keys() & {"terminals", "dones"}
        kind = "timeouts" if told else "terminals"
        sheet[kind] = sheet[kind] | (ends & ~sheet.flagged)
