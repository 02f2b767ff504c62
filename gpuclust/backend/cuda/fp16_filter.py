"""Launching the fp16 filter: the size of its blocks on each card, and its work items. See kernels/filter.cuh."""

from functools import lru_cache
from typing import Any

from gpuclust.backend.cuda.codes import SLICE, TILE_COLUMNS, TILE_ROWS, Codes
from gpuclust.backend.cuda.launch import Card, Kernel, Shape, Struct, current_card
from gpuclust.backend.cuda.tuning import ITEM_OVERHEAD_SLICES, ROWS_IN_CACHE_BYTES
from gpuclust.backend.protocol import Array

STAGE_BYTES, SQUARES_BYTES, BARRIER_BYTES = (TILE_ROWS + TILE_COLUMNS) * 2 * SLICE, 4 * TILE_COLUMNS, 256
MAX_TILES = 1 << 16  # of a work item, which numbers them in 16 bits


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
        self.parts = splits * (1 if card.warpgroups else 4)  # each of which finds its own top-2 for a row
        super().__init__(rows, columns, numbers, count, splits)

    def run(self, kernel: FilterKernel, *arguments: Any) -> None:
        kernel.launch(self.blocks, self, *arguments)


@lru_cache(1024)
def choose_splits(row_blocks: int, tiles: int, depth: int, multiprocessors: int) -> int:
    """Into how many work items to split the tiles of a block of rows, for the last multiprocessor to end soonest."""
    to_fit_cache = -(-min(multiprocessors, row_blocks) * TILE_ROWS * 2 * depth // ROWS_IN_CACHE_BYTES)
    fewest = min(tiles, max(to_fit_cache, -(-tiles // MAX_TILES)))

    def duration(splits: int) -> int:
        rounds = -(-row_blocks * splits // multiprocessors)
        return rounds * (-(-tiles // splits) * depth // SLICE + ITEM_OVERHEAD_SLICES)

    return min(range(fewest, min(tiles, fewest + multiprocessors) + 1), key=duration)
