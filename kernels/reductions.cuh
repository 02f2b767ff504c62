// What a search does with the candidates of one query. A warp works on each query, and finds its candidates in a mask
// (search_mask.cu) or in a tree (search_tree.cu). Each reduction is written once for both, with this interface:
//
//   Arguments              what the host passes, by value; backend/cuda/reductions.py has the same fields
//   constructor            loads the query's state from its `slot` in the results, as masks come in many launches
//   done()                 whether nothing more can matter; the same in all lanes
//   pruning_radius()       the reduced distance beyond which no row matters now; the same in all lanes
//   wants(j)               whether row j could matter, before its distance is computed
//   take(has, j, reduced)  the whole warp offers up to 32 rows with their reduced distances
//   finish()               stores the state; the whole warp calls it
//   needs_no_distance()    whether a row that is surely within the pruning radius may come with a distance of 0
//   enters(node, lower)    whether a node could matter, given a lower bound on its rows' reduced distances
//   absorbs(node, upper)   may take a node whole, given an upper bound on them, and says whether it did
//
// A node's summaries, such as its lowest row, are null when there is no tree.
#pragma once
#include "assignment.cuh"
#include "reduced_distance.cuh"
#include "union_find.cuh"

struct Reduction {
  __device__ __forceinline__ bool done() const { return false; }
  __device__ __forceinline__ double pruning_radius() const { return infinity(); }
  __device__ __forceinline__ bool wants(int) const { return true; }
  __device__ __forceinline__ bool needs_no_distance() const { return false; }
  __device__ __forceinline__ bool absorbs(int, double) { return false; }
  __device__ __forceinline__ void finish() {}
};

// The k nearest rows, as a sorted list in the results, which start as infinity and NO_ROW.
struct Neighbors : Reduction {
  struct Arguments {
    double* reduced_list;
    i64* rows;
    const int* node_lowest_row;
    i64 k, leaves_out_self;
  };
  const Arguments given;
  double* const reduced_list;
  i64* const rows;
  const i64 self;
  double worst;
  i64 worst_row;

  __device__ __forceinline__ Neighbors(Arguments given, i64 slot, i64 query)
      : given(given),
        reduced_list(given.reduced_list + slot * given.k),
        rows(given.rows + slot * given.k),
        self(given.leaves_out_self ? query : -1),
        worst(reduced_list[given.k - 1]),
        worst_row(rows[given.k - 1]) {}

  __device__ __forceinline__ double pruning_radius() const { return worst; }
  __device__ __forceinline__ bool wants(int j) const { return j != self && precedes(0.0, j, worst, worst_row); }
  __device__ __forceinline__ bool enters(int node, double lower) const {
    return precedes(lower, given.node_lowest_row[node], worst, worst_row);
  }

  __device__ __forceinline__ void take(bool has, int j, double reduced) {
    for_each_lane(has && precedes(reduced, j, worst, worst_row), [&](int lane) {
      const double offered = __shfl_sync(ALL_LANES, reduced, lane);
      const int row = __shfl_sync(ALL_LANES, j, lane);
      if (precedes(offered, row, worst, worst_row)) insert(offered, row);
    });
  }

  // From the end, 32 places at a time: each takes the entry before it, takes the new one, or stays.
  __device__ __forceinline__ void insert(double reduced, int row) {
    for (i64 place = given.k - 1 - lane_number();; place -= LANES) {
      const bool changes = place >= 0 && precedes(reduced, row, reduced_list[place], rows[place]);
      const bool shifts = changes && place > 0 && precedes(reduced, row, reduced_list[place - 1], rows[place - 1]);
      const double new_reduced = shifts ? reduced_list[place - 1] : reduced;
      const i64 new_row = shifts ? rows[place - 1] : row;
      __syncwarp();  // All have read.
      if (changes) reduced_list[place] = new_reduced, rows[place] = new_row;
      if (!__all_sync(ALL_LANES, shifts)) break;
    }
    __syncwarp();  // All have written.
    worst = reduced_list[given.k - 1], worst_row = rows[given.k - 1];
  }
};

// The two nearest centres of rows that their top-2 did not settle. Its mask comes in one launch, and it has no tree.
struct NearestTwo : Reduction {
  struct Arguments {
    Assignment out;
    const i64* places;  // in `out`, of each slot
    const double* penalties;
  };
  const Arguments given;
  const i64 slot;
  TwoNearest found;  // Each lane keeps its own until the end.

  __device__ __forceinline__ NearestTwo(Arguments given, i64 slot, i64) : given(given), slot(slot) {}

  __device__ __forceinline__ void take(bool has, int j, double reduced) {
    if (has) found.offer(given.penalties ? reduced + given.penalties[j] : reduced, j);
  }

  __device__ __forceinline__ void finish() {
    found.merge_lanes(LANES);
    if (lane_number() == 0) given.out.store(given.places[slot], found);
  }
};

// The sum of w, and of w * row if `moments` is not null, over the rows within `limit`. w is the row's weight times
// exp(-decay * reduced). The search may end once the sum is `enough`. Lanes add in a fixed order, so bits repeat.
struct RadiusSums : Reduction {
  struct Arguments {
    Rows indexed;
    double *totals, *moments;
    const double *weights, *node_weight;
    double limit, decay, enough;
  };
  const Arguments given;
  const i64 slot;
  double total;         // the same in all lanes
  double own_part = 0;  // what this lane has yet to add to it

  __device__ __forceinline__ RadiusSums(Arguments given, i64 slot, i64)
      : given(given), slot(slot), total(given.totals[slot]) {}

  __device__ __forceinline__ bool done() const { return total >= given.enough; }
  __device__ __forceinline__ bool needs_no_distance() const { return given.decay == 0; }
  __device__ __forceinline__ double pruning_radius() const { return given.limit; }
  __device__ __forceinline__ bool enters(int, double lower) const { return lower <= given.limit; }

  __device__ __forceinline__ bool absorbs(int node, double upper) {
    if (!given.node_weight || upper > given.limit) return false;
    own_part += given.node_weight[node];
    return true;
  }

  __device__ __forceinline__ void take(bool has, int j, double reduced) {
    double w = 0;
    if (has && reduced <= given.limit) w = given.weights ? given.weights[j] : 1;
    if (w != 0 && given.decay != 0 && reduced != 0) w *= exp(-given.decay * reduced);
    own_part += w;
    if (given.enough < infinity()) collect();
    if (given.moments && __any_sync(ALL_LANES, w != 0)) add_moments(w, j);
  }

  // Column u always belongs to lane u % 32, so no two lanes meet.
  __device__ __forceinline__ void add_moments(double w, int j) {
    double* moment = given.moments + slot * given.indexed.n_features;
    if (given.indexed.n_features <= LANES / 2) {
      for (int u = 0; u < given.indexed.n_features; u++) {
        const double sum = warp_sum(w != 0 ? w * given.indexed.at(j, u) : 0);
        if (u == lane_number()) moment[u] += sum;
      }
      return;
    }
    for_each_lane(w != 0, [&](int lane) {
      const double weight = __shfl_sync(ALL_LANES, w, lane);
      given.indexed.for_each_value(__shfl_sync(ALL_LANES, j, lane),
                                   [&](int u, double value) { moment[u] += weight * value; });
    });
  }

  __device__ __forceinline__ void collect() { total += warp_sum(own_part), own_part = 0; }

  __device__ __forceinline__ void finish() {
    collect();
    if (lane_number() == 0) given.totals[slot] = total;
  }
};

// The lowest label within `limit`. Results start as the greatest i64, which is also the label of rows left out.
struct LowestLabel : Reduction {
  struct Arguments {
    i64* lowest;
    const i64 *labels, *node_lowest_label;
    const int* node_lowest_row;
    double limit;
    i64 earlier;
  };
  const Arguments given;
  const i64 slot, end;  // Only rows below `end` count.
  i64 lowest;

  __device__ __forceinline__ LowestLabel(Arguments given, i64 slot, i64 query)
      : given(given), slot(slot), end(given.earlier ? query : NO_ROW), lowest(given.lowest[slot]) {}

  __device__ __forceinline__ bool wants(int j) const { return j < end && given.labels[j] < lowest; }
  __device__ __forceinline__ bool needs_no_distance() const { return true; }
  __device__ __forceinline__ double pruning_radius() const { return given.limit; }
  __device__ __forceinline__ bool enters(int node, double lower) const {
    return lower <= given.limit && given.node_lowest_label[node] < lowest && given.node_lowest_row[node] < end;
  }

  __device__ __forceinline__ bool absorbs(int node, double upper) {
    if (given.earlier || upper > given.limit) return false;
    lowest = min(lowest, given.node_lowest_label[node]);
    return true;
  }

  __device__ __forceinline__ void take(bool has, int j, double reduced) {
    lowest = warp_min(has && reduced <= given.limit ? min(lowest, given.labels[j]) : lowest);
  }

  __device__ __forceinline__ void finish() {
    lowest = warp_min(lowest);
    if (lane_number() == 0) given.lowest[slot] = lowest;
  }
};

// The lightest edge to another component, by max(reduced, core[i], core[j]) and then by j.
//
// `ceilings` is a scratch copy that every warp lowers to the edge it has found, and reads when it starts. However
// stale, a value is the caller's ceiling or the weight of a real edge, so a row that cannot match it may give up.
struct NearestOther : Reduction {
  struct Arguments {
    double *weights, *ceilings;
    i64* rows;
    const i64 *components, *node_component;  // of a node whose rows all have the same one, else -1
    const double *core, *node_min_core;
    const int* node_lowest_row;
  };
  const Arguments given;
  const i64 slot, component;
  const double own_core;
  double best;
  int best_row;

  __device__ __forceinline__ NearestOther(Arguments given, i64 slot, i64 query)
      : given(given),
        slot(slot),
        component(given.components[query]),
        own_core(given.core[query]),
        best(given.weights[slot]),
        best_row(given.rows[slot]) {
    const double ceiling = __shfl_sync(ALL_LANES, *(volatile double*)(given.ceilings + component), 0);
    if (ceiling < best) best = ceiling, best_row = NO_ROW;
  }

  __device__ __forceinline__ bool done() const { return own_core > best; }
  __device__ __forceinline__ double pruning_radius() const { return best; }
  __device__ __forceinline__ bool wants(int j) const {
    return given.components[j] != component && precedes(fmax(own_core, given.core[j]), j, best, best_row);
  }
  __device__ __forceinline__ bool enters(int node, double lower) const {
    const double lightest = fmax(fmax(lower, own_core), given.node_min_core[node]);
    return given.node_component[node] != component && precedes(lightest, given.node_lowest_row[node], best, best_row);
  }

  __device__ __forceinline__ void take(bool has, int j, double reduced) {
    const double weight = has ? fmax(fmax(reduced, own_core), given.core[j]) : infinity();
    const bool improves = has && precedes(weight, j, best, best_row);
    if (!__any_sync(ALL_LANES, improves)) return;
    best = warp_min(weight);
    best_row = warp_min(improves && weight == best ? j : NO_ROW);
  }

  __device__ __forceinline__ void finish() {
    if (lane_number()) return;
    given.weights[slot] = best, given.rows[slot] = best_row;
    // Doubles that are not negative sort as their bits do.
    if (best_row != NO_ROW)
      atomicMin((unsigned long long*)given.ceilings + component, (unsigned long long)__double_as_longlong(best));
  }
};

// Joins a core row to the earlier core rows within `limit`; later ones join it in their turn.
//
// If a whole node is within the limit, the query connects all its core rows. It joins just the lowest and flags the
// node, and `join_flagged` in union_find.cu does the rest, once for all queries. So dense regions take linear time.
struct Connect : Reduction {
  struct Arguments {
    UnionFind sets;
    const bool* core;
    const int* node_lowest_core;
    bool* node_flagged;
    double limit;
  };
  const Arguments given;
  const int self;
  int known_root;  // a row of the query's set, which was its root not long ago

  __device__ __forceinline__ Connect(Arguments given, i64, i64 query)
      : given(given), self(query), known_root(given.sets.root(query)) {}

  __device__ __forceinline__ bool needs_no_distance() const { return true; }
  __device__ __forceinline__ double pruning_radius() const { return given.limit; }
  __device__ __forceinline__ bool wants(int j) const {
    return j < self && given.core[j] && given.sets.root(j) != known_root;
  }
  __device__ __forceinline__ bool enters(int node, double lower) const {
    return lower <= given.limit && given.node_lowest_core[node] < self;
  }

  __device__ __forceinline__ bool absorbs(int node, double upper) {
    if (upper > given.limit) return false;
    given.node_flagged[node] = true;
    given.sets.join(self, given.node_lowest_core[node]);
    return true;
  }

  __device__ __forceinline__ void take(bool has, int j, double reduced) {
    if (has && reduced <= given.limit) given.sets.join(self, j);
    __syncwarp();  // Those joins are done.
    known_root = given.sets.root(known_root);
  }
};
