"""What `sweep` returns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from labkit import storage
from labkit._util import checks
from labkit._util.display import Summarised, format_value
from labkit.methods import Method
from labkit.results.run import CRITERIA, Run, index_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Summarised):
    """A run for each setting. `complete` is False if an interrupt cut the sweep short."""

    runs: tuple[Run, ...]
    complete: bool = True

    def __len__(self) -> int:
        return len(self.runs)

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    def __add__(self, other: "Sweep") -> "Sweep":
        if not isinstance(other, Sweep):
            return NotImplemented
        return Sweep(self.runs + other.runs, self.complete and other.complete)

    def _some(self) -> Run:
        if not self.runs:
            raise ValueError("this sweep has no finished runs")
        return self.runs[0]

    def _described(self) -> list[dict[str, Any]]:
        """Each run's settings, with None for those that only others have, such as a recipe."""
        described = [run.describe() for run in self.runs]
        namesakes: dict[Any, dict[Any, int]] = {}  # different tasks of one name and γ are numbered
        for truth, each in zip((run.truth for run in self.runs), described, strict=True):
            seen = namesakes.setdefault((truth.name, truth.gamma), {})
            number = seen.setdefault((truth.value, truth.naive_error), len(seen) + 1)
            each["task"] += f" #{number}" * (number > 1)
        blank = dict.fromkeys(name for each in described for name in each)
        return [blank | each for each in described]

    def best(self, by: str = "auc") -> Run:
        """The run with the least mean error, over the steps ("auc") or at the end ("final").

        A setting under which any seed diverged ranks last.
        """
        self._some()
        return min(self.runs, key=lambda run: (run.diverged.mean(), run.scores(by).mean()))

    def select(self, **wanted: Any) -> "Sweep":
        """The runs with these settings, such as `select(method="gendice", gamma=0.9)`."""
        self._some()
        rows = list(zip(self.runs, self._described(), strict=True))
        for name, value in wanted.items():
            name = checks.choice("setting", name, rows[0][1])
            present = list(dict.fromkeys(settings[name] for _, settings in rows))
            if isinstance(value, str | Method):
                spelled = value.name if isinstance(value, Method) else value
                value = checks.choice(name, spelled, list(map(str, present)))
            elif isinstance(value, float):  # 0.3 should find linspace's 0.30000000000000004
                near = (p for p in present if isinstance(p, float) and math.isclose(p, value))
                value = next(near, value)
            if value not in present:
                raise ValueError(f"no run has {name} = {value}: there are {present}")
            rows = [(run, settings) for run, settings in rows if settings[name] == value]
        return Sweep(tuple(run for run, _ in rows), self.complete)

    def table(self) -> dict[str, list[Any]]:
        """Columns with a row for each setting and seed, ready for `pandas.DataFrame`."""
        columns: dict[str, list[Any]] = {}
        for run, settings in zip(self.runs, self._described(), strict=True):
            seeds = run.settings["seeds"]
            rows = {name: [value] * len(seeds) for name, value in settings.items()}
            rows |= {"seed": seeds, **{by: run.scores(by).tolist() for by in CRITERIA}}
            rows |= {"value": run.value[:, -1].tolist(), "diverged": run.diverged.tolist()}
            for name, values in rows.items():
                columns.setdefault(name, []).extend(values)
        return columns

    def varied(self) -> list[str]:
        """The settings that differ between runs, less those that only follow another."""
        self._some()
        described = self._described()
        names = [name for name in described[0] if len({d[name] for d in described}) > 1]
        if all(d["critic_lr"] == d["lr"] for d in described):
            names = [name for name in names if name != "critic_lr"]
        its_own = {d["method"]: d["nonlinearity"] for d in described}
        if all(d["nonlinearity"] == its_own[d["method"]] for d in described):
            names = [name for name in names if name != "nonlinearity"]
        return names

    def summary(self) -> tuple[str, dict[str, Any]]:
        title = f"{'A' if self.complete else 'An interrupted'} sweep of {len(self):,} settings"
        if not self.runs:
            return title, {}
        diverged = np.concatenate([run.diverged for run in self.runs])
        figures = {
            "varied": ", ".join(self.varied()) or "nothing",
            "runs": f"{len(diverged):,}, of which {diverged.sum():,} diverged",
        }
        if not {"task", "gamma"} & set(self.varied()):
            for by in CRITERIA:
                best = self.best(by)
                setting = ", ".join(
                    f"{n} = {format_value(best.describe().get(n, 'none'))}" for n in self.varied()
                )
                figures[f"best by {by}"] = f"{best.format_mean(best.scores(by))}  ({setting})"
        return title, figures

    def plot(self, by: str = "auc") -> "Figure":
        """Each setting's error against its learning rate, or whichever number is varied."""
        from labkit.plots import figures

        return figures.sweep_figure(self, checks.choice("by", by, CRITERIA))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the runs and their settings to one file, which `lk.load` reads."""
        storage.write(path, {"type": "sweep", "complete": self.complete, **index_of(self.runs)})
