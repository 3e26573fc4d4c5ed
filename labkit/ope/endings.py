"""Where episodes end, and how, from all the evidence that a log has."""

import numpy as np

from labkit.ope import diagnostics as doubts
from labkit.ope import strays
from labkit.ope.arrays import is_whole
from labkit.ope.raw_log import Sheet, counted, since

UNLIKELY = 20  # cut episodes that all end where the next one starts; fewer may be chance


def _numbering(sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
    """The last rows that ids and steps show; and the rows before which some are missing."""
    breaks, holes = sheet.changes("env_id", "episode_id"), np.zeros(len(sheet), dtype=bool)
    if "step" in sheet:
        step = sheet["step"].astype(float)
        moves, opening = np.diff(step, append=0), step == step.min()
        restarts = (moves < 0) | ((moves == 0) & opening)
        restarts &= sheet.flagged | ("episode_id" not in sheet)
        firsts = np.sum(breaks | sheet.flagged)
        if (restarts & ~breaks).any() or opening.sum() > max(
            firsts / 4, sheet.changes("env_id").sum()
        ):
            breaks |= restarts
            holes = np.roll(breaks, 1) & ~opening
            if is_whole(step) and np.sum(moves[~breaks] == 1) > np.sum(~breaks) / 4:
                holes |= np.roll(
                    ~breaks & (moves != 1) & (sheet["jumps"] | (sheet["after"] < 0)), 1
                )
        else:  # it counts the whole log's steps, and not an episode's
            del sheet.columns["step"]
    apart = np.diff(sheet["row"], append=0) != 1
    if "step" not in sheet and apart.mean() < 0.5:  # an id that is used again further on
        breaks |= apart & sheet.flagged
    return breaks, holes


def _refuse_conflicts(sheet: Sheet, breaks: np.ndarray) -> None:
    inside = ~(breaks | sheet.flagged)
    if len(rows := np.flatnonzero(sheet["jumps"] & inside)) > inside.sum() / 2:
        raise ValueError(
            f"cannot tell where episodes begin: {sheet.name('next_observations')} differs from the "
            f"next row of observations at {sheet.rows(rows)}. Give the rows in their order, or "
            "with an episode_id and a step for each."
        )
    first = sheet["timeouts"] & ~since(sheet["terminals"], breaks) & ~breaks
    if sheet.is_numbered and first.any():
        raise ValueError(
            f"{sheet.name('timeouts')} is set at {sheet.rows(np.flatnonzero(first))}, but by "
            f"{sheet.names.get('episode_id') or sheet.name('step')} the episode goes on: clear the "
            "flag, or make what follows an episode of its own"
        )


def _all_lead_on(sheet: Sheet, rows: np.ndarray) -> bool:
    """Whether these rows' next observations are the next rows', too often for chance."""
    enough = len(rows) >= (UNLIKELY if is_whole(sheet["observations"][rows]) else 1)
    return enough and bool(sheet.leads(rows, rows + 1).all())


def _limit(sheet: Sheet, limit: int, name: str) -> None:
    """End episodes after so many steps, where the log has not marked that."""
    limited = counted(sheet["last"])[1] % limit == limit - 1
    added = np.flatnonzero(limited & ~sheet["last"])
    marked = "timeouts" in sheet.names or sheet.is_numbered or _all_lead_on(sheet, added)
    if len(added) and marked and name == "horizon":
        raise ValueError(
            f"{sheet.rows(added[:1] + 1)} is past horizon = {limit:,}: neither terminals nor "
            "timeouts is set on the row before it"
        )
    sheet["last"] = sheet["last"] | limited


def _pieces(sheet: Sheet, may_join: bool) -> None:
    """Look at what follows each cut: it may only divide one episode into pieces."""
    cuts = np.flatnonzero(sheet["last"] & ~sheet["terminals"] & ~sheet.changes("env_id"))
    known = cuts[sheet["after"][cuts] >= 0]
    if not len(rows := sheet.carried_on(cuts)):
        every = np.flatnonzero(sheet["last"] & (sheet["after"] >= 0) & ~sheet.changes("env_id"))
        if _all_lead_on(sheet, known) or _all_lead_on(sheet, every):
            sheet["after"][sheet["last"]] = -1  # they are the next episodes' first observations
        return
    remedy = (
        "Each piece's first observation counts as a start. If it is none, join the pieces: keep "
        "timeouts, episode_id, time_limit and horizon for real resets."
    )
    if may_join and len(known):
        sheet["last"][rows] = sheet["timeouts"][rows] = False
        remedy = "The pieces were joined. If each is a start of the task, give it an episode_id."
    sheet.cautions.append(
        f"Episodes are cut at {sheet.rows(rows)}, but no reset follows: the next row carries on "
        f"from there. {remedy}"
    )


def _time_limits(sheet: Sheet, horizon: int | None, time_limit: int | None) -> None:
    """Take back the terminations that the log or the caller shows to be a time limit."""
    ended, cut, t = sheet["terminals"], sheet["timeouts"], counted(sheet["last"])[1]
    if (cut & ~ended).any():
        return
    if time_limit:
        sheet["terminals"] = ended & (t != time_limit - 1)
    elif doubts.by_the_clock(sheet, both := np.flatnonzero(cut & (t + 1 != horizon)), t):
        sheet["terminals"] = ended & ~cut
        sheet.cautions.append(
            f"{sheet.name('terminals')} is set wherever {sheet.name('timeouts')} is, at "
            f"{sheet.rows(both)}, so these were read as time limits and not as terminations. "
            "Clear terminals there, or pass horizon if the limit is part of the task."
        )


def settle(sheet: Sheet, horizon: int | None, time_limit: int | None) -> None:
    """Leave the sheet with real steps alone, and mark each episode's last."""
    strays.drop_last_observations(sheet)
    row, known = np.arange(len(sheet)), (sheet["after"] >= 0) & ~sheet.changes("env_id")
    sheet["jumps"] = known & ~np.r_[sheet.leads(row[:-1], row[1:]), False]
    breaks, holes = _numbering(sheet)
    _refuse_conflicts(sheet, breaks)
    told = sheet.is_numbered or horizon or time_limit
    if not (told or sheet.flagged.any() or len(sheet.following) or breaks[:-1].any()):
        raise ValueError(
            "cannot tell where episodes begin: no row of terminals or timeouts is set. Give "
            "timeouts, episode_id, next_observations, time_limit or horizon."
        )
    late = np.zeros(len(sheet), dtype=bool)
    if sheet.is_numbered or not doubts.late_flags(sheet):
        late = strays.after_terminations(sheet, breaks)
    holes |= np.roll(sheet["jumps"] & ~breaks, 1) & sheet.is_numbered
    if (broken := since(holes, breaks) & ~late).any():
        sheet.cautions.append(
            f"Steps are missing or repeated before {sheet.rows(row[holes & ~late])}, so those "
            f"episodes were cut there, and {broken.sum():,} rows dropped. Give whole episodes, "
            "or leave out step and next_observations if no row is missing."
        )
    sheet["last"] = breaks | sheet.flagged | sheet["jumps"] | np.roll(broken, -1)
    sheet.drop(late, "after a termination")
    sheet.drop(broken[~late], "after missing steps")
    for name, limit in (("time_limit", time_limit), ("horizon", horizon)):
        if limit:
            _limit(sheet, limit, name)
    _pieces(sheet, may_join=not told)
    _time_limits(sheet, horizon, time_limit)
