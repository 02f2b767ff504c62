"""The CPU's routing thresholds and cost constants, and the pure functions that choose a route by them.

Callers pass each choice through `routes.take_route`, under the job named in its heading. No choice changes an exact
answer. Costs are rough cycles, counted and never timed, so a run repeats. Throughout, n counts rows, d features and
k centres. Sizes that only fit a loop to the cache or the registers stay beside that loop.
"""

from gpuclust.backend.cpu.int8_tile import LANES

# "filter": int8, projected (int8 on principal axes), float32, or direct (no filter).

# Registers of 512 bits, which hold 16 sums, double the rate of both products.
INT8_VALUES_PER_CYCLE = 50 * LANES // 8
VALUES_PER_CYCLE = {
    "int8": INT8_VALUES_PER_CYCLE,
    "projected": INT8_VALUES_PER_CYCLE,
    "float32": 13 * LANES // 8,
    "direct": 3,
}
PAIR_CYCLES = 0.6  # to filter a pair, besides its features
REFINE_CYCLES = 60  # to refine a pair, besides one for each feature
PAIRS_PER_REFINEMENT = 8  # One refinement costs what int8 saves over float32 on this many pairs.
MIN_INT8_FEATURES = 7


def pair_cycles(kind: str, d: int) -> float:
    return PAIR_CYCLES + d / VALUES_PER_CYCLE[kind]


def int8_block_rows(d: int) -> int:
    """Rows that pass over a panel of columns while it is in the cache. CPUs with AVX-512 have room for more."""
    return 192 if LANES == 16 and 512 <= d <= 1024 else 96


# "nearest": direct, tree (of the centres), lanes, or filter.

MAX_LANES_FEATURES = 32  # Above it, Points keep their int8 codes.
# Direct differences beat a filter up to this many centres, values in all centres, or pairs.
MAX_DIRECT_CENTRES = 12
MAX_DIRECT_VALUES = 128
MAX_DIRECT_PAIRS = 2**16
MAX_CENTRE_TREE_FEATURES = 4
MIN_TREE_CENTRES_PER_FEATURE = 1280
MIN_CENTRE_TREE_ROWS = 2048
PROBE_ROWS = 48  # that try the int8 filter for a large job


def nearest_route(n: int, k: int, d: int) -> str:
    if d > MAX_LANES_FEATURES:
        return "filter"
    if k <= MAX_DIRECT_CENTRES or k * (d + 2) <= MAX_DIRECT_VALUES or n * k <= MAX_DIRECT_PAIRS:
        return "direct"
    few_features = d <= MAX_CENTRE_TREE_FEATURES
    return "tree" if few_features and k >= MIN_TREE_CENTRES_PER_FEATURE * d and n >= MIN_CENTRE_TREE_ROWS else "lanes"


def nearest_cycles(route: str, k: int, d: int) -> float:
    """For a row. The route is direct, lanes, or a filter's kind."""
    if route == "direct":
        return k * (d + 2) / 6 + 30
    return k * (d + 6) / 20 + 2 * d + 30 if route == "lanes" else k * pair_cycles(route, d) + d + 50


def probes_nearest(n: int, k: int) -> bool:
    return n > 20 * PROBE_ROWS and k > 32


def nearest_filter(k: int, refined: int) -> str:
    """The better filter, if int8 left `refined` pairs to refine for PROBE_ROWS rows."""
    return "float32" if refined * PAIRS_PER_REFINEMENT > PROBE_ROWS * (k + 64) else "int8"


# "estimate_nearest": ivf, which may still decline data without structure, or all_centres.

MIN_IVF_CENTRES = 1500
IVF_SAMPLE = 384  # rows that see all centres, to choose how many groups the others probe
MIN_IVF_ROWS = 6 * IVF_SAMPLE
MAX_IVF_FRACTION = 0.5  # of the pairs. A search that would filter more is declined.


def estimate_route(n: int, k: int) -> str:
    return "ivf" if k >= MIN_IVF_CENTRES and n >= MIN_IVF_ROWS else "all_centres"


# "kmeans_steps": fused in one kernel, or separate primitives.

MIN_FUSED_VALUES = 2**18  # A smaller fit takes milliseconds either way, and is spared seconds of compiling.


def steps_route(n: int, d: int, by_ivf: bool) -> str:
    """A search by an inverted file has too much Python to be fused, and its steps are long."""
    return "separate" if by_ivf or n * (d + 16) < MIN_FUSED_VALUES else "fused"


def keeps_shortlists(k: int, d: int) -> bool:
    """Whether a pass costs more than some sweeps over shortlists."""
    return k >= 64 and d >= 96 and k * d >= 60_000


def groups_subclusters(k: int, d: int) -> bool:
    return d >= MIN_GROUPED_FEATURES and 2 * k * d > MAX_PRIVATE_SUMS


# "ward": direct, tree or filter, for `queries` of n clusters.

MIN_WARD_QUERIES = 12  # Building a tree or a filter costs as much as this many direct scans.
MIN_WARD_WORK = 2**19
MAX_WARD_TREE_FEATURES = 8
WARD_PROBES = 6


def ward_route(queries: int, n: int, d: int) -> str:
    if queries < MIN_WARD_QUERIES or n * queries * (d + 16) < MIN_WARD_WORK:
        return "direct"
    return "tree" if d <= MAX_WARD_TREE_FEATURES else "filter"


def probes_ward(queries: int) -> bool:
    return queries > 20 * WARD_PROBES


def ward_filter(n: int, refined: int) -> str:
    """As `nearest_filter`. These centres come from memory and not the cache, so refining costs four times as much."""
    return "float32" if 4 * refined * PAIRS_PER_REFINEMENT > WARD_PROBES * (n + 512) else "int8"


# "core_distances": counted in a tree, or listed by a search for the k nearest rows.

MIN_COUNTED_NEIGHBORS = 48
MAX_COUNTED_FEATURES = 8


def core_distances_route(d: int, k: int, tree_bytes: int, budget: int) -> str:
    counts = k >= MIN_COUNTED_NEIGHBORS and d <= MAX_COUNTED_FEATURES
    return "counted" if counts and may_use_tree(d, tree_bytes, budget) else "listed"


# "pairs": tree or brute_force. "pairs.plan": by_shape or probed. "pairs.tiles": plain or grouped.

ALWAYS_TREE_FEATURES = 5
UNPROBED_TREE_FEATURES = 16
MAX_TREE_FEATURES = 32
# A probe, grouped tiles and a projection each have a fixed cost. These are the least jobs that repay it.
MIN_PROBED_PAIRS = 2e7
MIN_PROBED_QUERIES = 192
MIN_GROUPED_ROWS = 2048
MIN_PROJECTED_PAIRS = 3e8
SHORT_LIMIT = 0.4
PROJECTED_FEATURES = (16, 32, 64, 96, 128, 192, 256)
PROBE_COLUMNS = 2048
DENSE_FRACTION = 0.02  # A row with this fraction of all rows within its radius is in a dense region.
CHEAP_TREE_CYCLES = 5000  # for a query. Brute force would not beat this by much.
BORUVKA_NEIGHBORS = 16  # A tree skips the query's own component, so Boruvka's step costs about as this kNN does.


def pair_filters(n: int, d: int, has_codes: bool, budget: int) -> list[str]:
    """The filters for squared Euclidean distances whose copy of the rows fits the budget, the quickest first."""
    return ["int8"] * (has_codes and 2 * n * d <= budget) + ["float32"] * (4 * n * (d + 2) <= budget / 2)


def may_use_tree(d: int, tree_bytes: int, budget: int) -> bool:
    return d <= MAX_TREE_FEATURES and tree_bytes <= budget / 2


def traversal_by_shape(d: int, tree_allowed: bool, can_filter: bool) -> str:
    tree = d <= ALWAYS_TREE_FEATURES or (tree_allowed and (d <= UNPROBED_TREE_FEATURES or not can_filter))
    return "tree" if tree else "brute_force"


def planning(queries: int, n: int) -> str:
    return "probed" if queries * n >= MIN_PROBED_PAIRS and queries >= MIN_PROBED_QUERIES else "by_shape"


def groups_tiles(queries: int, n: int) -> bool:
    return min(queries, n) >= MIN_GROUPED_ROWS


def tries_projections(pairs: float, relative_limit: float) -> bool:
    """`relative_limit` is a fraction of the typical squared distance. Axes must keep more than that of the variance."""
    return pairs >= MIN_PROJECTED_PAIRS * (1 if relative_limit < SHORT_LIMIT else 30)


def projection_cycles(d: int, axes: int) -> float:
    """For each row."""
    return d * axes / 7


def tree_cycles(d: int, boxes: float, leaves: float, rows: float, top_k: bool) -> float:
    """For a query that tests and scans this many. A top-k search starts with no limit, which doubles its work."""
    return (boxes * (d + 4) + leaves * 25 + (rows + 4 * leaves) * d / 3) * (2 if top_k else 1)


def refine_cycles(kind: str, d: int, candidate_fraction: float, top_k: bool) -> float:
    """For each pair filtered. A top-k search refines more while its limit falls.

    But on all features it has many candidates only in a tight cluster, whose rows then come from the cache.
    """
    factor = 1 if not top_k else 2 if kind == "projected" else 0.4
    return candidate_fraction * (d * factor + REFINE_CYCLES * (1 + top_k))


# "top_k" (by brute force, of all rows against themselves): symmetric, which sees each pair once, or one_way.

SYMMETRIC_FRACTION = 0.55  # It skips no tile, and costs what a search one way of this fraction of the pairs does.
MAX_GUESSED_NEIGHBORS = 256  # Beyond it, keeping the guesses sorted costs more than it saves.


def likely_fraction(d: int) -> float:
    """Of the width between a pair's int8 bounds. The estimate is in the middle, and we allow four standard deviations.

    If rounding errors point in random directions, one standard deviation is 1 / sqrt(8 d) of the width.
    """
    return 0.5 + 4 / (8 * d) ** 0.5


def listed_candidates(k: int) -> int:
    """How many a query holds before it must refine them."""
    return min(6 * k + 38, 2048)


def lists_fit(n: int, k: int, budget: int) -> bool:
    return n * (8 * listed_candidates(k) + 4 * k + 64) <= budget / 4


# "dbscan": grid, for the rows and metrics that it takes (backend/grid.py), or search, which is the job "pairs".

GRID_BYTES_PER_ROW = 128  # at most, when each row has a cell of its own


def dbscan_route(n: int, budget: int) -> str:
    return "grid" if n * GRID_BYTES_PER_ROW <= budget else "search"


# "components" (DBSCAN by brute force): one_pass, which lists `listed` neighbours of each row, or three_passes.

MAX_LISTED_NEIGHBORS = 256


def components_route(n: int, listed: int, budget: int) -> str:
    return "one_pass" if listed <= MAX_LISTED_NEIGHBORS and 4 * n * listed <= budget / 4 else "three_passes"


# "distances": blas or direct. Both keep the accuracy that `PairIndex.distances` states.

MAX_DIRECT_MATRIX_FEATURES = 12
MAX_DIRECT_MATRIX_SIDE = 4
MAX_DIRECT_SUM_FEATURES = 24  # the same choice in the silhouette's sums


def distances_route(rows: int, columns: int, d: int) -> str:
    return "blas" if d > MAX_DIRECT_MATRIX_FEATURES and min(rows, columns) > MAX_DIRECT_MATRIX_SIDE else "direct"


# Sums by label: up to this many, each block of rows gets sums of its own. Beyond it, each thread owns some labels.

MAX_PRIVATE_SUMS = 16_384
MIN_GROUPED_FEATURES = 128  # Such rows are first grouped by label, so that each sum stays in the cache.
