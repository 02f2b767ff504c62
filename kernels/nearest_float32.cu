// The nearest centre in few dimensions, filtered in float32. It gives the same bits as nearest_direct.cu.
#include "assignment.cuh"
#include "float32_bound.cuh"

constexpr int CENTRES_AT_ONCE = 256;

// A thread for each row, of at most FEATURES values. It keeps its top-2 in float32, and in `rest` the third distance.
// All lanes then refine together. Values are taken about the first centre, so a far origin costs no precision.
template <int FEATURES>
__global__ void nearest_float32(Rows rows, const i64* numbers, i64 count, const double* centres, i64 k,
                                const double* penalties, Assignment out) {
  __shared__ __align__(16) float held[CENTRES_AT_ONCE][FEATURES], held_penalties[CENTRES_AT_ONCE];
  const i64 i = thread_number();
  const auto centre = [&](i64 j, int u) { return u < rows.n_features ? centres[j * rows.n_features + u] : 0; };
  double row[FEATURES];
  rows.read(numbered(numbers, min(i, count - 1)), 0, 1, row);
  float rounded[FEATURES], own = 0, best = infinity(), second = best, rest = best;
  int best_at = 0, second_at = 0;
#pragma unroll
  for (int u = 0; u < FEATURES; u++) rounded[u] = row[u] - centre(0, u), own = fmaf(rounded[u], rounded[u], own);
  for (i64 first = 0; first < k; first += CENTRES_AT_ONCE) {
    const int present = min(k - first, (i64)CENTRES_AT_ONCE);
    __syncthreads();  // The previous float32 centres have been read.
    for (int place = threadIdx.x; place < present * FEATURES; place += blockDim.x) {
      const int j = place / FEATURES, u = place % FEATURES;
      held[j][u] = centre(first + j, u) - centre(0, u);
    }
    for (int j = threadIdx.x; j < present; j += blockDim.x) held_penalties[j] = penalties ? penalties[first + j] : 0;
    __syncthreads();  // These float32 centres are complete.
#pragma unroll 4
    for (int j = 0; j < present; j++) {
      float total = held_penalties[j];
#pragma unroll
      for (int u = 0; u < FEATURES; u++) total = fmaf(rounded[u] - held[j][u], rounded[u] - held[j][u], total);
      rest = fminf(rest, fmaxf(second, total));
      if (total < best)
        second = best, second_at = best_at, best = total, best_at = first + j;
      else if (total < second)
        second = total, second_at = first + j;
    }
  }
  if (i >= count) return;

  const Float32Bound bound(true, own, FEATURES + 1, 1);
  if (!out.squared && bound.around(best).upper < bound.around(second).lower) {
    out.labels[i] = best_at;
    return;
  }
  TwoNearest found;
  const auto refine = [&](int j) {
    double total = 0;
#pragma unroll
    for (int u = 0; u < FEATURES; u++) total = fma(row[u] - centre(j, u), row[u] - centre(j, u), total);
    found.offer(penalties ? total + penalties[j] : total, j);
  };
  refine(best_at);
  if (out.runner_up || bound.around(second).lower <= found.best) refine(second_at);
  // A third centre may matter. So it seems, too, if there is none or float32 overflowed: the lower bound is then 0.
  if (bound.around(rest).lower <= (out.runner_up ? found.second : found.best)) {
    found = {};
    for (int j = 0; j < k; j++) refine(j);
  }
  out.store(i, found);
}
