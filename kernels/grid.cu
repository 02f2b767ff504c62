// DBSCAN on a grid, with a thread for each row in the order of the cells. backend/grid.py has the method and proof.
// Pairs are compared in float32, by their places within their cells, and in float64 only if that leaves them open.
#include "reduced_distance.cuh"
#include "union_find.cuh"

constexpr int AXES = 3, REACH = 2, MAX_SCANS = 256;

struct Layout {
  const double *coordinates, *low;  // (axes, size) and (axes,)
  const i64* strides;
  double scale;
  i64 size, axes;

  // The product is rounded by itself, so that both kernels get the same bits.
  __device__ __forceinline__ double place(i64 row, int axis) const {
    return __dmul_rn(coordinates[axis * size + row] - low[axis], scale);
  }
};

struct alignas(16) Place {
  float fraction[AXES];  // of a cell's side
  int cell;
};

struct Run {
  i64 key_offset, steps[AXES - 1];
};

// A row's place, seen from the corner of a neighbouring cell.
struct Query {
  float at[AXES];
  i64 position;
};

struct Grid {
  Rows rows;
  const Place* places;
  const i64 *order, *keys, *starts;
  const Run* runs;
  bool* core;   // by position
  int* lowest;  // the number of each cell's lowest core row, or NO_ROW
  double limit;
  i64 size, cell_count, run_count, haversine;
  float inner, outer;  // squared distances in cells, between which float32 does not decide

  // Calls visit(cell, query) for each occupied cell that may have rows in reach, until that returns true.
  template <class Visit>
  __device__ __forceinline__ void for_each_cell(i64 position, bool earlier_only, Visit visit) const {
    const Place own = places[position];
    for (int number = 0; number < run_count; number++) {
      const Run run = runs[number];
      if (earlier_only && run.key_offset > 0) continue;
      const i64 middle = keys[own.cell] + run.key_offset, end = earlier_only ? own.cell : cell_count;
      Query query = {{0, own.fraction[1] - (int)run.steps[0], own.fraction[2] - (int)run.steps[1]}, position};
      if (gap_to_cell(query) > outer) continue;
      for (int cell = first_from(middle - REACH); cell < end && keys[cell] <= middle + REACH; cell++) {
        query.at[0] = own.fraction[0] - (int)(keys[cell] - middle);
        if (gap_to_cell(query) <= outer && visit(cell, query)) return;
      }
    }
  }

  __device__ __forceinline__ int first_from(i64 key) const {
    int low = 0, high = cell_count;
    while (low < high) {
      const int middle = low + (high - low) / 2;
      if (keys[middle] < key)
        low = middle + 1;
      else
        high = middle;
    }
    return low;
  }

  __device__ __forceinline__ static float gap_to_cell(const Query& query) {
    float total = 0;
#pragma unroll
    for (int u = 0; u < AXES; u++) {
      const float gap = fmaxf(fmaxf(-query.at[u], query.at[u] - 1), 0);
      total = fmaf(gap, gap, total);
    }
    return total;
  }

  __device__ __forceinline__ bool within(const Query& query, i64 position) const {
    const Place other = places[position];
    float total = 0;
#pragma unroll
    for (int u = 0; u < AXES; u++)
      total = fmaf(query.at[u] - other.fraction[u], query.at[u] - other.fraction[u], total);
    return total <= inner || (total <= outer && reduced_distance(order[query.position], order[position]) <= limit);
  }

  // The same operations as the tree's.
  __device__ __forceinline__ double reduced_distance(i64 row, i64 other_row) const {
    double a[AXES], b[AXES], total = 0;
    rows.read(row, 0, 1, a);
    rows.read(other_row, 0, 1, b);
    if (haversine) return squared_chord({a[0], a[1]}, {b[0], b[1]});
#pragma unroll
    for (int u = 0; u < AXES; u++) total = fma(a[u] - b[u], a[u] - b[u], total);
    return total;
  }
};

__global__ void make_keys(Layout layout, i64* keys) {
  const i64 row = thread_number();
  if (row >= layout.size) return;
  i64 key = 0;
  for (int u = 0; u < layout.axes; u++) key += (i64)layout.place(row, u) * layout.strides[u];
  keys[row] = key;
}

// `cells_so_far` counts the cells that start at or before each position.
__global__ void place_rows(Layout layout, const i64* order, const int* cells_so_far, void* places) {
  const i64 position = thread_number();
  if (position >= layout.size) return;
  Place place = {{}, cells_so_far[position] - 1};
#pragma unroll
  for (int u = 0; u < AXES; u++) {
    const double at = u < layout.axes ? layout.place(order[position], u) : 0;
    place.fraction[u] = at - floor(at);
  }
  ((Place*)places)[position] = place;
}

// `weights` are by position, or null. The sort is stable, so a dense cell's first row is its lowest.
__global__ void find_core(Grid grid, const bool* dense, const double* weights, double least) {
  const i64 position = thread_number();
  if (position >= grid.size) return;
  const int own_cell = grid.places[position].cell, least_rows = fmin(ceil(least), (double)NO_ROW);
  bool core = dense[own_cell];
  if (!core) {
    double mass = 0;
    int count = 0;
    grid.for_each_cell(position, false, [&](int cell, const Query& query) {
      for (i64 other = grid.starts[cell], end = grid.starts[cell + 1]; other < end && !core; other++)
        if (grid.within(query, other)) core = weights ? (mass += weights[other]) >= least : ++count >= least_rows;
      return core;
    });
  }
  grid.core[position] = core;
  if (core && (!dense[own_cell] || position == grid.starts[own_cell]))
    atomicMin(grid.lowest + own_cell, (int)grid.order[position]);
}

// Each core row tries to unite its cell with the earlier ones. A cell is in the sets as its lowest core row.
//
// Two rows that had one root at any time are in one set for good, so a stale root can only cause a needless scan.
// Only MAX_SCANS scans of a cell's rows may go beyond MAX_SCANS rows. The count after the last cell's says that one
// was refused.
__global__ void unite_cells(Grid grid, int* parents, int* long_scans) {
  const i64 position = thread_number();
  if (position >= grid.size || !grid.core[position]) return;
  const UnionFind sets = {parents};
  const int own_cell = grid.places[position].cell, own = grid.lowest[own_cell];
  grid.for_each_cell(position, true, [&](int cell, const Query& query) {
    const int theirs = grid.lowest[cell];
    if (theirs == NO_ROW) return false;
    const i64 start = grid.starts[cell], count = grid.starts[cell + 1] - start;
    for (i64 done = 0; done < count; done++) {
      if (done % LANES == 0 && sets.root(own) == sets.root(theirs)) break;
      if (done == MAX_SCANS && (unsigned)atomicAdd(long_scans + own_cell, 1) >= MAX_SCANS) {
        long_scans[grid.cell_count] = 1;
        break;
      }
      if (grid.core[start + done] && grid.within(query, start + done)) {
        sets.join(own, theirs);
        break;
      }
    }
    return false;
  });
}

// A thread for each cell, whose lowest core row gives way to that of its whole cluster.
__global__ void root_cells(Grid grid, int* parents) {
  const i64 cell = thread_number();
  if (cell < grid.cell_count && grid.lowest[cell] != NO_ROW)
    grid.lowest[cell] = UnionFind{parents}.root(grid.lowest[cell]);
}

// The results are by row number.
__global__ void label_rows(Grid grid, i64* roots, bool* core) {
  const i64 position = thread_number();
  if (position >= grid.size) return;
  int root = grid.lowest[grid.places[position].cell];
  if (!grid.core[position])
    grid.for_each_cell(position, false, [&](int cell, const Query& query) {
      const int theirs = grid.lowest[cell];
      for (i64 other = grid.starts[cell], end = grid.starts[cell + 1]; other < end && theirs < root; other++)
        if (grid.core[other] && grid.within(query, other)) root = theirs;
      return false;
    });
  roots[grid.order[position]] = root == NO_ROW ? -1 : root;
  core[grid.order[position]] = grid.core[position];
}
