"""Cut a batch of queries into pieces, and search them on the threads that the caller allows."""

from collections.abc import Callable, Iterator
from itertools import islice

from mtml.compute.arrays import Array, Matrix, blocks
from mtml.compute.threads import thread_budget, thread_count, thread_map
from mtml.core.fit import Fit
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.searcher import Neighborhood, Searcher
from mtml.neighbors.votes import Voters

_FEWEST, _MOST = 256, 4096  # queries in a piece
_PIECE_DISTANCES, _PIECE_VOTES = 2**22, 2**18
_PIECES_A_THREAD = 8  # at a time, since a waiting piece keeps its task's searcher alive

# Takes a task, some queries' positions in X, what they found, and the task's searcher and voters.
Visit = Callable[[int, Array, Neighborhood, Searcher, Voters], None]
Piece = tuple[int, Array, Searcher, Voters]


def search(
    index: NeighborIndex,
    fit: Fit,
    X: Matrix,
    codes: Array,
    count: Callable[[int], int],
    visit: Visit,
    n_jobs: int | None,
    others: bool = True,
) -> None:
    """Visit the `count(task)` nearest rows of each query whose task has rows.

    Visits come in any order and from several threads, so each must write only its own queries.
    """

    def pieces() -> Iterator[Piece]:
        for task, asked, searcher, voters in index.by_task(fit, codes, others):
            if len(asked) == 1:
                yield task, asked, searcher, voters
                continue
            size = min(max(_PIECE_DISTANCES // len(searcher.sizes), _FEWEST), _MOST)
            if voters is not None:  # equal rows can bring any number of classes to one spot
                votes = min(voters.most_at_a_spot * (count(task) + 1), len(voters.labels))
                size = min(size, _PIECE_VOTES // votes)
            for block in blocks(len(asked), 1, size):
                yield task, asked[block], searcher, voters

    def answer(piece: Piece) -> None:
        task, asked, searcher, voters = piece
        for found in searcher.around(X if len(asked) == len(codes) else X[asked], count(task)):
            visit(task, asked[found.asked], found, searcher, voters)

    if len(codes) <= _FEWEST:
        for piece in pieces():
            answer(piece)
        return
    with thread_budget(n_jobs):
        waiting = pieces()
        while group := list(islice(waiting, _PIECES_A_THREAD * thread_count())):
            thread_map(answer, group)
