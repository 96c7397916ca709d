"""Items that are copies of each other. They would fill a graph's links, and flatter its tuning."""

import numpy as np

from flintml.compute.cpu.jit import kernel
from flintml.compute.neighbours.index import Found, nothing_found


class Copies:
    """Group g is ``members[starts[g]:starts[g + 1]]``, with the lowest key first."""

    def __init__(self, members: np.ndarray, starts: np.ndarray) -> None:
        self.members = members
        self.starts = starts

    @classmethod
    def of(cls, hashes: np.ndarray, keys: np.ndarray) -> "Copies":
        """The groups come in the order of their hashes, which is as good as shuffled."""
        members = np.lexsort((keys, hashes))
        firsts = np.unique(hashes[members], return_index=True)[1]
        return cls(members, np.append(firsts, len(members)))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def firsts(self) -> np.ndarray:
        return self.members[self.starts[:-1]]

    def expand(self, groups: Found) -> Found:
        """From each query's best groups to as many items."""
        items = nothing_found(*groups.rows.shape)
        _expand(groups.scores, groups.rows, self.members, self.starts, items.scores, items.rows)
        return items


@kernel
def _expand(
    group_scores: np.ndarray,
    groups: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    scores: np.ndarray,
    rows: np.ndarray,
) -> None:
    for i in range(len(rows)):
        filled = 0
        for j, group in enumerate(groups[i]):
            if group >= 0:
                count = min(starts[group + 1] - starts[group], rows.shape[1] - filled)
                scores[i, filled : filled + count] = group_scores[i, j]
                rows[i, filled : filled + count] = members[starts[group] :][:count]
                filled += count
