// A search in few dimensions: a warp walks a tree of boxes whose nodes have 32 children, one for each lane.
#include "float32_bound.cuh"
#include "reductions.cuh"

constexpr int AXES = 8, MAX_LEVELS = 6, TREE_THREADS = 128;

// The rows are in an order that keeps neighbours together. Node i of level 0 is the 32 rows from 32 i on, and node i
// of each higher level is the 32 nodes from 32 i on of the level below. The top level has at most 32 nodes.
// Arrays of coordinates are axis by axis, so that lanes read neighbouring values. See backend/cuda/tree.py.
struct Tree {
  const double *coordinates, *lows, *highs;  // (axes, size), (axes, nodes) and (axes, nodes)
  const int* order;                          // the row at each place
  const int* level_starts;                   // the number of each level's first node, and last of all `nodes`
  i64 size, nodes, axes, levels;
};

// A query's coordinates, and how far a box is from them.
class Probe {
  friend class Float32Probe;
  const MetricDescriptor metric;
  const int axes;
  double place[2], at[AXES];

  // Rounding is monotonic, so a bound that is summed as the reduced distance is never crosses it. Not so for pow, or
  // for the haversine, whose boxes hold unit vectors: these are widened by far more than their errors.
  __device__ __forceinline__ double widened(double bound, double side) const {
    if (metric.formula == LP) return bound * (1 + side * 1e-12);
    if (metric.formula != HAVERSINE) return bound;
    const double chord = fmax(sqrt(bound) * (1 + side * 1e-12) + side * 1e-13, 0.0);
    return chord * chord;
  }

  __device__ __forceinline__ MetricDescriptor along_axes() const {
    return {metric.power, metric.formula == HAVERSINE ? SQUARED_L2 : metric.formula};
  }

 public:
  __device__ __forceinline__ Probe(MetricDescriptor metric, int axes, const Rows& queries, i64 query)
      : metric(metric), axes(axes) {
    queries.read(query, 0, 1, at);
    place[0] = at[0], place[1] = at[1];
    if (metric.formula == HAVERSINE)
      at[0] = cos(place[0]) * cos(place[1]), at[1] = cos(place[0]) * sin(place[1]), at[2] = sin(place[0]);
  }

  __device__ __forceinline__ void bound_box(const Tree& tree, int node, double& lower, double& upper) const {
    lower = upper = 0;
#pragma unroll
    for (int u = 0; u < AXES; u++) {
      if (u >= axes) break;
      const double above_low = at[u] - tree.lows[u * tree.nodes + node],
                   below_high = tree.highs[u * tree.nodes + node] - at[u];
      lower = along_axes().add(lower, fmin(fmin(above_low, below_high), 0.0));
      upper = along_axes().add(upper, fmax(above_low, below_high));
    }
    lower = widened(lower, -1), upper = widened(upper, 1);
  }

  __device__ __forceinline__ double reduced_distance(const Tree& tree, i64 position, const Rows& indexed,
                                                     int row) const {
    if (metric.formula == HAVERSINE) {
      double other[2];
      indexed.read(row, 0, 1, other);
      return squared_chord(place, other);
    }
    double total = 0;
#pragma unroll
    for (int u = 0; u < AXES; u++) {
      if (u >= axes) break;
      total = metric.add(total, at[u] - tree.coordinates[u * tree.size + position]);
    }
    return total;
  }
};

// The tree's coordinates less `centre`, rounded to float32.
struct Float32Tree {
  const float *coordinates, *lows, *highs;
  const double* centre;
};

// Bounds on what a `Probe` would compute, for any formula but LP. Rounding is monotonic, so the float32 distance of
// each row lies between those of its box's nearest and farthest points.
class Float32Probe {
  const Float32Tree rounded;
  const int axes, formula;
  float at[AXES];
  Float32Bound bound;

  template <class Difference>
  __device__ __forceinline__ float reduce(Difference difference) const {
    float total = 0;
#pragma unroll
    for (int u = 0; u < AXES; u++) {
      if (u >= axes) break;
      const float size = fabsf(difference(u));
      total = formula == L1 ? total + size : formula == LINF ? fmaxf(total, size) : fmaf(size, size, total);
    }
    return total;
  }

 public:
  __device__ __forceinline__ Float32Probe(const Probe& probe, Float32Tree rounded, int axes)
      : rounded(rounded), axes(axes), formula(probe.metric.formula) {
#pragma unroll
    for (int u = 0; u < AXES; u++) at[u] = u < axes ? probe.at[u] - rounded.centre[u] : 0;
    bound = Float32Bound(formula != L1 && formula != LINF, reduce([&](int u) { return at[u]; }), axes, 1);
  }

  // Returns false where float32 is too coarse to prune well.
  __device__ __forceinline__ bool bound_box(const Tree& tree, int node, double& lower, double& upper) const {
    const auto above_low = [&](int u) { return at[u] - rounded.lows[u * tree.nodes + node]; };
    const auto below_high = [&](int u) { return rounded.highs[u * tree.nodes + node] - at[u]; };
    const float farthest = reduce([&](int u) { return fmaxf(above_low(u), below_high(u)); });
    lower = bound.around(reduce([&](int u) { return fminf(fminf(above_low(u), below_high(u)), 0); })).lower;
    upper = bound.around(farthest).upper;
    return bound.resolves(farthest);
  }

  __device__ __forceinline__ Interval bound_row(const Tree& tree, i64 position) const {
    return bound.around(reduce([&](int u) { return at[u] - rounded.coordinates[u * tree.size + position]; }));
  }

  // Whether a box with this lower bound may be at the radius. Only float64 can then prune it by a tie, which a search
  // among many equal rows depends on.
  __device__ __forceinline__ bool may_tie(float lower, double radius) const {
    return lower <= radius && radius <= bound.around(bound.around(bound.around(lower).upper).upper).upper;
  }
};

// A warp for each of the `count` queries whose slots are listed. It goes depth first, nearest box first.
// With FLOAT32, boxes and rows are first bounded in float32.
template <class Reduce, bool FLOAT32>
__global__ void __launch_bounds__(TREE_THREADS, FLOAT32 ? 4 : 5)
    search_tree(Rows queries, const i64* numbers, const i64* slots, i64 count, Rows indexed, Tree tree,
                MetricDescriptor metric, typename Reduce::Arguments arguments, Float32Tree rounded) {
  // The stack: for each level, the lower bound of this lane's node, or CLOSED if it needs no visit.
  __shared__ double stack[MAX_LEVELS][TREE_THREADS];
  constexpr double CLOSED = -1;
  if (warp_number() >= count) return;
  const i64 slot = slots[warp_number()], query = numbers[slot];
  const int lane = lane_number();
  const Probe probe(metric, tree.axes, queries, query);
  const Float32Probe filter(probe, rounded, FLOAT32 ? tree.axes : 0);
  Reduce reduce(arguments, slot, query);

  int level = tree.levels - 1, first = 0;  // The lanes have the nodes from `first` on of this level.
  for (bool descended = true; level < tree.levels && !reduce.done();) {
    const int node = tree.level_starts[level] + first + lane;
    double& lower = stack[level][threadIdx.x];
    double upper = 0;
    if (descended) {
      lower = CLOSED;
      if (node < tree.level_starts[level + 1] && !(FLOAT32 && filter.bound_box(tree, node, lower, upper)))
        probe.bound_box(tree, node, lower, upper);
    }
    if (FLOAT32 && lower != CLOSED && filter.may_tie(lower, reduce.pruning_radius()))
      probe.bound_box(tree, node, lower, upper);
    // The pruning radius may have shrunk since the node was last looked at.
    if (lower != CLOSED && (!reduce.enters(node, lower) || (descended && reduce.absorbs(node, upper)))) lower = CLOSED;

    // The leading bits of a double that is not negative sort as it does. Ties go to the lower lane.
    constexpr unsigned NONE = 0xffffffffu;
    const unsigned nearest =
        warp_min(lower == CLOSED ? NONE : (unsigned)(__double_as_longlong(lower) >> 37) * LANES + lane);
    descended = nearest != NONE && level > 0;
    if (nearest == NONE) {
      level++, first = first / LANES / LANES * LANES;
      continue;
    }
    if (lane == nearest % LANES) lower = CLOSED;
    const int first_child = (first + nearest % LANES) * LANES;
    if (descended) {
      level--, first = first_child;
      continue;
    }
    const i64 position = (i64)first_child + lane;
    const int row = position < tree.size ? tree.order[position] : 0;
    bool wanted = position < tree.size && reduce.wants(row), sure = false;
    if (FLOAT32 && wanted) {
      const Interval bounds = filter.bound_row(tree, position);
      wanted = bounds.lower <= reduce.pruning_radius();
      sure = reduce.needs_no_distance() && bounds.upper <= reduce.pruning_radius();
    }
    if (__any_sync(ALL_LANES, wanted))
      reduce.take(wanted, row, wanted && !sure ? probe.reduced_distance(tree, position, indexed, row) : 0);
  }
  reduce.finish();
}
