// The moments of a mixture's components about their means, from a staged batch. See gaussian_scores.cu.
//
// A warp owns one tile of one component's sums over one segment of the batch, so there are no atomics and the bits
// repeat. It skips the rows whose responsibility is negligible. Sums are in T over BLOCK_ROWS rows, and then move to
// float64.
#include "gaussian.cuh"

constexpr int BLOCK_ROWS = 256;

template <class T>
struct Batch {
  const T* lines;   // (pitch, width)
  const T* means;   // (k, width)
  const T* resps;   // (k, pitch)
  const T* floors;  // (k,) the greatest weighted responsibility that is negligible
  i64 pitch, width, d, k, segments;
};

// The work of a warp, of which there are `tiles` for each component in each segment.
struct Job {
  i64 tile, component, segment, slot;

  __device__ __forceinline__ Job(i64 tiles, i64 k) {
    tile = warp_number() % tiles, slot = warp_number() / tiles;
    component = slot % k, segment = slot / k;
  }
};

// The whole warp calls add(line, resp) for each row that matters, and flush() after each block that had one.
template <class T, class Add, class Flush>
__device__ __forceinline__ void for_each_member(const Batch<T>& batch, const Job& job, Add add, Flush flush) {
  const T* resps = batch.resps + job.component * batch.pitch;
  for (i64 block = job.segment * BLOCK_ROWS; block < batch.pitch; block += batch.segments * BLOCK_ROWS) {
    bool any = false;
    for (i64 first = block; first < block + BLOCK_ROWS; first += LANES)
      for_each_lane(resps[first + lane_number()] > batch.floors[job.component], [&](int lane) {
        add(batch.lines + (first + lane) * batch.width, resps[first + lane]);
        any = true;
      });
    if (any) flush();
  }
}

// `sums` is (segments, k, 2 d + 1): the sums of r e, of r e^2 and of r. A lane has four columns of a tile of 128.
template <class T>
__global__ void sum_columns(Batch<T> batch, i64 tiles, double* sums) {
  const Job job(tiles, batch.k);
  if (job.segment >= batch.segments) return;
  const i64 own = (job.tile * LANES + lane_number()) * 4, read = min(own, batch.width - 4);
  const auto mean = read_pack<4>(batch.means + job.component * batch.width + read);
  double* out = sums + job.slot * (2 * batch.d + 1);
  T first[4] = {}, squares[4] = {}, mass = 0;
  const auto add = [&](const T* line, T resp) {
    const auto x = read_pack<4>(line + read);
    mass += resp;
#pragma unroll
    for (int c = 0; c < 4; c++) {
      const T deviation = x.at[c] - mean.at[c];
      first[c] += resp * deviation, squares[c] += resp * deviation * deviation;
    }
  };
  for_each_member(batch, job, add, [&] {
#pragma unroll
    for (int c = 0; c < 4; c++) {
      if (own + c < batch.d) out[own + c] += first[c], out[batch.d + own + c] += squares[c];
      first[c] = squares[c] = 0;
    }
    if (own == 0) out[2 * batch.d] += mass;
    mass = 0;
  });
}

// `sums` is (segments, k, d, d): the sums of r e e^T. A lane has 8 x 4 values of a tile of 32 x 32. The warps of
// the tiles above the diagonal leave at once.
template <class T>
__global__ void __launch_bounds__(128, 2) sum_products(Batch<T> batch, i64 tiles, double* sums) {
  constexpr int DOWN = 8, ACROSS = 4;
  const Job job(tiles, batch.k);
  const int side = batch.width / LANES, tile_row = job.tile / side, tile_column = job.tile % side;
  if (job.segment >= batch.segments || tile_column > tile_row) return;
  const int top = tile_row * LANES + lane_number() / 8 * DOWN, left = tile_column * LANES + lane_number() % 8 * ACROSS;
  const auto row_means = read_pack<DOWN>(batch.means + job.component * batch.width + top);
  const auto column_means = read_pack<ACROSS>(batch.means + job.component * batch.width + left);
  double* out = sums + (job.slot * batch.d + top) * batch.d + left;
  T products[DOWN][ACROSS] = {};
  const auto add = [&](const T* line, T resp) {
    const auto rows = read_pack<DOWN>(line + top);
    const auto columns = read_pack<ACROSS>(line + left);
#pragma unroll
    for (int c = 0; c < ACROSS; c++) {
      const T weighted = resp * (columns.at[c] - column_means.at[c]);
#pragma unroll
      for (int r = 0; r < DOWN; r++) products[r][c] += (rows.at[r] - row_means.at[r]) * weighted;
    }
  };
  for_each_member(batch, job, add, [&] {
#pragma unroll
    for (int r = 0; r < DOWN; r++)
#pragma unroll
      for (int c = 0; c < ACROSS; c++) {
        if (top + r < batch.d && left + c < batch.d) out[r * batch.d + c] += products[r][c];
        products[r][c] = 0;
      }
  });
}
