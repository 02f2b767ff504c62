"""The float64 cost of a merge and the rule for ties, with which both backends refine their candidates."""

from gpuclust.backend.ward_protocol import MergeSearch
from gpuclust.host.jit import kernel
from gpuclust.host.rows import squared_distance


@kernel(allocates=False)
def offer(search: MergeSearch, i: int, j: int) -> None:
    """Cost the merge of i with j, and keep it if it is i's best."""
    squared = squared_distance(search.centres[i], search.centres[j])
    cost = squared * (search.sizes[i] * search.sizes[j] / (search.sizes[i] + search.sizes[j]))
    if i != j and (cost < search.costs[i] or (cost == search.costs[i] and i ^ j < i ^ search.partners[i])):
        search.partners[i], search.costs[i] = j, cost
