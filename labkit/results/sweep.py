"""What `sweep` returns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from labkit import storage
from labkit._util import checks
from labkit._util.display import Summarised, format_value, function_name
from labkit.method_registry import Method, users_name
from labkit.results.curves import History
from labkit.results.run import CRITERIA, Run, runs_to_index
from labkit.tasks.base import Truth

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _match(name: str, value: Any, present: list[Any]) -> Any:
    """Return the one of a setting's values that the user means."""
    if isinstance(value, Method):
        value = value.name
    if callable(value) and name == "method":
        value = users_name(function_name(value))
    if isinstance(value, str) and value not in present:
        value = checks.choice(name, value, list(map(str, present)))
    for option in present:
        both_floats = isinstance(value, float) and isinstance(option, float)
        # 0.3 should find linspace's 0.30000000000000004.
        if option == value or (both_floats and math.isclose(option, value)):
            return option
    raise ValueError(f"no run has {name} = {value}: there are {present}")


def _quotient(critic_lr: float, lr: float) -> float:
    """Return the critic's rate as a multiple of the ratio's, without its rounding error."""
    if critic_lr == lr:
        return 1.0
    return float(f"{critic_lr / lr:.9g}") if lr else math.inf


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Summarised):
    """A run for each setting. `complete` is False if an interrupt cut the sweep short."""

    runs: tuple[Run, ...]
    complete: bool = True

    @classmethod
    def from_index(cls, index: storage.Index) -> "Sweep":
        """Return the runs of a saved file."""
        truths = [Truth(**truth) for truth in index["truths"]]
        runs = []
        for run in index["runs"]:
            history = History(**run["history"]) if run.get("history") else None
            runs.append(Run(**run | {"truth": truths[run["truth"]], "history": history}))
        return cls(tuple(runs), index["complete"])

    def __len__(self) -> int:
        return len(self.runs)

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    def __add__(self, other: "Sweep") -> "Sweep":
        if not isinstance(other, Sweep):
            return NotImplemented
        return Sweep(self.runs + other.runs, self.complete and other.complete)

    def _require_runs(self) -> None:
        if not self.runs:
            raise ValueError("this sweep has no finished runs")

    def described(self) -> list[dict[str, Any]]:
        """Return each run's settings, with None for those that only other runs have."""
        described = []
        tasks_by_name: dict[Any, dict[Any, int]] = {}
        for run in self.runs:
            settings = run.describe()
            # Different tasks that have one name and one γ are numbered.
            numbers = tasks_by_name.setdefault((run.truth.name, run.truth.gamma), {})
            number = numbers.setdefault((run.truth.value, run.truth.naive_error), len(numbers) + 1)
            if number > 1:
                settings["task"] += f" #{number}"
            described.append(settings)
        blank = dict.fromkeys(name for settings in described for name in settings)
        return [blank | settings for settings in described]

    @overload
    def best(self, by: str = ..., *, per: None = ...) -> Run: ...
    @overload
    def best(self, by: str = ..., *, per: str | Sequence[str]) -> "Sweep": ...
    def best(self, by: str = "auc", *, per: str | Sequence[str] | None = None) -> "Run | Sweep":
        """Return the run with the least mean error, over the steps ("auc") or at the end ("final").

        With "value", it is the run whose final estimates of the value are nearest to the truth.
        A setting under which any seed diverged ranks last.

        With `per`, such as ["method", "gamma"], return a sweep of the best run for each combination
        of those settings. Runs on different tasks, or at different γ, are never compared.
        """
        self._require_runs()
        described = self.described()
        names = [per] if isinstance(per, str) else per or []
        names = [checks.choice("setting in per", name, described[0]) for name in names]
        groups: dict[tuple[Any, ...], list[Run]] = {}
        first_settings: dict[tuple[Any, ...], dict[str, Any]] = {}
        for run, settings in zip(self.runs, described, strict=True):
            key = tuple(settings[name] for name in names)
            groups.setdefault(key, []).append(run)
            for name in ("gamma", "task"):
                if settings[name] != first_settings.setdefault(key, settings)[name]:
                    raise ValueError(
                        f"these runs differ in {name}, so their errors do not compare: pass "
                        f"per={[*names, name]!r} for the best of each, or first select({name}=…)"
                    )

        def rank(run: Run) -> tuple[float, float]:
            return run.diverged.mean(), run.scores(by).mean()

        best_runs = tuple(min(group, key=rank) for group in groups.values())
        return best_runs[0] if per is None else Sweep(best_runs, self.complete)

    def select(self, **wanted: Any) -> "Sweep":
        """Return the runs with these settings, such as `select(method="gendice", gamma=0.9)`."""
        self._require_runs()
        described = self.described()
        rows = list(zip(self.runs, described, strict=True))
        for name, value in wanted.items():
            name = checks.choice("setting", name, described[0])
            present = list(dict.fromkeys(settings[name] for _, settings in rows))
            value = _match(name, value, present)
            rows = [(run, settings) for run, settings in rows if settings[name] == value]
        return Sweep(tuple(run for run, _ in rows), self.complete)

    def table(self) -> dict[str, list[Any]]:
        """Return columns with a row for each setting and seed, ready for `pandas.DataFrame`."""
        columns: dict[str, list[Any]] = {}
        for run, settings in zip(self.runs, self.described(), strict=True):
            seeds = run.settings["seeds"]
            rows = {name: [value] * len(seeds) for name, value in settings.items()}
            rows["seed"] = seeds
            rows["auc"] = run.scores("auc").tolist()
            rows["final"] = run.scores("final").tolist()
            rows["value"] = run.value[:, -1].tolist()
            rows["diverged"] = run.diverged.tolist()
            rows["value_error"] = run.scores("value").tolist()
            rows["naive_error"] = [run.truth.naive_error] * len(seeds)
            for name, values in rows.items():
                columns.setdefault(name, []).extend(values)
        return columns

    def varied(self) -> list[str]:
        """Return the settings that differ between runs, except those that only follow another."""
        self._require_runs()
        described = self.described()
        names = [name for name in described[0] if len({d[name] for d in described}) > 1]
        followers = []
        for settings in described:
            settings["critic_lr"] = _quotient(settings["critic_lr"], settings["lr"])
        for name in ("critic_lr", "nonlinearity", *self._parameter_names()):
            value_of = {d["method"]: d[name] for d in described}
            if all(d[name] == value_of[d["method"]] for d in described):  # it follows the method
                followers.append(name)
        return [name for name in names if name not in followers]

    def _parameter_names(self) -> set[str]:
        return {name for run in self.runs for name in run.parameters}

    @property
    def warnings(self) -> list[str]:
        """What is known to be wrong with the methods, or with the estimated values."""
        warnings = [warning for run in self.runs for warning in run.method_warnings]
        n_wrong = sum(bool(run.value_warnings) for run in self.runs)
        if n_wrong:
            warnings.append(
                f"In {n_wrong:,} of {len(self):,} settings, some seeds end on a value outside the "
                "range of the rewards. No policy has such a value. Each run's `warnings` says more."
            )
        return list(dict.fromkeys(warnings))

    def summary(self) -> tuple[str, dict[str, Any]]:
        title = f"{'A' if self.complete else 'An interrupted'} sweep of {len(self):,} settings"
        if not self.runs:
            return title, {}
        diverged = np.concatenate([run.diverged for run in self.runs])
        varied = self.varied()
        figures = {
            "varied": ", ".join(varied) or "nothing",
            "runs": f"{len(diverged):,}, of which {diverged.sum():,} diverged",
        }
        if {"task", "gamma", "n", "dataset_seed"}.isdisjoint(varied):  # or errors do not compare
            for by in CRITERIA:
                best = self.best(by)
                settings = best.describe()
                setting = ", ".join(
                    f"{name} = {format_value(settings[name])}"
                    for name in varied
                    if name in settings
                )
                figures[f"best by {by}"] = f"{best.format_mean(best.scores(by))}  ({setting})"
        for run in self.runs:
            if run.truth.is_unchecked:
                figures |= run.truth.summary_row()
        if self.warnings:
            figures["warning"] = " ".join(self.warnings)
        return title, figures

    def plot(
        self,
        by: str = "auc",
        *,
        x: str | None = None,
        ax: "Axes | None" = None,
        **line_options: Any,
    ) -> Any:
        """Return a figure of each setting's mean error against the setting `x`.

        By default `x` is the learning rate, or whichever number is varied. A band covers the middle
        80% of the seeds. Across tasks or γ, each error is divided by the naive error. With `ax`,
        draw on those axes and in their style, and return them. `line_options` are then as in a
        run's `plot`.
        """
        from labkit.plots import sweeps, users_axes

        by = checks.choice("by", by, CRITERIA)
        if ax is None and not line_options:
            return sweeps.sweep_figure(self, by, x)
        return users_axes.draw_sweep(self, by, x, ax, line_options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the runs and their settings to one file, which `lk.load` reads."""
        storage.write(
            path, {"type": "sweep", "complete": self.complete, **runs_to_index(self.runs)}
        )
