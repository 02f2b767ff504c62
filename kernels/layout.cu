// One epoch of UMAP's layout. backend/layout_protocol.py gives the gradient and the arrays.
#include "warp.cuh"

constexpr int SLICE = 8;
constexpr int AXES_PER_THREAD = 8;  // a thread keeps the gradient of this many axes in registers

struct SlicedGraph {
  i64 n;
  const i64* starts;
  const int* targets;
  const float *weights, *masses;
};

struct Constants {
  double b, gravity, softening, tiny, beta1, beta2;
};

// squared^b, kept between 2^-60 and 2^60. A float's bits are about 2^23 (126.957 + its base-2 logarithm).
__device__ __forceinline__ float approximate_power(float squared, float b, float offset) {
  const float bits = (float)__float_as_int(squared) * b + offset;
  return __int_as_float((int)fminf(fmaxf(bits, 67 * 0x1p23f), 187 * 0x1p23f));
}

// A thread for each node and each group of axes. Consecutive threads have consecutive nodes, so the loads of edges
// and of negative samples coalesce.
__global__ void run_epoch(SlicedGraph graph, Constants constants, const i64* shifts, const float* strengths,
                          i64 samples, double rate, i64 axes, i64 padded, const float* positions, float* moments,
                          float* moved) {
  const i64 node = thread_number() % graph.n, first_axis = thread_number() / graph.n * AXES_PER_THREAD;
  if (first_axis >= axes) return;
  const int own_axes = axes - first_axis < AXES_PER_THREAD ? axes - first_axis : AXES_PER_THREAD;
  const float b = constants.b, offset = 0x1p23 * 126.957 * (1 - constants.b), tiny = constants.tiny;
  const float gravity = constants.gravity, softening = constants.softening, mass = graph.masses[node];
  const float* own_positions = positions + first_axis * padded;

  float own[AXES_PER_THREAD], gradient[AXES_PER_THREAD];
#pragma unroll
  for (int u = 0; u < AXES_PER_THREAD; ++u) {
    own[u] = u < own_axes ? own_positions[u * padded + node] : 0;
    gradient[u] = own[u] * mass * gravity;
  }
  const auto squared_to = [&](i64 other) {
    float squared = tiny;
    for (i64 axis = 0; axis < axes; ++axis) {
      const float gap = positions[axis * padded + node] - positions[axis * padded + other];
      squared += gap * gap;
    }
    return squared;
  };
  const auto add_force = [&](i64 other, float pull) {
#pragma unroll
    for (int u = 0; u < AXES_PER_THREAD; ++u)
      if (u < own_axes) gradient[u] += pull * (own[u] - own_positions[u * padded + other]);
  };

  const i64 end = graph.starts[node / SLICE + 1];
  for (i64 edge = graph.starts[node / SLICE] + node % SLICE; edge < end; edge += SLICE) {
    const i64 other = graph.targets[edge];
    const float squared = squared_to(other), p = approximate_power(squared, b, offset);
    add_force(other, graph.weights[edge] * p / (squared * (1 + p)));
  }
  for (i64 sample = 0; sample < samples; ++sample) {
    const i64 shifted = node + shifts[sample], other = shifted < graph.n ? shifted : shifted - graph.n;
    const float squared = squared_to(other), p = approximate_power(squared, b, offset);
    add_force(other, -mass * graph.masses[other] * strengths[sample] / ((squared + softening) * (1 + p)));
  }

  const float beta1 = constants.beta1, beta2 = constants.beta2, step = rate;
#pragma unroll
  for (int u = 0; u < AXES_PER_THREAD; ++u) {
    if (u >= own_axes) continue;
    const i64 place = (first_axis + u) * padded + node;
    float &mean = moments[place], &variance = moments[axes * padded + place];
    mean = beta1 * mean + (1 - beta1) * gradient[u];
    variance = beta2 * variance + (1 - beta2) * (gradient[u] * gradient[u] + tiny * tiny);
    moved[place] = own[u] - step * mean / sqrtf(variance);
  }
}
