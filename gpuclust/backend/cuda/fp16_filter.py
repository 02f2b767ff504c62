"""Launching the screen: the shape of its blocks on each card, and the division of its work. See kernels/filter.cuh."""

from functools import lru_cache
from typing import Any

from gpuclust.backend.cuda.codes import SLICE, TILE_COLUMNS, TILE_ROWS, Codes
from gpuclust.backend.cuda.launch import Card, Kernel, Shape, Struct, current_card
from gpuclust.backend.protocol import Array

STAGE_BYTES, SQUARES_BYTES, BARRIER_BYTES = (TILE_ROWS + TILE_COLUMNS) * 2 * SLICE, 4 * TILE_COLUMNS, 256
# Each tile of columns reads the block's rows again. Those of all running blocks should fit in this much of L2.
ROWS_IN_CACHE_BYTES = 16 << 20
MAX_TILES = 1 << 16  # of a share, which numbers them in 16 bits
# Beginning and ending a share takes about as long as this many slices.
ITEM_OVERHEAD_SLICES = 4


class FilterKernel(Kernel):
    def shape(self, card: Card) -> Shape:
        if card.warpgroups:
            return Shape(384, 8 * (STAGE_BYTES + 2 * SQUARES_BYTES) + BARRIER_BYTES)
        return Shape(256, (4 if card.capability >= 80 else 2) * STAGE_BYTES)


class FilterJob(Struct):
    """The `count` rows with these numbers (None for the first so many) against all columns."""

    def __init__(self, rows: Codes, numbers: Array | None, count: int, columns: Codes) -> None:
        card, row_blocks = current_card(), -(-count // TILE_ROWS)
        splits = choose_splits(row_blocks, -(-columns.count // TILE_COLUMNS), columns.depth, card.multiprocessors)
        self.blocks = min(row_blocks * splits, card.multiprocessors) if card.warpgroups else row_blocks * splits
        self.parts = splits * (1 if card.warpgroups else 4)  # each of which finds leaders of its own for a row
        super().__init__(rows, columns, numbers, count, splits)

    def run(self, kernel: FilterKernel, *arguments: Any) -> None:
        kernel.launch(self.blocks, self, *arguments)


@lru_cache(1024)
def choose_splits(row_blocks: int, tiles: int, depth: int, multiprocessors: int) -> int:
    """Among how many shares to divide the tiles of a block of rows, for the last multiprocessor to end soonest."""
    to_fit_cache = -(-min(multiprocessors, row_blocks) * TILE_ROWS * 2 * depth // ROWS_IN_CACHE_BYTES)
    least = min(tiles, max(to_fit_cache, -(-tiles // MAX_TILES)))

    def slices_in_turn(splits: int) -> int:
        return -(-row_blocks * splits // multiprocessors) * (
            -(-tiles // splits) * depth // SLICE + ITEM_OVERHEAD_SLICES
        )

    return min(range(least, min(tiles, least + multiprocessors) + 1), key=slices_in_turn)
