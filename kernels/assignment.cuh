// The results of a nearest-centre search: `Assignment` of backend/points_protocol.py. What is not wanted is null.
#pragma once
#include "warp.cuh"

struct TwoNearest {
  double best = infinity(), second = infinity();
  int best_at = NO_ROW, second_at = NO_ROW;

  __device__ __forceinline__ void offer(double reduced, int at) {
    if (precedes(reduced, at, best, best_at))
      second = best, second_at = best_at, best = reduced, best_at = at;
    else if (precedes(reduced, at, second, second_at))
      second = reduced, second_at = at;
  }

  __device__ __forceinline__ void merge(TwoNearest other) {
    offer(other.best, other.best_at);
    offer(other.second, other.second_at);
  }

  // Merges within each run of `lanes` lanes, a power of two. Every lane of a run gets its result.
  __device__ __forceinline__ void merge_lanes(int lanes) {
    for (int distance = lanes / 2; distance; distance /= 2) {
      const auto other = [&](auto value) { return __shfl_xor_sync(ALL_LANES, value, distance); };
      merge({other(best), other(second), other(best_at), other(second_at)});
    }
  }
};

struct Assignment {
  int* labels;
  double *squared, *runner_up;
  int* second;

  __device__ __forceinline__ void store(i64 i, int label, double best, int second_label, double second_best) const {
    labels[i] = label;
    if (squared) squared[i] = best;
    if (runner_up) runner_up[i] = second_best, second[i] = second_label;
  }

  __device__ __forceinline__ void store(i64 i, TwoNearest found) const {
    store(i, found.best_at, found.best, found.second_at == NO_ROW ? 0 : found.second_at, found.second);
  }
};
