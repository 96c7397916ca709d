"""An evenly spread share of a rank's rows."""

from collections.abc import Iterable, Iterator

from flintml.compute.block import Block
from flintml.compute.matrices import form_of, stack_blocks

GOLDEN = (5**0.5 - 1) / 2


def thin_out(blocks: Iterable[tuple[int, Block]], stride: int) -> Iterator[Block]:
    """Take one row in ``stride`` of numbered blocks, and join those into full blocks again."""
    pieces: list[Block] = []
    waiting = 0
    for number, block in blocks:
        # Each block starts elsewhere, or rows that repeat with some period could all be missed.
        piece = block[int(number * GOLDEN % 1 * stride) :: stride]
        if pieces and (waiting >= len(block) or form_of(piece) != form_of(pieces[0])):
            yield stack_blocks(pieces)
            pieces, waiting = [], 0
        if len(piece):
            pieces.append(piece)
            waiting += len(piece)
    if pieces:
        yield stack_blocks(pieces)
