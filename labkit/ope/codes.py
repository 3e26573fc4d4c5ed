"""States and actions that are words or one-hot rows. Inside the lab, each becomes a number."""

from typing import Any

import numpy as np
import pandas as pd

MIN_DISTINCT_TO_REFUSE = 100  # a small log may have few repeats even if its words are real states
MAX_DISTINCT_SHARE = 0.5  # of the rows. Past this, most words occur once, so they say nothing


class Words:
    """The words of one column, each with a number. A new word gets the next number."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.codes: dict[Any, int] = {}
        self._first_holder: dict[str, str] = {}  # the first column with "words", and with "numbers"

    def check_kind(self, column: str, kind: str) -> None:
        """Refuse "words" in one column and "numbers" in another, since a word becomes a number."""
        self._first_holder.setdefault(kind, column)
        if len(self._first_holder) > 1:
            raise TypeError(
                f"{self._first_holder['words']} holds text, but {self._first_holder['numbers']} "
                "holds numbers. Write the same things in the same way in both."
            )

    def encode(self, cells: np.ndarray, learn: bool = True) -> np.ndarray:
        """Return each word's number, or NaN if it is missing. Unless it may `learn`, new is −1."""
        positions, distinct = pd.factorize(cells.ravel())
        if learn:
            for word in sorted(distinct, key=str):  # so that the order of the rows has no effect
                self.codes.setdefault(word, len(self.codes))
        codes = np.array([self.codes.get(word, -1) for word in distinct], dtype=np.int64)
        if (positions < 0).any():
            codes = np.append(codes, np.nan)  # for the position −1
        return codes[positions].reshape(cells.shape)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Return the word of each number."""
        words = pd.Series(list(self.codes), dtype=object).to_numpy()
        if all(isinstance(word, str) for word in words):
            words = words.astype(str)
        return words[codes.astype(np.int64)]

    def check_they_repeat(self, n_rows: int) -> None:
        """Refuse text that is different in nearly every row, as numbers written as text are."""
        if len(self.codes) > max(MIN_DISTINCT_TO_REFUSE, MAX_DISTINCT_SHARE * n_rows):
            words = pd.Series(list(self.codes), dtype=object)
            not_numbers = words[pd.to_numeric(words, errors="coerce").isna()]
            example = next(iter(not_numbers), words[0])
            raise ValueError(
                f"{self.name} holds text, such as {example!r}, and {len(self.codes):,} of its "
                f"{n_rows:,} rows differ, so it cannot name states or actions. If it holds numbers "
                "or lists that were saved as text, turn them back into numbers."
            )


class OneHot:
    """Discrete actions that were logged as one-hot rows."""

    def __init__(self, width: int, dtype: np.dtype) -> None:
        self.width = width
        self._dtype = dtype

    @staticmethod
    def fits(rows: np.ndarray) -> bool:
        """Return whether each row has a single 1, and some zeros."""
        if rows.ndim != 2 or rows.shape[1] < 2:
            return False
        return bool(((rows == 0) | (rows == 1)).all() and (rows.sum(axis=1) == 1).all())

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Return the one-hot row of each number."""
        return np.eye(self.width, dtype=self._dtype)[codes.ravel().astype(np.int64)]


ActionCode = Words | OneHot | None
