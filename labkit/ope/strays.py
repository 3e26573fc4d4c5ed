"""Rows that are not steps: those spent on a reset, and those logged after a termination."""

import numpy as np

from labkit.ope.continuity import SURE
from labkit.ope.raw_log import Sheet, counted, since


def _spent_on_resets(sheet: Sheet, ends: np.ndarray) -> bool:
    """Whether the row after each of these ends only leads from its last observation to a start.

    Gymnasium's vector environments log such a row, with no reward and an action that is ignored.
    """
    spent, unpaid = ends + 1, sheet["rewards"] == 0
    if not len(ends) or not unpaid[spent].all() or sheet.flagged[spent].any():
        return False
    known = ends[sheet["after"][ends] >= 0]
    if not sheet.leads(known, known + 1).all() or sheet.likeness.runs_on(spent):
        return False
    chance = (unpaid.sum() - len(spent) + 1) / (len(sheet) - len(spent))
    if not unpaid[0] and len(spent) * np.log10(chance) < -6:
        return True
    return sheet.likeness.runs_on(ends) or sheet.likeness.only_at(spent[sheet["terminals"][ends]])


def drop_last_observations(sheet: Sheet) -> None:
    """Fold a row that only holds an episode's last observation into the step before it."""
    follows = ~np.roll(sheet.changes("env_id"), 1)
    closing = sheet.flagged | sheet.changes("env_id", "episode_id")
    if "step" in sheet:
        closing |= np.roll(sheet["step"], -1) < sheet["step"]
    idle = np.isnan(sheet["actions"]).reshape(len(sheet), -1).all(axis=1)
    stray = idle & (np.nan_to_num(sheet["rewards"]) == 0) & follows
    stray &= closing | np.roll(sheet.flagged, 1)
    ends = np.flatnonzero(np.roll(follows, -1) & sheet.flagged)
    if resets := not stray.any() and _spent_on_resets(sheet, ends):
        stray[ends + 1] = True
    if not len(rows := np.flatnonzero(stray)):
        return
    sheet["terminals"][rows - 1] |= sheet["terminals"][rows]
    sheet["timeouts"][rows - 1] |= ~sheet["terminals"][rows - 1]
    sheet["after"][rows - 1] = len(sheet.following) + np.arange(len(rows))
    sheet.following = np.concatenate([sheet.following, sheet["observations"][rows]])
    if resets and "step" in sheet:  # it may have counted the reset
        sheet["step"] = counted(closing & ~sheet.flagged | stray)[1]
    sheet.drop(stray, "spent on resets" if resets else "holding only a last observation")


def _more_often(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether the first flags are set most of the time, and clearly more often than the second."""
    if not len(one) or not len(other) or one.mean() <= 0.5:
        return False
    pooled = np.r_[one, other].var() * (1 / len(one) + 1 / len(other))
    return bool(one.mean() - other.mean() > SURE * np.sqrt(pooled))


def _in_runs(sheet: Sheet) -> bool:
    """Whether episodes of one step follow longer ones' terminations far more than other ends."""
    ended, cut = sheet["terminals"], sheet["timeouts"]
    alone = ended & np.roll(sheet.flagged, 1)
    longer, *others = (alone[1:][rows[:-1]] for rows in (ended & ~alone & ~cut, cut, alone))
    return any(_more_often(longer, other) for other in others)


def after_terminations(sheet: Sheet, breaks: np.ndarray) -> np.ndarray:
    """The rows logged after a termination, with no reset between. Ids and steps show `breaks`."""
    ended, resets, first = sheet["terminals"], breaks, np.zeros(0, dtype=int)
    if not sheet.is_numbered:
        first = np.flatnonzero(ended & ~sheet["timeouts"] & ~np.roll(ended, 1))
        if not _in_runs(sheet) and not len(sheet.carried_on(first)):
            return np.zeros(len(sheet), dtype=bool)
        resets = breaks | sheet["jumps"] | sheet["timeouts"]
        closing = ended & ~np.roll(ended, -1) & ~resets  # a run of flags
        spans = np.diff(np.flatnonzero(sheet["timeouts"]))
        timed = len(spans) > 1 and not np.ptp(spans)
        if resets.sum() < 3 or not (timed or len(sheet.carried_on(np.flatnonzero(closing)))):
            resets = resets | closing
    late = since(np.roll(ended & ~resets, 1), resets)
    goes_on = np.flatnonzero(ended & ~resets & ~late)
    if len(goes_on := goes_on if len(goes_on) else first):
        sheet.cautions.append(
            f"{sheet.name('terminals')} is set at {sheet.rows(goes_on)}, but no reset follows: the "
            f"episode goes on. The {late.sum():,} rows that surely came after a termination were "
            "dropped. If the task does not end there, clear terminals. If new episodes do begin "
            "there, give each its own episode_id."
        )
    return late
