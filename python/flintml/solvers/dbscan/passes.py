"""DBSCAN's three passes over all ranks' rows. ``budget`` limits the bytes that travel at once."""

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.block import Matrix
from flintml.compute.cpu.hashing import RowHasher
from flintml.compute.dbscan.index import RadiusIndex, keep_nearer
from flintml.compute.dbscan.union_find import roots_of
from flintml.solvers.dbscan.halo import Halo
from flintml.solvers.dbscan.merge import Pieces, lowest_of_each


def count(comm: Communicator, index: RadiusIndex, enough: int, budget: int) -> np.ndarray:
    """Each item's neighbors, itself among them, counted no further than ``enough``."""
    missing = enough - index.count_own(enough)
    visits = Halo(comm, index, budget).visit(
        index.x, [missing], lambda visitors, wanted: [index.count(visitors, wanted)], missing
    )
    for rows, (found,) in visits:
        missing[rows] -= found
    return enough - missing


def link(comm: Communicator, cores: RadiusIndex, budget: int) -> tuple[np.ndarray, int]:
    """Each core row's cluster, and the number of clusters."""
    items = np.arange(len(cores))
    parents = np.arange(len(cores))
    cores.link(cores.x, items, items + 1, parents)
    parents = roots_of(parents, items)
    is_root = parents == items
    roots = items[is_root]
    piece_of = (is_root.cumsum() - 1)[parents]
    pieces = Pieces(comm, len(roots))

    def serve(visitors: Matrix, their_pieces: np.ndarray, shares: np.ndarray) -> list[np.ndarray]:
        if len(shares):
            guests, places = np.unique(their_pieces, return_inverse=True)
            guest_nodes = len(cores) + np.arange(len(guests))
            forest = np.concatenate([parents, guest_nodes])
            reach = np.ceil(shares * len(cores)).astype(np.int64)
            cores.link(visitors, guest_nodes[places], reach, forest)
            # A root is its set's lowest node, so whatever was joined now hangs under an item.
            nodes = np.concatenate([roots, guest_nodes])
            tops = roots_of(forest, nodes)
            names = np.concatenate([pieces.own, guests])
            joined = (tops != nodes) & (tops < len(cores))
            pieces.note(names[joined], pieces.own[piece_of[tops[joined]]])
            parents[roots] = tops[: len(roots)]
        return []

    # A row that is some share of the way through its rank's cores meets that share of another's.
    # So each of two ranks tests half of their pairs.
    notes = [pieces.own[piece_of], (items + 1) / max(len(cores), 1)]
    for _ in Halo(comm, cores, budget).visit(cores.x, notes, serve):
        pass
    pieces.join()
    numbers, clusters = pieces.number(lowest_of_each(piece_of, len(roots), RowHasher()(cores.x)))
    return numbers[piece_of], clusters


def attach(
    comm: Communicator, cores: RadiusIndex, labels: np.ndarray, loose: Matrix, budget: int
) -> np.ndarray:
    """The label of each loose row's nearest core row within eps, if it has one."""
    squares, found = cores.nearest(loose, labels)
    visits = Halo(comm, cores, budget).visit(loose, [], lambda x: list(cores.nearest(x, labels)))
    for rows, offers in visits:
        keep_nearer(squares, found, rows, *offers)
    return found
