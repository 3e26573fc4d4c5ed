"""Warnings for a log that looks unlike what its columns say."""

import numpy as np

from labkit.ope import columns as names
from labkit.ope.continuity import CLEAR, SAMPLE, SURE, mostly, separation
from labkit.ope.raw_log import Sheet, counted

FEW = 20
LONGEST_LIMIT, MOST_ENVIRONMENTS = 5000, 64
FLUKE = 1e-5


def _unlike_the_step_before(sheet: Sheet, rows: np.ndarray) -> bool:
    """Whether the state and action explain what happens at these rows, and not a step earlier."""
    rows = rows[:SAMPLE]
    pairs = [
        np.hstack([sheet[role][at].reshape(len(at), -1) for role in ("observations", "actions")])
        for at in (rows, rows - 1)
    ]
    return separation(*pairs) > 0.5


def _pile_up(rows: np.ndarray, others: np.ndarray, t: np.ndarray) -> bool:
    """Whether too many of these rows end episodes, given how often `others` do shortly before."""
    if len(rows) < 5 or not (step := t[rows].min()):
        return False
    near = t >= step - max(step // 4, 1)
    near[rows] = False
    return bool(((others[near].sum() + 1) / (near.sum() + 1)) ** len(rows) < FLUKE)


def by_the_clock(sheet: Sheet, rows: np.ndarray, t: np.ndarray) -> bool:
    """Whether these terminations are too sure for chance, in states where episodes also go on."""
    rows = rows[t[rows] > 0]
    return _pile_up(rows, sheet["terminals"], t) and not _unlike_the_step_before(sheet, rows)


def late_flags(sheet: Sheet) -> bool:
    """Warn if the reset comes before each flagged row, and not after it."""
    like, rows = sheet.likeness, np.flatnonzero(sheet.flagged & ~sheet.changes("env_id"))
    rows = rows[(rows > 0) & ~sheet.flagged[rows - 1]][:SAMPLE]
    if (sheet["after"] >= 0).mean() > 0.5 and not sheet.leads(rows, rows + 1).all():
        return False
    if len(rows) < FEW or mostly(like.links(rows - 1)):
        return False
    if not mostly(like.gaps(rows - 1, rows) - like.gaps(rows, rows + 1)):
        return False
    if late := mostly(like.links(rows)) or (like.opens(rows, rows + 1) and not sheet.flagged[0]):
        sheet.cautions.append(
            f"The flags at {sheet.rows(rows)} seem to come one row late, after the reset. If they "
            "mark where episodes begin, as in CleanRL's PPO, name that column episode_starts."
        )
    return late


def _limits_as_terminations(sheet: Sheet, t: np.ndarray, horizon: int | None) -> str:
    rows, limit = np.flatnonzero(t == t.max()), t.max() + 1
    if limit == horizon or not sheet["terminals"][rows].all() or not by_the_clock(sheet, rows, t):
        return ""
    return (
        f"Every episode that reaches {limit:,} steps terminates there ({sheet.rows(rows)}), in "
        f"states where others go on. That looks like a time limit: pass horizon={limit} if it is "
        f"part of the task, and otherwise time_limit={limit}, or timeouts in place of terminals."
    )


def _terminations_as_limits(sheet: Sheet, t: np.ndarray) -> str:
    cut = sheet["last"] & ~sheet["terminals"]
    rows = np.flatnonzero(cut & (t < t.max()) & (sheet["timeouts"] | ~sheet.changes("env_id")))
    if len(rows) < FEW or np.bincount(t[rows]).max() > 0.8 * len(rows) or len(set(t[rows])) < 3:
        return ""
    rng, going = np.random.default_rng(0), np.flatnonzero(~sheet["last"])
    some, going = rng.permutation(rows)[:SAMPLE], going[np.argsort(t[going], kind="stable")]
    peers = going[rng.integers(*(np.searchsorted(t[going], t[some] + k) for k in (0, 1)))]
    seen, after = sheet["observations"], sheet["after"][some]
    sets = (
        (sheet.following[after], seen[peers + 1]) if after.min() >= 0 else (seen[some], seen[peers])
    )
    why = "in states unlike those where others go on"
    if separation(*sets) < max(0.25, SURE / np.sqrt(len(some))):
        why = f"although the time limit seems to be {t.max() + 1:,} steps, and none terminates"
        longest, flagged = np.flatnonzero(t == t.max()), sheet["timeouts"][rows].sum()
        if sheet["terminals"].any() or flagged < FEW or not _pile_up(longest, cut, t):
            return ""
        if len(longest) < 5 * np.median(np.bincount(t[rows])[-5:]):
            return ""
    return (
        f"Episodes are cut after varying numbers of steps ({sheet.rows(rows)}), {why}. They look "
        "like terminations, but were read as truncated: if the task ends there, set terminals."
    )


def _in_range(sheet: Sheet, rows: np.ndarray, others: np.ndarray) -> bool:
    """Whether these rows stray past the others' range little more often than chance allows."""
    seen, known = sheet["observations"][rows], sheet["observations"][others]
    return bool(np.mean((seen < known.min(axis=0)) | (seen > known.max(axis=0))) < 8 / len(known))


def _unmarked_resets(sheet: Sheet, t: np.ndarray) -> str:
    """Look for moves that forget where they were and land among the starts."""
    like, firsts = sheet.likeness, np.flatnonzero(t == 0)[:SAMPLE]
    rows = np.flatnonzero(~sheet["last"] & (t > 0))[: 50 * SAMPLE]
    if len(rows) < FEW:
        return ""
    gaps = like.gaps(rows, rows + 1)
    worse = np.sign(gaps - like.gaps(rows - 1, rows))
    leads, counts = np.bincount(t[rows], worse), np.bincount(t[rows], abs(worse))
    limit = max(
        range(2, min(len(leads), LONGEST_LIMIT) + 1),
        key=lambda n: leads[n - 1 :: n].sum() / np.sqrt(counts[n - 1 :: n].sum() + 1),
    )
    suspects = {}
    if mostly(worse[timed := t[rows] % limit == limit - 1]):
        suspects[f"time_limit={limit} (or horizon={limit} if it is part of the task)"] = rows[timed]
    if not like.recur and len(firsts) >= FEW:
        leaps = rows[gaps > 4 * np.quantile(gaps, 0.8)]
        if (
            len(leaps) > 2 * FEW
            and abs(np.sign(like.links(leaps)).mean()) < CLEAR
            and _in_range(sheet, leaps + 1, firsts)
        ):
            suspects["an episode_id"] = leaps
    for remedy, found in suspects.items():
        if mostly(like.links(found)) or _unlike_the_step_before(sheet, found):
            continue
        landings, starts = (sheet["observations"][at[:SAMPLE]] for at in (found + 1, firsts))
        if len(firsts) < FEW or separation(landings, starts) < 0.3:
            return (
                f"The log seems to be reset with no flag after {sheet.rows(found)}: the next row "
                f"looks like a start, and not like a step. To say where episodes end, give "
                f"timeouts or next_observations, or {remedy}."
            )
    return ""


def _interleaved(sheet: Sheet, t: np.ndarray) -> str:
    """In a Markov chain, no later row depends more on a row than the next one does."""
    like, rows = sheet.likeness, np.arange(min(len(sheet) - 2, SAMPLE))
    if len(sheet) < 8 * MOST_ENVIRONMENTS or sheet.changes("env_id").sum() > 1:
        return ""
    if not like.recur and mostly(like.gaps(rows, rows + 2) - like.gaps(rows, rows + 1)):
        return ""
    shared = like.dependence(list(range(1, MOST_ENVIRONMENTS + 1)))
    count, usual = shared.argmax() + 1, np.quantile(shared, 0.25)
    if count > t.max() or shared.max() - usual < 2 * max(shared[0] - usual, 0.03, 20 / len(sheet)):
        return ""
    return (
        f"Each row depends more on the one {count} rows before it than on the last, as if {count} "
        f"environments were interleaved. If so, give an env_id, or arrays shaped [steps, {count}]."
    )


def _unused(sheet: Sheet, name: str, column: np.ndarray) -> str:
    """A column that we do not know by name, but which tells of other ends than those we found."""
    column, last = column[sheet["row"]], sheet["last"][:-1]
    changes, role = column[1:] != column[:-1], ""
    if np.isin(column[:SAMPLE], (0, 1)).all() and names.BEARING.search(name.lower()):
        marks = column == (np.mean(column == 1) < 0.5)
        if marks[1:][~last].any() and marks[:-1][~last].any():
            ends, role = marks[:-1], "terminals, timeouts or episode_starts"
    elif sheet.is_numbered or not changes[last].all():
        return ""
    elif column.dtype.kind in "iuf" and np.mean(np.diff(1.0 * column)[~last] == 1) > 0.5:
        ends, role = (
            column[1:] == column.min(),
            "step" * bool((column[1:][last] == column.min()).all()),
        )
    elif changes.mean() < 0.5 and len(set(column[1:][changes].tolist())) == changes.sum():
        ends, role = changes, "episode_id"
    if not role or not len(rows := np.flatnonzero(ends & ~last)):
        return ""
    return (
        f"The column {name} was not used, but it suggests that episodes also end at "
        f"{sheet.rows(rows)}. If they do, name it {role}; if not, leave it out."
    )


def check(sheet: Sheet, others: dict[str, np.ndarray], horizon: int | None) -> list[str]:
    if sheet["last"].all():
        return []
    t, found = counted(sheet["last"])[1], list[str]()
    if not sheet.is_numbered and not sheet["jumps"].any():
        found.append(_interleaved(sheet, t))
        if not (found[0] or sheet.cautions or t.max() + 1 == horizon):
            found.append(_unmarked_resets(sheet, t))
    if not any(found):
        found += [_limits_as_terminations(sheet, t, horizon), _terminations_as_limits(sheet, t)]
    found += [_unused(sheet, name, column) for name, column in others.items()]
    return [words for words in found if words]
