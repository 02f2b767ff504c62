// What the filter's two main loops share: tiles, their layout in memory, and the division of the work.
//
// A block works on 128 rows by 256 columns, which is 85 FLOP for each byte read from L2. Slices of 32 fp16 values go
// through a ring of stages in shared memory. A stage has a line for each row, and then one for each column.
#pragma once
#include "bound.cuh"

constexpr int TILE_ROWS = 128, TILE_COLUMNS = 256, SLICE = 32;
constexpr int LINE_BYTES = 2 * SLICE, ROWS_BYTES = TILE_ROWS * LINE_BYTES, COLUMNS_BYTES = TILE_COLUMNS * LINE_BYTES;
constexpr int STAGE_BYTES = ROWS_BYTES + COLUMNS_BYTES;
// A thread has a span of consecutive columns, whose scores it gets in groups of 16. A quad's spans are consecutive.
#ifdef WARPGROUPS
constexpr int OWN_GROUPS = 4;
#else
constexpr int OWN_GROUPS = 1;
#endif
constexpr int GROUP = 16, SPAN = OWN_GROUPS * GROUP, QUAD_COLUMNS = 4 * SPAN, PARTS = TILE_COLUMNS / QUAD_COLUMNS;

// Where a 16-byte piece of a line is in a stage. The XOR spreads any 8 lines over all banks.
__device__ __forceinline__ unsigned swizzled(int line, int piece) {
  return line * LINE_BYTES + (piece ^ (line / 2 % 4)) * 16;
}

// Where value `u` of a column is kept. Columns are stored as the stages hold them, so a slice is one plain copy.
// The tensor cores give lane t of a quad the lines 8j + 2t + e. Putting column SPAN t + 2j + e there makes its span.
__device__ __forceinline__ i64 place_in_columns(i64 column, int u, int depth) {
  const int c = column % TILE_COLUMNS;
  const int line = c / QUAD_COLUMNS * QUAD_COLUMNS + c % SPAN / 2 * 8 + c % QUAD_COLUMNS / SPAN * 2 + c % 2;
  return (column - c) * depth + u / SLICE * (COLUMNS_BYTES / 2) + swizzled(line, u % SLICE / 8) / 2 + u % 8;
}

// The `count` rows with these numbers against all columns, which are divided among `splits` work items.
struct FilterJob {
  Codes rows, columns;
  const i64* numbers;
  i64 count, splits;

  __device__ __forceinline__ int items() const { return (count + TILE_ROWS - 1) / TILE_ROWS * splits; }
  __device__ __forceinline__ int slices() const { return rows.depth / SLICE; }

  // Rows past the last repeat it.
  __device__ __forceinline__ const unsigned short* row(i64 i) const {
    return rows.fp16 + numbered(numbers, min(i, count - 1)) * rows.depth;
  }
};

// A block of rows with a range of tiles. Items with the same rows are consecutive, so they find those rows in L2.
struct WorkItem {
  i64 first_row;
  int split, first_tile, end_tile;

  __device__ __forceinline__ WorkItem(const FilterJob& job, int number) {
    const int tiles = (job.columns.count + TILE_COLUMNS - 1) / TILE_COLUMNS, splits = job.splits;
    first_row = (i64)(number / splits) * TILE_ROWS, split = number % splits;
    first_tile = tiles / splits * split + min(split, tiles % splits);
    end_tile = first_tile + tiles / splits + (split < tiles % splits);
  }

  __device__ __forceinline__ const char* first_slice(const FilterJob& job) const {
    return (const char*)job.columns.fp16 + (i64)first_tile * job.slices() * COLUMNS_BYTES;
  }
};

// The squared lengths of a group of columns, which turn dot products into scores.
struct GroupSquares {
  float4 fours[GROUP / 4];

  template <class Read>
  __device__ __forceinline__ GroupSquares(Read read_four) {
#pragma unroll
    for (int j = 0; j < GROUP / 4; j++) fours[j] = read_four(j);
  }

  __device__ __forceinline__ float score(int j, float dot) const {
    const float4 four = fours[j / 4];
    return fmaf(dot, -2.0f, j % 4 == 0 ? four.x : j % 4 == 1 ? four.y : j % 4 == 2 ? four.z : four.w);
  }
};
