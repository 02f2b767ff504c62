// A search in many dimensions: refining the candidates of a mask in float64, and handing them to a reduction.
#include "candidate_mask.cuh"
#include "float32_bound.cuh"
#include "reductions.cuh"

// A warp at a time for each of `count` queries, whose results are in the slots from `first_slot`.
// If `listed` is not null, only so many search. Column c of the mask is the indexed row column_rows[c].
// With FLOAT32, squared distances are first bounded in float32, against `radii` as the mask was.
template <class Reduce, bool FLOAT32>
__global__ void search_mask(Rows queries, const i64* numbers, i64 count, i64 first_slot, Rows indexed,
                            const i64* column_rows, i64 columns, const unsigned* mask, i64 words,
                            MetricDescriptor metric, typename Reduce::Arguments arguments, const double* radii,
                            const unsigned* listed) {
  if (listed) count = *listed;
  for (i64 i = warp_number(); i < count; i += (i64)gridDim.x * blockDim.x / LANES) {
    const i64 query = numbers[i];
    Reduce reduce(arguments, first_slot + i, query);
    const auto word_at = [&](i64 word) { return word < words ? mask[i * words + word] : 0; };
    unsigned coming = word_at(lane_number());
    for (i64 first_word = 0; first_word < words && !reduce.done(); first_word += LANES) {
      const unsigned word = coming;
      const i64 first = (first_word + lane_number()) * PAIRS_PER_WORD;
      coming = word_at(first_word + LANES + lane_number());
      // Each round takes one candidate from every lane that has any left.
      for (unsigned maybe = word & 0xffff; __any_sync(ALL_LANES, maybe) && !reduce.done(); maybe &= maybe - 1) {
        const int bit = maybe ? __ffs(maybe) - 1 : 0;
        const bool candidate = maybe && first + bit < columns;
        const int j = candidate ? numbered(column_rows, first + bit) : 0;
        bool wanted = candidate && reduce.wants(j);
        bool sure = (word >> (PAIRS_PER_WORD + bit) & 1) && reduce.needs_no_distance();
        if constexpr (FLOAT32) {
          const double radius = fmin(radii[i], reduce.pruning_radius());
          const Interval bounds = bounds_per_lane(wanted && !sure && radius < infinity(), queries, query, indexed, j);
          wanted = wanted && bounds.lower <= radius;
          sure = sure || (reduce.needs_no_distance() && bounds.upper <= radius);
        }
        if (__any_sync(ALL_LANES, wanted))
          reduce.take(wanted, j, reduced_distance_per_lane(wanted && !sure, metric, queries, query, indexed, j));
      }
    }
    reduce.finish();
  }
}
