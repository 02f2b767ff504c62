// Float64 reduced distances by direct differences, for distance matrices and for metrics that have no filter.
#include "candidate_mask.cuh"
#include "distance_tile.cuh"

// out[i, j] is the reduced distance between left[rows[i]] and right[columns[j]]. Swapping a pair changes no bit.
// The launch bound asks for few blocks a multiprocessor: left to itself, the compiler spills to fit more.
template <Formula FORMULA>
__global__ void __launch_bounds__(TILE_THREADS, FORMULA == LINF ? 1 : 2)
    distance_tile(Rows left, const i64* rows, i64 row_count, Rows right, const i64* columns, i64 column_count,
                  double power, double* out) {
  const Corner corner(column_count);
  const int down = threadIdx.x / STRIDE, across = threadIdx.x % STRIDE;
  double totals[OWN][OWN];
  reduce_tile({power, FORMULA}, {left, rows, row_count}, {right, columns, column_count}, corner, totals);
#pragma unroll
  for (int i = 0; i < OWN; i++)
#pragma unroll
    for (int j = 0; j < OWN; j++) {
      const i64 r = corner.row + down + STRIDE * i, c = corner.column + across + STRIDE * j;
      if (r < row_count && c < column_count) out[r * column_count + c] = totals[i][j];
    }
}

// `distance_tile` for latitudes and longitudes.
__global__ void haversine_tile(Rows left, const i64* rows, i64 row_count, Rows right, const i64* columns,
                               i64 column_count, double, double* out) {
  const Corner corner(column_count);
  const i64 c = corner.column + threadIdx.x % SIDE;
  if (c >= column_count) return;
  double from[2], to[2];
  right.read(columns[c], 0, 1, to);
  for (i64 r = corner.row + threadIdx.x / SIDE; r < min(corner.row + SIDE, row_count); r += blockDim.x / SIDE) {
    left.read(rows[r], 0, 1, from);
    out[r * column_count + c] = squared_chord(from, to);
  }
}

// A thread for each word of the candidate mask. The search adds a pair's terms in another order, for which SLACK leaves
// room.
__global__ void mask_from_distances(const double* distances, i64 count, i64 columns, const double* radii,
                                    unsigned* mask, i64 words) {
  constexpr double SLACK = 1e-9;
  const i64 place = thread_number(), row = place / words, first = place % words * PAIRS_PER_WORD;
  if (row >= count) return;
  unsigned word = 0;
  for (int j = 0; j < min((i64)PAIRS_PER_WORD, columns - first); j++) {
    const double reduced = distances[row * columns + first + j];
    word |= (unsigned)(reduced * (1 - SLACK) <= radii[row]) << j;
    word |= (unsigned)(reduced * (1 + SLACK) <= radii[row]) << (PAIRS_PER_WORD + j);
  }
  mask[place] = word;
}
