// The nearest centre in few dimensions, by float64 differences alone.
#include "assignment.cuh"
#include "rows.cuh"

constexpr int CENTRES_AT_ONCE = 256;

// A thread for each row, of at most FEATURES values. All lanes read the same centre, which shared memory broadcasts.
template <int FEATURES>
__global__ void nearest_direct(Rows rows, const i64* numbers, i64 count, const double* centres, i64 k,
                               const double* penalties, Assignment out) {
  __shared__ __align__(16) double held[CENTRES_AT_ONCE][FEATURES], held_penalties[CENTRES_AT_ONCE];
  const i64 i = thread_number();
  double row[FEATURES], best = infinity(), second = infinity();
  int best_at = 0, second_at = 0;
  rows.read(numbered(numbers, min(i, count - 1)), 0, 1, row);
  for (i64 first = 0; first < k; first += CENTRES_AT_ONCE) {
    const int present = min(k - first, (i64)CENTRES_AT_ONCE);
    __syncthreads();  // The previous centres have been read.
    for (int place = threadIdx.x; place < present * FEATURES; place += blockDim.x) {
      const int j = place / FEATURES, u = place % FEATURES;
      held[j][u] = u < rows.n_features ? centres[(first + j) * rows.n_features + u] : 0;
    }
    for (int j = threadIdx.x; j < present; j += blockDim.x) held_penalties[j] = penalties ? penalties[first + j] : 0;
    __syncthreads();  // These centres are complete.
#pragma unroll 4
    for (int j = 0; j < present; j++) {
      double total = 0;
#pragma unroll
      for (int u = 0; u < FEATURES; u++) total = fma(row[u] - held[j][u], row[u] - held[j][u], total);
      total += held_penalties[j];
      if (total < best)
        second = best, second_at = best_at, best = total, best_at = first + j;
      else if (total < second)
        second = total, second_at = first + j;
    }
  }
  if (i < count) out.store(i, best_at, best, second_at, second);
}
