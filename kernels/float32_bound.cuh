// What a reduced distance in float32 proves about the float64 one, for cards on which float64 is slow.
//
// Let a and b be two rows less any common centre, t = |a - b| in the L1, L2 or maximum norm, and u = 2^-24.
// 1. Each value is rounded to float32 `roundings` = n times, giving A and B. Since |b| <= |a| + t,
//        | |A - B| - t | <= n u (|a| + |b|) <= n u (2 |a| + t).
// 2. The float32 norm of A - B, with at most `terms` additions in a chain, errs by a relative (terms + 1) u.
// 3. Computing the bounds below errs by a relative 6 u at most, and float64's own errors are far less than u.
// So t lies within (1 +- slack) root(f) +- margin, where f is the float32 reduced distance, slack = (terms + n + 16) u
// and margin = 2.5 n u |A| + FLOOR. The spare quarter of the margin covers errors of the second order.
// 4. FLOOR covers values and squares that are flushed to zero, and the 1e-13 by which a haversine distance can differ
//    from the chord between unit vectors. If anything overflows, f or the margin does too, and nothing is ruled out.
// 5. A penalty p added to a squared distance is one more term: a column in which a is 0 and b is sqrt(p).
#pragma once
#include "reduced_distance.cuh"

struct Interval {
  float lower, upper;
};

class Float32Bound {
  static constexpr float U = 0x1p-24f, FLOOR = 1e-12f, OVERFLOWING = 1e36f;
  bool squared;
  float slack, margin;

  __device__ __forceinline__ float root(float reduced) const { return squared ? sqrtf(reduced) : reduced; }
  __device__ __forceinline__ float power(float distance) const { return squared ? distance * distance : distance; }

 public:
  Float32Bound() = default;

  // `own` is the reduced distance from A to the centre.
  __device__ __forceinline__ Float32Bound(bool squared, float own, int terms, int roundings)
      : squared(squared), slack((terms + roundings + 16) * U), margin(2.5f * roundings * U * root(own) + FLOOR) {}

  __device__ __forceinline__ Interval around(float reduced) const {
    if (!(reduced < OVERFLOWING && margin < OVERFLOWING)) return {0, (float)infinity()};
    return {power(fmaxf(root(reduced) * (1 - slack) - margin, 0)), power(root(reduced) * (1 + slack) + margin)};
  }

  // Whether float32 knows a distance of this size to about three digits.
  __device__ __forceinline__ bool resolves(float reduced) const {
    return reduced < OVERFLOWING && root(reduced) > 1024 * margin;
  }
};

template <class T>
__device__ __forceinline__ float to_float(T value) {
  return (float)value;
}
__device__ __forceinline__ float to_float(Float16 value) { return fp16_to_float(value.bits); }
__device__ __forceinline__ float to_float(BFloat16 value) { return __uint_as_float((unsigned)value.bits << 16); }

// `Rows::read` in three roundings: of the value, its factor and their product. Rows with a shift, or with a factor
// that could magnify a flushed value past FLOOR, read as NaN.
__device__ __forceinline__ void read_float32(const Rows& rows, i64 row, int first, float (&out)[4]) {
  const float factor = rows.factor_of(row);
  const bool usable = !rows.shift && factor > 1e-15f && factor < 1e15f;
  rows.typed([&](auto* values) {
#pragma unroll
    for (int i = 0; i < 4; i++)
      out[i] = to_float(values[row * rows.stride + min(first + i * LANES, rows.n_features - 1)]);
  });
#pragma unroll
  for (int i = 0; i < 4; i++)
    out[i] = first + i * LANES >= rows.n_features ? 0 : usable ? out[i] * factor : __int_as_float(0x7fffffff);
}

// Each lane that is `asking` gets bounds on the squared distance of its own pair. The whole warp must call this.
__device__ __forceinline__ Interval bounds_per_lane(bool asking, const Rows& left, i64 i, const Rows& right, int j) {
  Interval mine = {0, (float)infinity()};
  for_each_lane(asking, [&](int lane) {
    const i64 row = __shfl_sync(ALL_LANES, i, lane), column = __shfl_sync(ALL_LANES, j, lane);
    float own = 0, total = 0;
    for (int first = lane_number(); first < left.n_features; first += 4 * LANES) {
      float a[4], b[4];
      read_float32(left, row, first, a);
      read_float32(right, column, first, b);
#pragma unroll
      for (int u = 0; u < 4; u++) own = fmaf(a[u], a[u], own), total = fmaf(a[u] - b[u], a[u] - b[u], total);
    }
    own = warp_sum(own), total = warp_sum(total);
    if (lane == lane_number()) mine = Float32Bound(true, own, left.n_features / LANES + 6, 3).around(total);
  });
  return mine;
}
