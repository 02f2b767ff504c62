// The nearest centre in many dimensions: filter every pair in fp16, then refine the candidates in float64.
#include "assignment.cuh"
#include "reduced_distance.cuh"
#include "filter.cuh"
#include "float32_bound.cuh"

// The two columns with the lowest scores for a row, and in `rest` a lower bound on the scores of all the others.
struct Top2 {
  float best = PADDING, second = PADDING, rest = PADDING;
  int best_at = 0, second_at = 0;

  __device__ __forceinline__ void offer(float score, int at) {
    rest = fminf(rest, fmaxf(second, score));
    if (precedes(score, at, best, best_at))
      second = best, second_at = best_at, best = score, best_at = at;
    else if (precedes(score, at, second, second_at))
      second = score, second_at = at;
  }

  __device__ __forceinline__ void merge(const Top2& other) {
    offer(other.best, other.best_at);
    offer(other.second, other.second_at);
    rest = fminf(rest, other.rest);
  }

  __device__ __forceinline__ Top2 of_lane(int flipped_bits) const {
    const auto other = [&](auto value) { return __shfl_xor_sync(ALL_LANES, value, flipped_bits); };
    return {other(best), other(second), other(rest), other(best_at), other(second_at)};
  }
};

// A thread's two lowest scores for one row and group, in three registers, at four instructions a score. Each score
// carries its place in the group in its lowest bits, which bound.cuh allows for, so min and max keep track of it.
struct GroupTop2 {
  float best = PADDING, next = PADDING;
  unsigned tiles = 0;  // where they came from: best's in the low 16 bits, next's in the high

  __device__ __forceinline__ void take(unsigned tile, const float (&scores)[GROUP]) {
    const unsigned old_best = __float_as_uint(best), old_next = __float_as_uint(next);
#pragma unroll
    for (int j = 0; j < GROUP; j++) {
      const float tagged = with_low_bits(scores[j], GROUP - 1, j);
      next = lesser(next, greater(best, tagged));
      best = lesser(best, tagged);
    }
    const bool new_best = __float_as_uint(best) != old_best, demoted = new_best && __float_as_uint(next) == old_best;
    const unsigned best_tile = tiles & 0xffff, next_tile = __float_as_uint(next) != old_next ? tile : tiles >> 16;
    tiles = (new_best ? tile : best_tile) | (demoted ? best_tile : next_tile) << 16;
  }

  // `first` is the group's first column in tile 0. The second score also bounds the group's other columns.
  __device__ __forceinline__ Top2 with_columns(int first) const {
    const auto column = [&](float score, unsigned tile) {
      return int(first + tile * TILE_COLUMNS + __float_as_uint(score) % GROUP);
    };
    return {best, next, next, column(best, tiles & 0xffff), column(next, tiles >> 16)};
  }
};

// Writes top2[part * count + i] for each row i. A row's columns are in 16 groups, so its top two usually come from
// different ones, and `rest` is then the third score. A close runner-up then costs one refinement, not a new search.
//
// Among thousands of columns, most later groups have no score below the row's second so far, in any lane. Finding that
// out takes one instruction a score. It needs registers that only a thread with few rows has.
struct Top2Epilogue {
  static constexpr bool SKIPS = OWN_ROWS <= 2;
  static constexpr int FIRST_SKIPPED_TILE = 16, TILES_BETWEEN_THRESHOLDS = 4;
  const FilterJob& job;
  const WorkItem item;
  Top2* const top2;
  GroupTop2 lowest[OWN_ROWS][OWN_GROUPS];
  float threshold[OWN_ROWS], min_skipped[OWN_ROWS];

  __device__ __forceinline__ Top2Epilogue(const FilterJob& job, WorkItem item, Top2* top2)
      : job(job), item(item), top2(top2) {
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++) threshold[i] = min_skipped[i] = PADDING;
  }

  __device__ __forceinline__ void take(int i, int g, int tile, const float (&scores)[GROUP]) {
    tile -= item.first_tile;
    if (SKIPS && tile >= FIRST_SKIPPED_TILE) {
      if (g == 0 && tile % TILES_BETWEEN_THRESHOLDS == 0) threshold[i] = second_so_far(i);
      float least[4];
#pragma unroll
      for (int j = 0; j < GROUP; j++) least[j % 4] = j < 4 ? scores[j] : lesser(least[j % 4], scores[j]);
      const float of_group = lesser(lesser(least[0], least[1]), lesser(least[2], least[3]));
      if (__all_sync(ALL_LANES, of_group >= threshold[i])) {
        min_skipped[i] = lesser(min_skipped[i], of_group);
        return;
      }
    }
    lowest[i][g].take(tile, scores);
  }

  __device__ __forceinline__ float second_so_far(int i) const {
    float best = PADDING, next = PADDING;
    const auto merge = [&](float other_best, float other_next) {
      next = lesser(lesser(next, other_next), greater(best, other_best)), best = lesser(best, other_best);
    };
#pragma unroll
    for (int g = 0; g < OWN_GROUPS; g++) merge(lowest[i][g].best, lowest[i][g].next);
#pragma unroll
    for (int bit = 1; bit < 4; bit *= 2)
      merge(__shfl_xor_sync(ALL_LANES, best, bit), __shfl_xor_sync(ALL_LANES, next, bit));
    return next;
  }

  __device__ __forceinline__ void finish() {
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++) {
      Top2 merged = lowest[i][0].with_columns(item.first_tile * TILE_COLUMNS + own_column(0));
#pragma unroll
      for (int g = 1; g < OWN_GROUPS; g++)
        merged.merge(lowest[i][g].with_columns(item.first_tile * TILE_COLUMNS + own_column(g)));
      if (SKIPS) merged.rest = fminf(merged.rest, min_skipped[i]);
      merged.merge(merged.of_lane(1));
      merged.merge(merged.of_lane(2));
      const i64 row = item.first_row + own_row(i);
      if (row < job.count && lane_number() % 4 == 0) top2[(item.split * PARTS + own_part()) * job.count + row] = merged;
    }
  }
};

__global__ void __launch_bounds__(FILTER_THREADS, 1) filter_top2(FilterJob job, Top2* top2) {
  run_filter<Top2Epilogue>(job, top2);
}

__device__ __forceinline__ Top2 merge_parts(const FilterJob& job, const Top2* top2, i64 i) {
  Top2 merged;
  for (i64 part = 0; part < job.splits * PARTS; part++) merged.merge(top2[part * job.count + i]);
  return merged;
}

// A thread for each row, which reports the filter's estimates with no refinement.
__global__ void estimate_top2(FilterJob job, const Top2* top2, Assignment out) {
  const i64 i = thread_number();
  if (i >= job.count) return;
  const Top2 found = merge_parts(job, top2, i);
  const Bound bound(job.rows, numbered(job.numbers, i), job.columns);
  const bool alone = job.columns.count == 1;
  out.store(i, found.best_at, bound.estimate(found.best), alone ? 0 : found.second_at,
            alone ? infinity() : bound.estimate(found.second));
}

// Where the fp16 scores cannot tell a row's top two apart, float32 usually can. If no third column may matter either,
// the winner is left alone in `top2`, so that `refine_top2` has nothing to decide. Rows go to lanes as they do there.
__global__ void settle_top2(FilterJob job, Top2* top2, Rows exact_rows, Rows exact_centres, const double* penalties,
                            i64 rows_in_warp) {
  const i64 own = warp_number() * rows_in_warp + lane_number();
  const bool live = lane_number() < rows_in_warp && own < job.count;
  const i64 i = live ? own : 0, row = numbered(job.numbers, i);
  const Top2 found = live ? merge_parts(job, top2, i) : Top2();
  const Bound bound(job.rows, row, job.columns);
  const bool close = live && found.second < PADDING / 2 &&
                     found.second < bound.min_score_beyond(bound.max_reduced_distance(found.best));
  const Interval first = bounds_per_lane(close, exact_rows, row, exact_centres, found.best_at);
  const Interval second = bounds_per_lane(close, exact_rows, row, exact_centres, found.second_at);
  if (!close) return;
  // Rounding is monotonic, so bounds on distances are bounds on their sums with a penalty.
  const double first_penalty = penalties ? penalties[found.best_at] : 0;
  const double second_penalty = penalties ? penalties[found.second_at] : 0;
  const bool first_wins = first.upper + first_penalty < second.lower + second_penalty;
  if (!first_wins && second.upper + second_penalty >= first.lower + first_penalty) return;
  const double upper = first_wins ? first.upper + first_penalty : second.upper + second_penalty;
  if (job.columns.count > 2 && found.rest < bound.min_score_beyond(upper)) return;
  for (i64 part = 1; part < job.splits * PARTS; part++) top2[part * job.count + i] = Top2();
  top2[i] = {first_wins ? found.best : found.second, PADDING, PADDING, first_wins ? found.best_at : found.second_at};
}

// The rows to search again, in no fixed order: their places in the results, their numbers, and their pruning radii.
struct RowsToRefine {
  unsigned* count;
  i64 *places, *numbers;
  double* radii;
};

// A thread decides for each row, and its warp refines for it: nothing, the best column, or both. If a third column
// could still matter, the row joins `to_refine`. A warp refines one pair at a time, so it may have fewer than 32 rows.
__global__ void refine_top2(FilterJob job, const Top2* top2, Assignment out, Rows exact_rows, Rows exact_centres,
                            const double* penalties, i64 rows_in_warp, RowsToRefine to_refine) {
  const i64 own = warp_number() * rows_in_warp + lane_number();
  const bool live = lane_number() < rows_in_warp && own < job.count;
  const i64 i = live ? own : 0, row = numbered(job.numbers, i);
  const Top2 found = merge_parts(job, top2, i);
  const Bound bound(job.rows, row, job.columns);
  const auto may_be_within = [&](float score, double reduced) {
    return score < PADDING / 2 && score < bound.min_score_beyond(reduced);
  };
  const auto refine = [&](bool asking, int centre) {
    const double squared = reduced_distance_per_lane(asking, {2, SQUARED_L2}, exact_rows, row, exact_centres, centre);
    return !asking ? infinity() : penalties ? squared + penalties[centre] : squared;
  };

  const bool refines_best =
      live && (out.squared || may_be_within(found.second, bound.max_reduced_distance(found.best)));
  const double of_best = refine(refines_best, found.best_at);
  const bool refines_second = refines_best && may_be_within(found.second, out.runner_up ? infinity() : of_best);
  const double of_second = refine(refines_second, found.second_at);
  if (!live) return;

  if (!refines_second)
    out.store(i, found.best_at, of_best, 0, infinity());
  else if (precedes(of_best, found.best_at, of_second, found.second_at))
    out.store(i, found.best_at, of_best, found.second_at, of_second);
  else
    out.store(i, found.second_at, of_second, found.best_at, of_best);
  const double needed = out.runner_up ? fmax(of_best, of_second) : fmin(of_best, of_second);
  if (refines_second && job.columns.count > 2 && may_be_within(found.rest, needed)) {
    const unsigned slot = atomicAdd(to_refine.count, 1u);
    to_refine.places[slot] = i, to_refine.numbers[slot] = row, to_refine.radii[slot] = needed;
  }
}

// A warp for each row.
__global__ void distances_to_centres(Rows rows, const i64* numbers, i64 count, Rows centres, const int* labels,
                                     double* squared) {
  const i64 i = warp_number();
  if (i >= count) return;
  const double found = warp_reduced_distance({2, SQUARED_L2}, rows, numbered(numbers, i), centres, labels[i]);
  if (lane_number() == 0) squared[i] = found;
}
