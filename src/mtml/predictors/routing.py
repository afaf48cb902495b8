"""Answer a query where the rows are: on the worker with its task, or partition by partition."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from mtml.columns.table import as_pandas
from mtml.compute.arrays import Array, Table, blocks, rows_by_code
from mtml.compute.partitions import is_partitioned, map_partitions
from mtml.compute.shards import Shards
from mtml.core.inputs import take_rows
from mtml.core.snapshots import Method, snapshot
from mtml.core.state import require_fitted
from mtml.core.tasks import SHARED, as_vector
from mtml.gp.kernel import inner_products
from mtml.predictors.ensemble import Ensemble
from mtml.predictors.parts import Parts
from mtml.predictors.updates import UpdatableEnsemble


class Piece(NamedTuple):
    """The queries for one shard."""

    rows: Array
    X: Table
    tasks: Any


def where_the_rows_are(query: Method) -> Method:
    """Let a `Router`'s method work on a sharded model, and its predictions take Dask input."""

    @wraps(query)
    def run(model: Any, X: Any = None, *args: Any, tasks: Any = None, **options: Any) -> Any:
        return model._route(query, X, args, tasks, options)  # noqa: SLF001

    return cast(Method, run)


class Router(UpdatableEnsemble):
    """Sends queries to the shards that hold their tasks, and joins the answers."""

    def _answer_type(self, method: str, min_confidence: float) -> tuple[list[Any] | None, Any]:
        """Return the columns, if there are several, and the dtype of a lazy prediction."""
        return None, np.float64

    def _route(
        self, query: Callable[..., Any], X: Any, args: Any, tasks: Any, options: dict[str, Any]
    ) -> Any:
        name, parts = query.__name__, self._parts
        if name in ("predict", "predict_proba") and is_partitioned(X):
            require_fitted(self)
            kind = self._answer_type(name, options.get("min_confidence", 0))
            return map_partitions(self, name, X, tasks, *kind, **options)
        if parts is None:
            return query(self, X, *args, tasks=tasks, **options)
        if X is None:
            self._require_rows(f"{name} with no X")
        if name.endswith("neighbors") and options.get("other_tasks"):
            self._require_rows(f"{name} with other_tasks")
        light, ensembles = snapshot(self), parts.ensembles
        light._parts = None  # noqa: SLF001
        split = partial(light._split, parts._replace(ensembles=None))  # noqa: SLF001
        answer = partial(light._answer, name, args, options)  # noqa: SLF001
        ensembles.require_workers()
        self._refuse_partitions(X)
        pieces = split(X, tasks)
        # `pick` would issue each warning only once in the model's life.
        asked: Shards[Any] = Shards([ensembles.parts[home] for home in pieces])
        return _joined(pieces, *asked.gather(answer, Shards.each(pieces.values())))

    def _split(self, parts: Parts, X: Table, tasks: Any) -> dict[int, Piece]:
        """Cut queries by shard. Those of an unseen task go to the shard with the nearest block."""
        (features, gaps, codes), anchors = self._encode(X, tasks), self._ensemble
        homes = (np.searchsorted(parts.bounds, codes, side="right") - 1).clip(min=0)
        if len(unseen := np.flatnonzero(codes == SHARED)) and len(parts.centres):
            for some in (unseen[part] for part in blocks(len(unseen), len(parts.centres))):
                plain = anchors.features.plain(features[some], gaps[some])
                Z = anchors.members[0].form.embed(plain, SHARED)
                homes[some] = parts.holders[inner_products(Z, parts.centres)[1].argmin(axis=1)]
        if by_row := np.ndim(tasks) > 0 and len(tasks) == len(codes):
            tasks = as_vector(tasks, "tasks", len(codes))
        X = X if hasattr(X, "shape") else as_pandas(X).to_numpy()
        return {
            home: Piece(rows, take_rows(X, rows), tasks[rows] if by_row else tasks)
            for home, rows in rows_by_code(homes)
        }

    def _answer(
        self, method: str, args: Any, options: dict[str, Any], part: Ensemble, piece: Piece
    ) -> Any:
        """Answer from one shard's ensemble, on its worker."""
        model = snapshot(self)
        model._ensemble, model._index = part, part.index  # noqa: SLF001
        return getattr(model, method)(piece.X, *args, tasks=piece.tasks, **options)


def _joined(pieces: dict[int, Piece], *answers: Any) -> Any:
    """Put the shards' answers in the order of the queries."""
    rows = [piece.rows for piece in pieces.values()]
    if not (found := [it for it in answers if it is not None]):  # an empty partition
        return []
    if isinstance(found[0], tuple):
        return tuple(_joined(pieces, *arrays) for arrays in zip(*found, strict=True))
    if isinstance(found[0], pd.DataFrame):
        lines = (it.assign(row=asked[it["row"]]) for asked, it in zip(rows, found, strict=True))
        return pd.concat(lines).sort_values(["row", "rank"], ignore_index=True)
    if found[0].ndim == 2:  # lists of neighbours may differ in length, or be empty
        width = min((it.shape[1] for it in found if it.shape[1]), default=0)
        found = [
            it[:, :width]
            if it.shape[1]
            else np.full((len(it), width), np.inf if it.dtype.kind == "f" else -1)
            for it in found
        ]
    return np.concatenate(found)[np.argsort(np.concatenate(rows))]
