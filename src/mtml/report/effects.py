"""What a model does with a column, the date and the task: found by asking it about changed rows."""

from functools import cached_property
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from scipy import stats
from sklearn.base import is_regressor

from mtml.compute.arrays import Array
from mtml.report.comparison import Comparison, Subject
from mtml.report.figures import GOOD, MOST_LABELS, NEUTRAL, label, name_rows

_COLUMNS, _CLASSES, _POINTS, _ROWS, _OTHER_TASKS = 4, 5, 9, 60, 8
_MOST_DATES, _MOST_QUERIES = 800, 5000
_COMMON = 5  # rows with a level, so that it names no single row
_CYCLES = (  # the days in a cycle, a step, the steps in a cycle, and a step's name and number
    (365, pd.DateOffset(months=1), 12, "%b", "month"),
    (7, pd.DateOffset(days=1), 7, "%a", "dayofweek"),
    (1, pd.DateOffset(hours=1), 24, "%H", "hour"),
)


class Effects:
    """Averages of a fitted model's predictions: a number, a risk, a mean class or probabilities."""

    def __init__(self, result: Comparison, subject: Subject, model: Any) -> None:
        self.result, self.model = result, model
        self.X, self.y, self.tasks = subject.X, subject.y, subject.tasks
        self.codes, self.names = pd.factorize(self.tasks)
        self.shuffled = np.random.default_rng(0).permutation(len(self.y))
        # Each line of a plot is a weighted sum of the classes' probabilities.
        classes = np.asarray(getattr(model, "classes_", []))
        if is_regressor(model):
            self.unit, self.lines = f"predicted {label(result.outcome or 'value')}", {}
        elif result.event is not None:
            self.unit = f"risk of “{label(result.event)}”, %"
            self.lines = {"": 100.0 * (classes == result.event)}
        elif result.ordered:
            self.unit = f"mean class, 1 to {len(result.classes)}"
            self.lines = {"": pd.Index(result.classes).get_indexer(classes) + 1.0}
        else:
            self.unit, commonest = "probability, %", pd.Series(self.y).value_counts()[:_CLASSES]
            self.lines = {name: 100.0 * (classes == name) for name in commonest.index}

    @cached_property
    def shares(self) -> pd.Series:
        """Each column's share in moving a sample of predictions, largest first."""
        rows = self.shuffled[:_ROWS]
        parts = self.model.contributions(self.X.iloc[rows], tasks=self.tasks[rows])
        sizes = parts.iloc[:, 1 : 1 + self.X.shape[1]].abs().mean().set_axis(self.X.columns)
        return sizes.sort_values(ascending=False, kind="stable") / (sizes.sum() or 1)

    def measure_columns(self) -> list[pd.DataFrame]:
        """Return the average prediction at usual values of each of the main columns."""
        grids = {name: _choose_values(self.X[name]) for name in self.shares.index[self.shares > 0]}
        shown = [name for name, grid in grids.items() if len(grid) > 1][:_COLUMNS]
        return [self._sweep(name, grids[name]) for name in shown]

    def measure_time(self) -> list[pd.DataFrame]:
        """Return the trend and, where the dates cover a cycle twice, the season."""
        dated = [name for name in self.X if self.X[name].dtype.kind == "M"]
        name = next((it for it in dated if it == self.result.time_column), [*dated, None][0])
        if name is None or (dates := self.X[name].dropna().drop_duplicates()).size < 2:
            return []
        first, last = dates.min(), dates.max()
        for days, step, size, form, place in _CYCLES:
            if (last - first).days < 2 * days or 2 * dates.dt.strftime(form).nunique() <= size:
                continue
            if (last - first).days * size / days > _MOST_DATES:
                break
            curve = self._sweep(name, pd.date_range(first, last, freq=step))
            trend = curve.rolling(size, center=True).mean().dropna()
            season = (curve - trend).dropna()
            season = season.iloc[np.lexsort((season.index.hour, getattr(season.index, place)))]
            season = season.groupby(season.index.strftime(form), sort=False).mean()
            return [trend, season.rename_axis("season")]
        return [self._sweep(name, pd.date_range(first, last, 4 * _POINTS))]

    def measure_levels(self) -> pd.DataFrame | None:
        """Return each task's "level" above an average task, and the "reach" of its interval."""
        if len(self.lines) > 1 or not self.model.shared_labels:
            return None
        held_out, sizes, found = self.result.predictions, np.bincount(self.codes), {}
        largest = np.argsort(-sizes, kind="stable")[:MOST_LABELS]
        rng = np.random.default_rng(0)
        for code in largest[sizes[largest] > 1]:
            rows, task = self.shuffled[self.codes[self.shuffled] == code][:_ROWS], self.names[code]
            own, again = self.X.iloc[rows], rows.repeat(_OTHER_TASKS)
            others = np.resize(rng.permutation(self.names), len(again))
            ours = self._ask(own, self.tasks[rows])[:, 0]
            level = ours.mean() - self._ask(self.X.iloc[again], others).mean()
            if self.lines:
                chances = self.model.predict_proba(own, tasks=self.tasks[rows])
                variance = max(np.mean(chances @ self.lines[""] ** 2 - ours**2), 0)
            else:
                scored = held_out[held_out["task"] == task]
                scored = scored if len(scored) >= _COMMON else held_out
                variance = np.mean((scored["truth"] - scored["prediction"]) ** 2)
            reach = stats.t.isf(0.025, sizes[code] - 1) * np.sqrt(variance / sizes[code])
            found[task] = level, reach
        levels = pd.DataFrame(found.values(), [*map(str, found)], ["level", "reach"]).dropna()
        return levels.sort_values("level") if len(levels) else None

    def draw_curve(
        self, ax: Axes, curve: pd.DataFrame, peers: list[pd.DataFrame], added: bool = False
    ) -> None:
        """Plot a curve on the scale of its peers, so that a small effect looks small."""
        kind, style = curve.index.dtype.kind, "-"
        across = curve.index if kind in "fM" else np.arange(len(curve))
        if kind == "M":
            ax.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=3, maxticks=7))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
        elif kind == "f":
            style = "o-"
            ax.locator_params("x", nbins=5)
        else:
            style, step = "o-" if added else "o", 1 + (len(curve) - 1) // 12
            names = [label(name) for name in curve.index[::step]]
            ax.set_xticks(across[::step], names, rotation=45, ha="right", rotation_mode="anchor")
        lines = ax.plot(across, curve.to_numpy(), style, markersize=4)
        for peer in peers:
            reach = peer - peer.mean() if added else peer
            ax.update_datalim([(0, reach.min(axis=None)), (0, reach.max(axis=None))], updatex=False)
        ax.autoscale_view()
        unit = f"change in {self.unit}" if added else self.unit
        ax.set(xlabel=label(curve.index.name), ylabel=fill(unit, 26))
        if len(lines) > 1:
            names = [f" {label(it)}" for it in self.lines]
            ax.legend(lines, names, frameon=False, fontsize="small")

    def draw_levels(self, ax: Axes, levels: pd.DataFrame) -> None:
        """Plot each task's level with its interval."""
        ax.axvline(0, color=NEUTRAL, linewidth=0.8)
        ax.errorbar(levels["level"], range(len(levels)), xerr=levels["reach"], fmt="o", color=GOOD)
        name_rows(ax, levels.index, "tasks")
        ax.set(xlabel=f"above an average task, in\n{self.unit}", ylim=(-0.7, len(levels) - 0.3))
        ax.locator_params("x", nbins=6)

    def _ask(self, X: pd.DataFrame, tasks: Array) -> Array:
        if not self.lines:
            return np.asarray(self.model.predict(X, tasks=tasks), float)[:, None]
        return self.model.predict_proba(X, tasks=tasks) @ np.transpose([*self.lines.values()])

    def _sweep(self, name: Any, values: pd.Index) -> pd.DataFrame:
        """Return the average prediction for some rows, with a column set to each value in turn."""
        sample = self.shuffled[: min(_ROWS, _MOST_QUERIES // len(values))]
        rows = np.tile(sample, len(values))
        X = self.X.iloc[rows].reset_index(drop=True)
        X[name] = values.repeat(len(sample))
        found = pd.DataFrame(self._ask(X, self.tasks[rows]))
        return found.groupby(X.index // len(sample)).mean().set_axis(values.rename(name))


def _choose_values(column: pd.Series) -> pd.Index:
    """Return usual values of a number or a category, in order, and none for other columns."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        counts = column.value_counts()[:_POINTS]
        return counts.index[counts >= _COMMON].sort_values()
    if column.dtype.kind != "f" or column.isna().all():
        return pd.Index([])
    if column.nunique() <= _POINTS:
        return pd.Index(np.unique(column.dropna()))
    return pd.Index(column.quantile(np.linspace(0.05, 0.95, _POINTS)).unique())
