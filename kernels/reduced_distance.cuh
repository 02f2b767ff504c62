// The float64 reduced distances that define "exact". backend/metric.py has their formulas.
#pragma once
#include "rows.cuh"

enum Formula { SQUARED_L2, L1, LINF, LP, HAVERSINE };

// Not inlined: pow is hundreds of instructions, and its callers are unrolled.
__device__ __noinline__ double raise_to(double magnitude, double power) { return pow(magnitude, power); }

// A reduced distance that is built up axis by axis, as all but HAVERSINE are. It never falls as a difference grows.
struct MetricDescriptor {
  double power;
  i64 formula;

  __device__ __forceinline__ double add(double total, double difference) const {
    if (formula == SQUARED_L2) return fma(difference, difference, total);
    return merge(total, formula == LP ? raise_to(fabs(difference), power) : fabs(difference));
  }

  __device__ __forceinline__ double merge(double a, double b) const { return formula == LINF ? fmax(a, b) : a + b; }
};

// Four times the haversine of the angle between two places, which is their squared chord.
__device__ __forceinline__ double squared_chord(const double (&a)[2], const double (&b)[2]) {
  const double north = sin(fabs(a[0] - b[0]) / 2), east = sin(fabs(a[1] - b[1]) / 2);
  return fmax(4 * (north * north + cos(a[0]) * cos(b[0]) * (east * east)), 0.0);
}

// A lane's part of a squared distance between rows of one dtype, which is then looked up once and not for each load.
__device__ __forceinline__ double own_squares(const Rows& left, i64 i, const Rows& right, i64 j) {
  const double left_factor = left.factor_of(i), right_factor = right.factor_of(j);
  double total = 0;
  left.typed([&](auto* values) {
    const auto *a = values + i * left.stride, *b = (decltype(values))right.stored + j * right.stride;
#pragma unroll 4
    for (int u = lane_number(); u < left.n_features; u += LANES) {
      const double difference = __dmul_rn(to_double(a[u]), left_factor) - __dmul_rn(to_double(b[u]), right_factor);
      total = fma(difference, difference, total);
    }
  });
  return total;
}

// The whole warp works on one pair, and every lane gets the result. Both branches add the same terms in the same order.
__device__ __forceinline__ double warp_reduced_distance(MetricDescriptor metric, const Rows& left, i64 i,
                                                        const Rows& right, i64 j) {
  if (metric.formula == SQUARED_L2 && left.kind == right.kind && !left.shift && !right.shift)
    return warp_sum(own_squares(left, i, right, j));
  double total = 0;
  for (int first = lane_number(); first < left.n_features; first += 4 * LANES) {
    double a[4], b[4];
    left.read(i, first, LANES, a);
    right.read(j, first, LANES, b);
#pragma unroll
    for (int u = 0; u < 4; u++) total = metric.add(total, a[u] - b[u]);
  }
  return warp_reduce(total, [&](double a, double b) { return metric.merge(a, b); });
}

// Each lane that is `asking` gets the reduced distance of its own pair, and the others 0. The whole warp must call
// this.
__device__ __forceinline__ double reduced_distance_per_lane(bool asking, MetricDescriptor metric, const Rows& left,
                                                            i64 i, const Rows& right, int j) {
  double mine = 0;
  for_each_lane(asking, [&](int lane) {
    const double found =
        warp_reduced_distance(metric, left, __shfl_sync(ALL_LANES, i, lane), right, __shfl_sync(ALL_LANES, j, lane));
    if (lane == lane_number()) mine = found;
  });
  return mine;
}
