// The scores of a Gaussian mixture, with an online log-sum-exp. T, float or double, is the type of the arithmetic.
//
// A batch of rows is staged once in T. A thread then takes 16 bytes' worth of rows through a few components: its
// reads of the transposed rows are coalesced and its reads of the model are the whole warp's, so it needs no barrier.
#include "gaussian.cuh"
#include "rows.cuh"

constexpr int THREADS = 64;
template <class T>
constexpr int OWN = 16 / sizeof(T);
constexpr int GROUP = 8;   // diagonal components that are scored together
constexpr int STRIP = 16;  // columns of a triangular factor that are applied together
constexpr int RUN = 128;   // columns that are summed before the sum moves to float64
constexpr double LOWEST_SCORE = -1e300;

// Write the rows to `lines` (pitch, width) and `columns` (width, pitch), with zeros for the padding of both.
// A block of 8 warps transposes a tile of 32 x 32 values.
template <class T>
__global__ void stage_rows(Rows rows, const i64* numbers, i64 count, i64 pitch, i64 width, T* lines, T* columns) {
  __shared__ T square[LANES][LANES + 1];
  const i64 top = blockIdx.x / (width / LANES) * LANES, left = blockIdx.x % (width / LANES) * LANES;
  const int lane = lane_number(), warps = blockDim.x / LANES;
  for (int i = threadIdx.x / LANES; i < LANES; i += warps) {
    square[i][lane] = top + i < count ? (T)rows.at(numbers[top + i], left + lane) : T(0);
    if (lines) lines[(top + i) * width + left + lane] = square[i][lane];
  }
  __syncthreads();
  for (int i = threadIdx.x / LANES; i < LANES; i += warps)
    if (columns && left + i < rows.n_features) columns[(left + i) * pitch + top + lane] = square[lane][i];
}

// What a row knows of the components so far. `summed` is the sum of exp(score - best).
template <class T>
struct Ranking {
  double best = -infinity(), runner_up = -infinity(), summed = 0;
  int label = 0;

  __device__ __forceinline__ void offer(int component, double score) {
    const double odds = exponential(T(-fabs(score - best)));
    summed = score > best ? fma(summed, odds, 1.0) : summed + odds;
    label = score > best ? component : label;
    runner_up = fmax(runner_up, fmin(best, score)), best = fmax(best, score);
  }
};

// The sums of ((x - mean) * scale)^2 for a group. `terms` has, for each column, GROUP means and then their scales.
template <class T>
__device__ __forceinline__ void diagonal_squares(const T* columns, i64 pitch, int d, const T* terms,
                                                 double (&squares)[GROUP][OWN<T>]) {
  for (int first = 0; first < d; first += RUN) {
    T sums[GROUP][OWN<T>] = {};
#pragma unroll 2
    for (int u = first; u < min(first + RUN, d); u++) {
      const auto term = read_pack<2 * GROUP>(terms + (i64)u * 2 * GROUP);
      const auto x = read_pack<OWN<T>>(columns + u * pitch);
#pragma unroll
      for (int r = 0; r < OWN<T>; r++) {
#pragma unroll
        for (int j = 0; j < GROUP; j++) {
          const T whitened = (x.at[r] - term.at[j]) * term.at[GROUP + j];
          sums[j][r] += whitened * whitened;
        }
      }
    }
#pragma unroll
    for (int j = 0; j < GROUP; j++)
#pragma unroll
      for (int r = 0; r < OWN<T>; r++) squares[j][r] += sums[j][r];
  }
}

// |(x - mean) F|^2. `strips` is the upper triangular F as (strips, d, STRIP); a strip is read down to the diagonal.
template <class T>
__device__ __forceinline__ void full_squares(const T* columns, i64 pitch, int d, const T* mean, const T* strips,
                                             double (&squares)[OWN<T>]) {
  for (int first = 0; first < d; first += STRIP) {
    T whitened[OWN<T>][STRIP] = {};
#pragma unroll 2
    for (int u = 0; u < min(first + STRIP, d); u++) {
      const auto factor = read_pack<STRIP>(strips + (i64)first * d + u * STRIP);
      const auto x = read_pack<OWN<T>>(columns + u * pitch);
#pragma unroll
      for (int r = 0; r < OWN<T>; r++) {
        const T centred = x.at[r] - mean[u];
#pragma unroll
        for (int c = 0; c < STRIP; c++) whitened[r][c] += centred * factor.at[c];
      }
    }
#pragma unroll
    for (int r = 0; r < OWN<T>; r++) {
      T sum = 0;
#pragma unroll
      for (int c = 0; c < STRIP; c++) sum += whitened[r][c] * whitened[r][c];
      squares[r] += sum;
    }
  }
}

// A block for each full component, or each group of diagonal ones, with each THREADS * OWN rows. Blocks with the same
// rows are neighbours. `means` is (k, width) and `scores` is (k, pitch).
template <class T, bool FULL>
__global__ void __launch_bounds__(THREADS, 6)
    score_rows(const T* columns, i64 pitch, i64 d, i64 k, const T* means, i64 width, const T* terms,
               const double* constants, double* scores) {
  constexpr int TOGETHER = FULL ? 1 : GROUP;
  const int parts = (k + TOGETHER - 1) / TOGETHER, first = blockIdx.x % parts * TOGETHER;
  const i64 row = ((i64)(blockIdx.x / parts) * THREADS + threadIdx.x) * OWN<T>;
  double squares[TOGETHER][OWN<T>] = {};
  if constexpr (FULL) {
    const i64 factor_size = (d + STRIP - 1) / STRIP * STRIP * d;
    full_squares(columns + row, pitch, d, means + first * width, terms + first * factor_size, squares[0]);
  } else {
    diagonal_squares(columns + row, pitch, d, terms + first * d * 2, squares);
  }
#pragma unroll
  for (int j = 0; j < TOGETHER; j++) {
    if (first + j >= k) break;
    Pack<double, OWN<T>> own;  // NaN, from an overflow, gets the lowest score too.
#pragma unroll
    for (int r = 0; r < OWN<T>; r++) own.at[r] = fmax(constants[first + j] - 0.5 * squares[j][r], LOWEST_SCORE);
    *(Pack<double, OWN<T>>*)(scores + (first + j) * pitch + row) = own;
  }
}

// A thread for each row. `ranks` is (4, pitch): the best score, the runner-up, the label and sum exp(score - best).
template <class T>
__global__ void rank_scores(const double* scores, i64 k, i64 pitch, double* ranks) {
  const i64 row = thread_number();
  Ranking<T> ranking;
#pragma unroll 8
  for (int j = 0; j < k; j++) ranking.offer(j, __ldg(scores + j * pitch + row));
  ranks[row] = ranking.best, ranks[pitch + row] = ranking.runner_up;
  ranks[2 * pitch + row] = ranking.label, ranks[3 * pitch + row] = ranking.summed;
}

// resps[j, row] = the row's weight times its responsibility, or 0 past `count`. A thread for each.
template <class T>
__global__ void responsibilities(const double* scores, const double* ranks, const double* weights, i64 count, i64 pitch,
                                 T* resps) {
  const i64 place = thread_number(), row = place % pitch;
  const T weight = row >= count ? 0 : weights ? weights[row] : 1;
  resps[place] = weight * exponential(T(scores[place] - ranks[row])) / T(ranks[3 * pitch + row]);
}
