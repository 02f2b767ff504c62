"""The CUDA backend's thresholds, and the pure functions (`*_route`) that choose a route from them.

Every route of a job gives the same answer. The figures were measured on an H100, except where a comment says not.
"""

from gpuclust.backend.cuda.launch import Card, current_card, round_up
from gpuclust.backend.grid import suits_grid
from gpuclust.backend.metric import Metric
from gpuclust.backend.routes import take_route

# ---- Nearest centre
# Up to this many columns, a float64 distance costs about what the fp16 filter's epilogue alone would.
MAX_DIRECT_FEATURES = 8
# The filter's launches and waits take as long as this many differences would, if float64 were as quick as float32.
FILTER_OVERHEAD = 4e9
MAX_TILE_RESULTS = (1 << 24) // 24  # partial results of 24 bytes, one for each row and tile of centres
TILE_SIDE = 64  # SIDE in kernels/distance_tile.cuh
# The filter's close calls are searched again. To do so without waiting for their number takes a mask for all rows,
# which may have this fraction of the scratch memory. A larger search is long beside one wait. No card has timed this.
MAX_MASK_FRACTION = 1 / 8

# ---- Estimates of the nearest centre from an inverted file. No card has timed these. The scan of its buckets has no
# tiles in shared memory, so it is taken to have an eighth of the filter's rate.
MIN_IVF_CENTRES, MIN_IVF_ROWS = 20_000, 20_000
MAX_IVF_FRACTION = 1 / 12  # of the groups. A search that would probe more is declined.
IVF_SAMPLE = 1024  # rows that see all centres, to choose how many groups the others probe

# ---- Searches between rows
MAX_TREE_FEATURES = 8  # AXES in kernels/search_tree.cu
# Brute force takes this many columns at a time. That fixes the order of sums, so no memory budget may change it.
MAX_COLUMNS, MAX_COLUMN_BYTES = 1 << 15, 16 << 20
FIRST_COLUMNS = 32  # where the pruning radius shrinks, ranges start at this size and grow
FEW_QUERIES = 2048  # For these, a range's launches cost more than the candidates that a longer range adds.
# The host waits for the GPU after this many multiply-adds or tree queries, so that Ctrl-C and progress keep up.
WORK_BETWEEN_WAITS, QUERIES_BETWEEN_WAITS = 1e13, 1 << 20
FLOAT64_TILE_COST = 50  # of a multiply-add, beside the fp16 filter's

# ---- Distance matrices
# Direct differences cost less than cuBLAS for fewer columns, rows or multiply-adds than these.
MIN_PRODUCT_FEATURES, MIN_PRODUCT_ROWS, MIN_PRODUCT_WORK = 24, 32, 1 << 28
# Smaller blocks would idle a large card, and larger ones would waste more of a symmetric matrix's diagonal.
PRODUCT_BLOCK_SIDE = 4096

# ---- Ward's merges: the host is quicker in as few columns as its k-d tree takes, and for a few clusters.
MAX_HOST_WARD_FEATURES, MIN_WARD_QUERIES = 8, 12

# ---- Float32 before float64. No card has timed this: the threshold parts those at 1/2 of float32's rate from 1/32.
MIN_SLOWNESS_FOR_FLOAT32 = 16

# ---- Sizes of launches
ENOUGH_WARPS = 16_384  # to fill any card
# Each tile of columns reads a block's rows again. Those of all running blocks should fit in this much of L2.
ROWS_IN_CACHE_BYTES = 16 << 20
ITEM_OVERHEAD_SLICES = 4  # Starting and ending one of the filter's work items takes as long as this many slices.


def nearest_route(n: int, k: int, d: int, card: Card) -> str:
    if d <= MAX_DIRECT_FEATURES:
        return "direct"
    differences = round_up(n, TILE_SIDE) * round_up(k, TILE_SIDE) * (d + TILE_SIDE)
    few = differences <= FILTER_OVERHEAD / card.float64_slowness and n * -(-k // TILE_SIDE) <= MAX_TILE_RESULTS
    return "tiles" if few else "fp16 filter"


def close_calls_route(n: int, k: int, d: int, scratch_bytes: int) -> str:
    """Where the rows that need a second search are counted. A row's mask has 2 bits a centre, its results 128 bytes."""
    small = n * max(round_up(k, 64) // 4 / MAX_MASK_FRACTION, 128) <= scratch_bytes
    return "device" if small and n * k * d <= WORK_BETWEEN_WAITS else "host"


def estimate_route(n: int, k: int) -> str:
    """Unlike the other jobs' routes, "ivf" changes the answer, within the caller's slack."""
    return "ivf" if k >= MIN_IVF_CENTRES and n >= MIN_IVF_ROWS else "all centres"


def precision_route(card: Card) -> str:
    return "float32 first" if card.float64_slowness >= MIN_SLOWNESS_FOR_FLOAT32 else "float64"


def float32_first() -> bool:
    """Whether the current card filters in float32 before it computes a float64 distance."""
    return take_route("cuda precision", precision_route(current_card()), ("float64", "float32 first")) != "float64"


def search_route(d: int, metric: Metric) -> str:
    if d <= MAX_TREE_FEATURES:
        return "tree"
    return "fp16 filter" if metric.squares else "tiles"


def dbscan_route(d: int, metric: Metric) -> str:
    """No card has timed the grid. It sorts once, where the tree sorts for each of its levels."""
    return "grid" if suits_grid(d, metric) else "search"


def distances_route(rows: int, columns: int, d: int, metric: Metric) -> str:
    large = d >= MIN_PRODUCT_FEATURES and min(rows, columns) >= MIN_PRODUCT_ROWS
    return "product" if metric.squares and large and rows * columns * d >= MIN_PRODUCT_WORK else "tiles"


def ward_route(queries: int, d: int) -> str:
    return "host" if d <= MAX_HOST_WARD_FEATURES or queries < MIN_WARD_QUERIES else "device"
