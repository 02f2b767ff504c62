// The last steps of finding components, after the search with `Connect`.
#include "reductions.cuh"

// A thread for each position in the tree's order: a core row joins the lowest core row of each flagged node above it.
__global__ void join_flagged(const int* order, i64 size, const int* level_starts, i64 levels,
                             Connect::Arguments given) {
  const i64 position = thread_number();
  if (position >= size || !given.core[order[position]]) return;
  for (i64 level = 0, place = position / LANES; level < levels; level++, place /= LANES) {
    const i64 node = level_starts[level] + place;
    if (given.node_flagged[node]) given.sets.join(order[position], given.node_lowest_core[node]);
  }
}

// A thread for each row. Rows that are not core get -1.
__global__ void read_roots(int* parents, const bool* core, i64 size, i64* roots) {
  const i64 row = thread_number();
  if (row < size) roots[row] = core[row] ? UnionFind{parents}.root(row) : -1;
}
