// The fp16 filter's epilogue that writes a candidate mask: the pairs that may be within each row's pruning radius.
#include "candidate_mask.cuh"
#include "filter.cuh"

static_assert(GROUP == PAIRS_PER_WORD, "a thread writes whole words");

// A thread for each row: the scores below which a pair may be, and surely is, within its pruning radius.
// `radii` are squared distances, and a negative one admits no candidate.
__global__ void limit_scores(FilterJob job, const double* radii, float* limits) {
  const i64 i = thread_number();
  if (i - i % TILE_ROWS >= job.count) return;
  const Bound bound(job.rows, numbered(job.numbers, min(i, job.count - 1)), job.columns);
  const bool searches = i < job.count && radii[i] >= 0;
  limits[2 * i] = searches ? bound.min_score_beyond(radii[i]) : -PADDING;
  limits[2 * i + 1] = searches ? bound.max_score_within(radii[i]) : -PADDING;
}

// `limits` is padded to whole blocks of rows. Offsets count from the thread's first row, which takes the fewest
// registers.
struct MaskEpilogue {
  static constexpr bool HOLDS_LIMITS = OWN_ROWS <= 2;  // More would not fit in the registers.
  const float2* limits;
  float2 held[OWN_ROWS];
  Pack<unsigned, OWN_GROUPS> spans[OWN_ROWS];
  unsigned* mask;
  int rows_left, words;

  __device__ __forceinline__ MaskEpilogue(const FilterJob& job, WorkItem item, const float* all_limits,
                                          unsigned* whole_mask, int words)
      : words(words) {
    const i64 first = item.first_row + own_row(0);
    limits = (const float2*)all_limits + first, mask = whole_mask + first * words, rows_left = job.count - first;
#pragma unroll
    for (int i = 0; i < OWN_ROWS && HOLDS_LIMITS; i++) held[i] = limits[own_row(i) - own_row(0)];
  }

  __device__ __forceinline__ void take(int i, int g, int tile, const float (&scores)[GROUP]) {
    const int row = own_row(i) - own_row(0);
    const float2 limit = HOLDS_LIMITS ? held[i] : __ldg(limits + row);
    unsigned maybe = 0, surely = 0;
    // A difference's sign bit is the comparison, and one shift moves it in.
#pragma unroll
    for (int j = GROUP - 1; j >= 0; j--) {
      maybe = __funnelshift_l(__float_as_uint(scores[j] - limit.x), maybe, 1);
      surely = __funnelshift_l(__float_as_uint(scores[j] - limit.y), surely, 1);
    }
    spans[i].at[g] = maybe | surely << PAIRS_PER_WORD;
    const int word = (tile * TILE_COLUMNS + own_column(0)) / PAIRS_PER_WORD;
    if (g == OWN_GROUPS - 1 && row < rows_left && word < words)
      *(Pack<unsigned, OWN_GROUPS>*)(mask + row * words + word) = spans[i];
  }

  __device__ __forceinline__ void finish() const {}
};

// `mask` has `words` for each row, a multiple of 4. If `listed` is not null, only so many rows are filtered.
__global__ void __launch_bounds__(FILTER_THREADS, 1)
    filter_mask(FilterJob job, const float* limits, unsigned* mask, i64 words, const unsigned* listed) {
  if (listed) job.count = *listed;
  if (blockIdx.x >= job.items()) return;
  run_filter<MaskEpilogue>(job, limits, mask, words);
}
