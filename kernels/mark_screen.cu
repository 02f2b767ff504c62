// The screen's threshold epilogue: marking the pairs that may be within each row's reach.
#include "marks.cuh"
#include "screen.cuh"

static_assert(GROUP == MARKS_IN_WORD, "a thread writes whole words");

// A thread for each row: the scores below which a pair may be, and surely is, within the measure `reach`.
// A negative reach marks nothing.
__global__ void limit_scores(Screening job, const double* reach, float* limits) {
  const i64 i = thread_number();
  if (i - i % TILE_ROWS >= job.count) return;
  const Bound bound(job.rows, numbered(job.numbers, min(i, job.count - 1)), job.columns);
  const bool marks = i < job.count && reach[i] >= 0;
  limits[2 * i] = marks ? bound.least_score_beyond(reach[i]) : -PADDING;
  limits[2 * i + 1] = marks ? bound.greatest_score_within(reach[i]) : -PADDING;
}

// `limits` is padded to whole blocks of rows. Places count from the thread's first row, which takes the fewest
// registers.
struct WriteMarks {
  static constexpr bool HOLDS_LIMITS = OWN_ROWS <= 2;  // More would not fit in the registers.
  const float2* limits;
  float2 held[OWN_ROWS];
  Pack<unsigned, OWN_GROUPS> spans[OWN_ROWS];
  unsigned* marks;
  int rows_left, words;

  __device__ __forceinline__ WriteMarks(const Screening& job, Share share, const float* all_limits, unsigned* all_marks,
                                        int words)
      : words(words) {
    const i64 first = share.first_row + own_row(0);
    limits = (const float2*)all_limits + first, marks = all_marks + first * words, rows_left = job.count - first;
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
    spans[i].at[g] = maybe | surely << MARKS_IN_WORD;
    const int word = (tile * TILE_COLUMNS + own_column(0)) / MARKS_IN_WORD;
    if (g == OWN_GROUPS - 1 && row < rows_left && word < words)
      *(Pack<unsigned, OWN_GROUPS>*)(marks + row * words + word) = spans[i];
  }

  __device__ __forceinline__ void finish() const {}
};

// `marks` has `words` for each row, a multiple of 4.
__global__ void __launch_bounds__(SCREEN_THREADS, 1)
    screen_marks(Screening job, const float* limits, unsigned* marks, i64 words) {
  screen<WriteMarks>(job, limits, marks, words);
}
