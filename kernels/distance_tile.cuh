// The reduced distances of a block's tile of 64 x 64 pairs, by direct differences.
#pragma once
#include "reduced_distance.cuh"

constexpr int SIDE = 64, DEPTH = 16, OWN = 4, STRIDE = SIDE / OWN, TILE_THREADS = STRIDE * STRIDE;

struct Corner {
  i64 row, column;

  __device__ __forceinline__ Corner(i64 columns) {
    const i64 across = (columns + SIDE - 1) / SIDE;
    row = blockIdx.x / across * SIDE, column = blockIdx.x % across * SIDE;
  }
};

struct Side {
  Rows rows;
  const i64* numbers;
  i64 count;

  __device__ __forceinline__ i64 number(i64 i) const { return numbered(numbers, min(i, count - 1)); }
};

// Thread t gets totals[i][j] for row t / STRIDE + STRIDE i and column t % STRIDE + STRIDE j of the tile.
__device__ __forceinline__ void reduce_tile(MetricDescriptor metric, const Side& left, const Side& right, Corner corner,
                                            double (&totals)[OWN][OWN]) {
  // The padding puts the four values that neighbouring threads store on different banks.
  __shared__ double left_slice[DEPTH][SIDE + 4], right_slice[DEPTH][SIDE + 4];
  const int line = threadIdx.x / 4, piece = threadIdx.x % 4, down = threadIdx.x / STRIDE, across = threadIdx.x % STRIDE;
  const i64 row = left.number(corner.row + line), column = right.number(corner.column + line);
#pragma unroll
  for (int i = 0; i < OWN * OWN; i++) totals[i / OWN][i % OWN] = 0;
  for (int first = 0; first < left.rows.n_features; first += DEPTH) {
    double a[DEPTH / 4], b[DEPTH / 4];
    left.rows.read(row, first + piece, 4, a);
    right.rows.read(column, first + piece, 4, b);
    __syncthreads();  // The previous slices have been read.
#pragma unroll
    for (int i = 0; i < DEPTH / 4; i++) left_slice[piece + 4 * i][line] = a[i], right_slice[piece + 4 * i][line] = b[i];
    __syncthreads();  // These slices are complete.
    for (int u = 0; u < min(DEPTH, left.rows.n_features - first); u++)
#pragma unroll
      for (int i = 0; i < OWN; i++)
#pragma unroll
        for (int j = 0; j < OWN; j++)
          totals[i][j] =
              metric.add(totals[i][j], left_slice[u][down + STRIDE * i] - right_slice[u][across + STRIDE * j]);
  }
}
