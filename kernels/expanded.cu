// Euclidean and cosine distances from a matrix product in T: |a|^2 + |b|^2 - 2 a.b, recomputed where that cancels.
#include "distance_tile.cuh"

enum Outcome { SQUARED, ROOT, HALVED };
// Recomputing one pair costs as much as this many pairs do when the whole tile is recomputed.
constexpr int LONE_COST = 12;

// A warp for each row. A row too long for float32 gets a square of NaN, so all its pairs are recomputed.
template <class T>
__global__ void centre_and_scale_rows(Side side, const double* centre, double scale, T* scaled, T* squares) {
  const i64 i = warp_number();
  if (i >= side.count) return;
  double square = 0;
  side.rows.for_each_value(side.numbers[i], [&](int u, double value) {
    const double moved = (value - centre[u]) * scale;
    scaled[i * side.rows.n_features + u] = moved, square = fma(moved, moved, square);
  });
  square = warp_sum(square);
  if (lane_number() == 0) squares[i] = square < 1e34 ? square : infinity() - infinity();
}

// Where a block of distances goes. With a `mirror`, it also goes there, transposed. If that is `first` itself, the
// block is on the diagonal of a symmetric matrix, and only the pairs on and above it count.
struct Target {
  void *first, *mirror;
  i64 pitch, outcome;
};

// A block for each tile. The expanded form is kept where it is above `fraction` of |a|^2 + |b|^2.
template <class T>
__global__ void __launch_bounds__(TILE_THREADS, 2)
    finish_distances(const T* dots, Side left, const T* left_squares, Side right, const T* right_squares,
                     double fraction, double scale, Target target) {
  __shared__ int inexact_of_warps[TILE_THREADS / LANES];
  const Corner corner(right.count);
  const bool on_diagonal = target.first == target.mirror;
  if (on_diagonal && corner.row > corner.column) return;
  const int down = threadIdx.x / STRIDE, across = threadIdx.x % STRIDE;
  const auto row_of = [&](int pair) { return corner.row + down + STRIDE * (pair / OWN); };
  const auto column_of = [&](int pair) { return corner.column + across + STRIDE * (pair % OWN); };
  const auto counts = [&](i64 r, i64 c) { return r < left.count && c < right.count && (!on_diagonal || r <= c); };
  const auto distance = [&](auto reduced, decltype(reduced) unscale) {
    if (target.outcome == ROOT) return (T)(sqrt(reduced) * unscale);
    return (T)(target.outcome == HALVED ? fmin(reduced * unscale * unscale / 2, decltype(unscale)(2))
                                        : reduced * unscale * unscale);
  };

  T found[OWN * OWN];
  unsigned inexact = 0;
#pragma unroll
  for (int pair = 0; pair < OWN * OWN; pair++)
    found[pair] = dots[min(row_of(pair), left.count - 1) * right.count + min(column_of(pair), right.count - 1)];
#pragma unroll
  for (int pair = 0; pair < OWN * OWN; pair++) {
    const i64 r = row_of(pair), c = column_of(pair);
    const T both = left_squares[min(r, left.count - 1)] + right_squares[min(c, right.count - 1)];
    const T reduced = both - 2 * found[pair];
    if (counts(r, c) && !(reduced > (T)fraction * both + T(1e-30))) inexact |= 1 << pair;
    found[pair] = distance(reduced, (T)(1 / scale));
  }

  const int of_warp = warp_sum(__popc(inexact));
  if (lane_number() == 0) inexact_of_warps[threadIdx.x / LANES] = of_warp;
  __syncthreads();  // Every warp has counted.
  if (warp_sum(lane_number() < TILE_THREADS / LANES ? inexact_of_warps[lane_number()] : 0) > SIDE * SIDE / LONE_COST) {
    double totals[OWN][OWN];
    reduce_tile({2, SQUARED_L2}, left, right, corner, totals);
#pragma unroll
    for (int pair = 0; pair < OWN * OWN; pair++) found[pair] = distance(totals[pair / OWN][pair % OWN], 1.0);
  } else {
    for (; __any_sync(ALL_LANES, inexact); inexact &= inexact - 1) {
      const int own = inexact ? __ffs(inexact) - 1 : 0;
      const double reduced = reduced_distance_per_lane(inexact, {2, SQUARED_L2}, left.rows, left.number(row_of(own)),
                                                       right.rows, right.number(column_of(own)));
      const T recomputed = distance(reduced, 1.0);
#pragma unroll
      for (int pair = 0; pair < OWN * OWN; pair++)
        if (inexact && pair == own) found[pair] = recomputed;
    }
  }

#pragma unroll
  for (int pair = 0; pair < OWN * OWN; pair++)
    if (counts(row_of(pair), column_of(pair)))
      ((T*)target.first)[row_of(pair) * target.pitch + column_of(pair)] = found[pair];
  if (!target.mirror) return;
  // Each 16 rows are transposed in shared memory, so that the mirror's writes are coalesced too.
  __shared__ T turned[STRIDE][SIDE + 2];
#pragma unroll
  for (int i = 0; i < OWN; i++) {
    __syncthreads();  // The previous rows have been read.
#pragma unroll
    for (int j = 0; j < OWN; j++) turned[down][across + STRIDE * j] = found[i * OWN + j];
    __syncthreads();  // These rows are complete.
#pragma unroll
    for (int j = 0; j < OWN; j++) {
      const i64 r = corner.row + STRIDE * i + across, c = corner.column + down + STRIDE * j;
      if (counts(r, c) && !(on_diagonal && r == c))
        ((T*)target.mirror)[c * target.pitch + r] = turned[across][down + STRIDE * j];
    }
  }
}
