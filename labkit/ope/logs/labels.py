"""Ids and times as ranks, which are all that grouping and sorting need. A missing one is −1."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

N_EXAMPLES = 10  # of a column of dates, from which its format is taken


def id_ranks(ids: np.ndarray) -> np.ndarray:
    """Return each id's rank. Shorter text comes first, so "M9" is before "M10"."""
    positions, distinct = pd.factorize(ids)
    if distinct.dtype == object:
        text = distinct.astype(str)
        order = np.lexsort((text, np.char.str_len(text)))
    else:
        order = np.argsort(distinct)
    return np.append(np.argsort(order), -1)[positions]


def _ranks(values: np.ndarray | pd.Index) -> np.ndarray:
    ranks, _ = pd.factorize(values, sort=True)
    return ranks


def _formats(example: str) -> list[str]:
    """Return the format of a date. There are two if its day and month could be either way."""
    with warnings.catch_warnings(action="ignore"):  # pandas warns when the day comes first
        found = guess_datetime_format(example.replace("PM", "AM"))  # it knows only the second
    if found is None:
        return []
    if found.startswith("%Y-%m-%d"):
        return ["ISO8601"]  # which lets the seconds have a fraction in only some rows
    if found.startswith("%Y") or not ("%d" in found and "%m" in found):
        return [found]
    return [found, found.replace("%d", "\0").replace("%m", "%d").replace("\0", "%m")]


def time_ranks(name: str, times: np.ndarray, otherwise: str) -> np.ndarray:
    """Return each time's rank. `otherwise` ends the error for text that cannot be read."""
    positions, distinct = pd.factorize(times)
    if not any(isinstance(time, str) for time in distinct[:1]):
        return _ranks(times)
    numbers = pd.to_numeric(distinct, errors="coerce")
    if not pd.isna(numbers).any() and np.ptp(np.char.str_len(distinct.astype(str))) > 0:
        return np.append(_ranks(numbers), -1)[positions]  # a date in digits has one length

    readings = {}
    examples = distinct[:: len(distinct) // N_EXAMPLES + 1]  # "May" alone could be short or long
    for spelling in dict.fromkeys(each for text in examples for each in _formats(str(text))):
        parsed = pd.to_datetime(distinct, format=spelling, utc=True, errors="coerce")
        if not parsed.hasnans:
            readings[spelling] = _ranks(parsed)
    orders = list(readings.values())
    if orders and all(np.array_equal(orders[0], order) for order in orders):
        return np.append(orders[0], -1)[positions]

    problem = "its day and month could be either way" if orders else "no one format fits it all"
    lines = [
        f'\n    log["{name}"] = pd.to_datetime(log["{name}"], format={spelling})'
        for spelling in [f'"{each}"' for each in readings] or ["..."]
    ]
    help_with_blank = 'Replace ... with the format, such as "%d/%m/%y" for 31/12/24. '
    raise ValueError(
        f"{name} holds text, such as {distinct[0]!r}, and {problem}. Parse it first:"
        f"{''.join(lines)}\n{'' if orders else help_with_blank}{otherwise}"
    )


def joint_ranks(columns: list[np.ndarray]) -> np.ndarray:
    """Return the rank of each combination of ranks, with the first column counting most."""
    joint = columns[0]
    for column in columns[1:]:
        combined = _ranks(joint * (column.max() + 1) + column)
        joint = np.where((joint < 0) | (column < 0), -1, combined)
    return joint
