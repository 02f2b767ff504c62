// The clusters of the default k-means, kept as two sub-clusters each. See backend/subcluster_protocol.py.
#include "assignment.cuh"
#include "rows.cuh"

enum Tally { MASS, REMOVAL, SQUARED_MASS, LOSS, TALLIES };
constexpr double TINY = 2.2250738585072014e-308, LOPSIDED = 0.05;
constexpr int PENALTY_THREADS = 1024;

struct Clusters {
  double *rows, *tallies, *centres, *normals, *offsets;
  i64 k, d, spherical;

  __device__ __forceinline__ double& sum(i64 j, int side, int u) const { return rows[(2 * j + side) * d + u]; }
  __device__ __forceinline__ double& tally(i64 j, int side, int t) const {
    return tallies[(2 * j + side) * TALLIES + t];
  }
  __device__ __forceinline__ double combined(i64 j, int t) const { return tally(j, 0, t) + tally(j, 1, t); }

  // A warp calls use(u) for each column. Each lane always has the same, so it may read what it wrote.
  template <class Use>
  __device__ __forceinline__ void for_each_column(Use use) const {
#pragma unroll 4
    for (int u = lane_number(); u < d; u += LANES) use(u);
  }

  template <class Term>
  __device__ __forceinline__ double over_columns(Term term) const {
    double total = 0;
    for_each_column([&](int u) { total += term(u); });
    return warp_sum(total);
  }

  // A warp sets a centre to its cluster's mean or direction, if it has one.
  __device__ __forceinline__ void centre(i64 j, double mass) const {
    const auto both = [&](int u) { return sum(j, 0, u) + sum(j, 1, u); };
    const double divisor = spherical ? sqrt(over_columns([&](int u) { return both(u) * both(u); })) : mass;
    if (mass > 0 && divisor > 0) for_each_column([&](int u) { centres[j * d + u] = both(u) / divisor; });
  }
};

// A warp for each row: its sub-cluster, and its tallies. A replayed step has its gain in `stored_gain`.
__global__ void tally_rows(Rows rows, const i64* numbers, i64 count, Assignment found, const double* weights,
                           double gain, const double* stored_gain, const double* normals, const double* offsets,
                           const double* penalties, i64 k, int* subclusters, double* tallies) {
  const i64 i = warp_number();
  if (i >= count) return;
  const i64 label = found.labels[i];
  double height = 0;
  rows.for_each_value(numbered(numbers, i),
                      [&](int u, double value) { height = fma(value, normals[label * rows.n_features + u], height); });
  height = warp_sum(height);
  if (lane_number()) return;
  if (stored_gain) gain = *stored_gain;
  const double weight = weights ? gain * weights[i] : gain, squared = found.squared[i];
  subclusters[i] = 2 * label + (height > offsets[label]);
  tallies[i * TALLIES + MASS] = weight;
  tallies[i * TALLIES + REMOVAL] = k > 1 ? weight * (found.runner_up[i] - squared) : 0;
  tallies[i * TALLIES + SQUARED_MASS] = weight * weight;
  tallies[i * TALLIES + LOSS] = weight * (penalties ? fmax(squared - penalties[label], 0.0) : squared);
}

// A warp for each cluster.
__global__ void update_centres(Clusters all) {
  if (warp_number() < all.k) all.centre(warp_number(), all.combined(warp_number(), MASS));
}

// One block.
__global__ void __launch_bounds__(PENALTY_THREADS) weigh_noise(Clusters all, double weight, double* penalties) {
  __shared__ double of_warps[3][LANES];
  const auto noise = [&](i64 j) {
    const double mass = all.combined(j, MASS);
    return 1 / (fmax(mass * mass / fmax(all.combined(j, SQUARED_MASS), TINY), 1.0) + 1);
  };
  double loss = 0, mass = 0, greatest = 0;
  for (i64 j = threadIdx.x; j < all.k; j += PENALTY_THREADS)
    loss += all.combined(j, LOSS), mass += all.combined(j, MASS), greatest = fmax(greatest, penalties[j] = noise(j));
  loss = warp_sum(loss), mass = warp_sum(mass), greatest = -warp_min(-greatest);
  const int lane = lane_number(), warp = threadIdx.x / LANES;
  if (lane == 0) of_warps[0][warp] = loss, of_warps[1][warp] = mass, of_warps[2][warp] = greatest;
  __syncthreads();  // Every warp has written.
  const double mean_loss = warp_sum(of_warps[0][lane]) / fmax(warp_sum(of_warps[1][lane]), TINY);
  const double unit = weight * mean_loss * (all.spherical ? fmax(1 - mean_loss / 2, 0.0) : 1.0);
  greatest = -warp_min(-of_warps[2][lane]);
  for (i64 j = threadIdx.x; j < all.k; j += PENALTY_THREADS) penalties[j] = unit * (greatest - penalties[j]);
}

// A warp for each cluster. `survey` is (4, k).
__global__ void turn_planes(Clusters all, double* survey) {
  const i64 j = warp_number();
  if (j >= all.k) return;
  const double a = all.tally(j, 0, MASS), b = all.tally(j, 1, MASS), *centre = all.centres + j * all.d;
  double* normal = all.normals + j * all.d;
  const auto low = [&](int u) { return a > 0 ? all.sum(j, 0, u) / a : centre[u]; };
  const auto across = [&](int u) { return (b > 0 ? all.sum(j, 1, u) / b : centre[u]) - low(u); };
  const double apart = all.over_columns([&](int u) { return across(u) * across(u); });
  const bool lopsided = fmin(a, b) < LOPSIDED * (a + b);
  const double height = all.over_columns([&](int u) {
    if (apart > 0) normal[u] = across(u);
    return normal[u] * (lopsided ? centre[u] : low(u));
  });
  if (lane_number()) return;
  all.offsets[j] = lopsided ? height : height + apart / 2;
  survey[j] = a + b, survey[all.k + j] = all.combined(j, REMOVAL);
  survey[2 * all.k + j] = a / fmax(a + b, TINY) * b * apart, survey[3 * all.k + j] = apart;
}

// A warp for each of the (3, count) `moves`. No two have a cluster in common that either changes.
__global__ void move_centres(Clusters all, const i64* moves, i64 count, const double* apart, const double* normal) {
  const i64 move = warp_number();
  if (move >= count || moves[move] < 0) return;
  const i64 leaving = moves[move], parent = moves[count + move], merge_target = moves[2 * count + move];
  const double masses[2] = {all.tally(parent, 0, MASS), all.tally(parent, 1, MASS)};
  const double squared_mass = all.combined(parent, SQUARED_MASS);
  if (merge_target >= 0) {
    all.for_each_column([&](int u) {
      for (int side = 0; side < 2; side++) all.sum(merge_target, side, u) += all.sum(leaving, side, u);
    });
    all.centre(merge_target, all.combined(merge_target, MASS) + all.combined(leaving, MASS));
  }
  __syncwarp();  // Every lane has read the tallies.
  if (merge_target >= 0 && lane_number() < 2) {
    all.tally(merge_target, lane_number(), MASS) += all.tally(leaving, lane_number(), MASS);
    all.tally(merge_target, lane_number(), SQUARED_MASS) += all.tally(leaving, lane_number(), SQUARED_MASS);
  }
#pragma unroll
  for (int part = 1; part >= 0; part--) {
    const i64 j = part ? leaving : parent;
    const double height = all.over_columns([&](int u) {
      const double taken = all.sum(parent, part, u);
      all.sum(j, 0, u) = all.sum(j, 1, u) = taken / 2;
      all.centres[j * all.d + u] = all.centres[parent * all.d + u], all.normals[j * all.d + u] = normal[u];
      return normal[u] * taken;
    });
    all.centre(j, masses[part]);
    if (lane_number() == 0) all.offsets[j] = height / masses[part];
    if (lane_number() >= 2) continue;
    all.tally(j, lane_number(), MASS) = masses[part] / 2;
    all.tally(j, lane_number(), REMOVAL) = masses[part] / 2 * apart[parent];
    all.tally(j, lane_number(), SQUARED_MASS) = squared_mass * (masses[part] / 2 / (masses[0] + masses[1]));
  }
}
