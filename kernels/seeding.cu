// The choices of a round of k-means++, by the rule of centroids/seeding.py, with no wait for the host.
#include "assignment.cuh"

constexpr int DRAW_THREADS = 256, SAVINGS_THREADS = 128;

struct Draws {
  const double *odds, *quantiles;  // for each of n rows, and for each of `count` draws
  double* in_stripe;               // scratch, for each row: the odds of its stripe up to and including it
  int* first_draw;                 // scratch, for each row
  i64 *drawn, *distinct;           // for each draw: scratch, and the result
  i64* shortage;                   // set to 1 if fewer than `wanted` rows are distinct
  i64 n, count, wanted;
};

// One block. A draw is the row at its quantile, in (0, 1], of the summed odds. `distinct` gets the rows in the order
// of their first draws, and then copies of the first. Each thread sums one stripe of rows, so the bits repeat.
__global__ void __launch_bounds__(DRAW_THREADS) draw_rows(Draws draws) {
  __shared__ double before[DRAW_THREADS + 1];  // the odds of all earlier stripes
  const i64 stripe = (draws.n + DRAW_THREADS - 1) / DRAW_THREADS;
  double sum = 0;
#pragma unroll 8
  for (i64 row = threadIdx.x * stripe; row < min((threadIdx.x + 1) * stripe, draws.n); row++)
    draws.in_stripe[row] = sum += draws.odds[row];
  for (i64 row = threadIdx.x; row < draws.n; row += DRAW_THREADS) draws.first_draw[row] = NO_ROW;
  before[threadIdx.x + 1] = sum;
  __syncthreads();  // Every stripe is summed.
  if (threadIdx.x == 0) {
    before[0] = 0;
    for (int s = 0; s < DRAW_THREADS; s++) before[s + 1] += before[s];
  }
  __syncthreads();  // The sums are cumulative.

  const double total = before[DRAW_THREADS];
  for (i64 i = threadIdx.x; i < draws.count; i += DRAW_THREADS) {
    const double target = draws.quantiles[i] * total;
    int s = 0;
    for (int step = DRAW_THREADS / 2; step; step /= 2) s += before[s + step] < target ? step : 0;
    // The sum rises at the first row that reaches the target, so whatever the rounding, that row has odds.
    i64 found = s * stripe, last = min((s + 1) * stripe, draws.n) - 1;
    while (found < last) {
      const i64 middle = (found + last) / 2;
      if (before[s] + draws.in_stripe[middle] < target)
        found = middle + 1;
      else
        last = middle;
    }
    draws.drawn[i] = found;
    atomicMin(draws.first_draw + found, (int)i);
  }
  __syncthreads();  // Every row knows its first draw.

  if (threadIdx.x >= LANES) return;
  i64 kept = 0;
  for (i64 start = 0; start < draws.count; start += LANES) {
    const i64 i = start + lane_number();
    const bool first = i < draws.count && draws.first_draw[draws.drawn[i]] == i;
    const unsigned firsts = __ballot_sync(ALL_LANES, first);
    if (first) draws.distinct[kept + __popc(firsts & ((1u << lane_number()) - 1))] = draws.drawn[i];
    kept += __popc(firsts);
  }
  for (i64 i = kept + lane_number(); i < draws.count; i += LANES) draws.distinct[i] = draws.drawn[0];
  if (lane_number() == 0 && (kept < draws.wanted || !(draws.odds[draws.drawn[0]] > 0))) *draws.shortage = 1;
}

// A block for each candidate: by how much it would lower the `squared` distances of the rows that it is nearest to.
// Each block reads all n labels, which spares the launches of a sort.
__global__ void __launch_bounds__(SAVINGS_THREADS)
    sum_savings(Assignment found, const double* squared, const double* weights, i64 n, double* savings) {
  __shared__ double of_warps[SAVINGS_THREADS / LANES];
  double saved = 0;
#pragma unroll 4
  for (i64 i = threadIdx.x; i < n; i += SAVINGS_THREADS)
    if (found.labels[i] == (int)blockIdx.x)
      saved += fmax(squared[i] - found.squared[i], 0.0) * (weights ? weights[i] : 1);
  saved = warp_sum(saved);
  if (lane_number() == 0) of_warps[threadIdx.x / LANES] = saved;
  __syncthreads();  // Every warp has written.
  if (threadIdx.x) return;
  for (int warp = 1; warp < SAVINGS_THREADS / LANES; warp++) saved += of_warps[warp];
  savings[blockIdx.x] = saved;
}

// A warp for each candidate counts those that save more, or as much and come earlier. The `wanted` best are kept.
__global__ void keep_best(const i64* candidates, const double* savings, i64 count, i64 wanted, i64* best) {
  const i64 own = warp_number();
  if (own >= count) return;
  int rank = 0;
  for (i64 j = lane_number(); j < count; j += LANES) rank += precedes(-savings[j], j, -savings[own], own);
  rank = warp_sum(rank);
  if (lane_number() == 0 && rank < wanted) best[rank] = candidates[own];
}
