"""Whether work stands to gain from a GPU, for ``device="auto"``.

A job's ``prefers_cpu`` hook judges one rank's rows. It returns why CPUs suit them better, or None
to ask for the GPU. All ranks use their GPUs if any asks.
"""

from typing import Any

from flintml.compute.block import Block

# Cores pass over this many stored values in milliseconds. Opening a GPU takes about a second.
PREVIEW_VALUES = 1 << 22
# Below this width, summing a row's products costs a core less than receiving the row.
_MIN_ONE_PASS_WIDTH = 256


def never(rows: Any, settings: Any) -> str | None:
    """The hook of work that takes a GPU wherever there is one."""
    return None


def if_small(blocks: list[Block], settings: Any = None) -> str | None:
    """The hook of work that passes over its rows many times."""
    if sum(block.x.size for block in blocks) >= PREVIEW_VALUES:
        return None
    return f"No rank has {PREVIEW_VALUES:,} values, and fewer do not repay opening a GPU."


def if_small_or_narrow(blocks: list[Block], settings: Any = None) -> str | None:
    """The hook of work that sums a covariance in one pass, as the rows arrive."""
    if blocks[0].num_features >= _MIN_ONE_PASS_WIDTH:
        return if_small(blocks)
    return (
        f"One pass over fewer than {_MIN_ONE_PASS_WIDTH} features keeps up with Spark's rows "
        "without a GPU."
    )
