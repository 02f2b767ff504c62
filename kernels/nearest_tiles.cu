// The nearest centre where pairs are too few to pay for the filter: float64 differences, a tile of pairs at a time.
#include "assignment.cuh"
#include "distance_tile.cuh"

// A block for each tile. It writes nearest[part * rows.count + i], where part numbers the tile's centres.
__global__ void __launch_bounds__(TILE_THREADS)
    nearest_in_tiles(Side rows, Side centres, const double* penalties, TwoNearest* nearest) {
  const Corner corner(centres.count);
  double totals[OWN][OWN];
  reduce_tile({2, SQUARED_L2}, rows, centres, corner, totals);
#pragma unroll
  for (int i = 0; i < OWN; i++) {
    TwoNearest found;
#pragma unroll
    for (int j = 0; j < OWN; j++) {
      const int centre = corner.column + threadIdx.x % STRIDE + STRIDE * j;
      if (centre < centres.count) found.offer(totals[i][j] + (penalties ? penalties[centre] : 0), centre);
    }
    found.merge_lanes(STRIDE);
    const i64 row = corner.row + threadIdx.x / STRIDE + STRIDE * i;
    if (row < rows.count && threadIdx.x % STRIDE == 0) nearest[corner.column / SIDE * rows.count + row] = found;
  }
}

// A thread for each row.
__global__ void merge_tiles(const TwoNearest* nearest, i64 count, i64 parts, Assignment out) {
  const i64 i = thread_number();
  if (i >= count) return;
  TwoNearest found;
#pragma unroll 4
  for (i64 part = 0; part < parts; part++) found.merge(nearest[part * count + i]);
  out.store(i, found);
}
