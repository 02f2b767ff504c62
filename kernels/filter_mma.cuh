// The filter's main loop for every card but Hopper, on mma.sync. See filter.cuh.
//
// A block has one work item. Each of its 8 warps works on 64 rows by 64 columns, which is one ldmatrix for every four
// mma. The ring keeps running from one tile into the next, and fragments are loaded half a slice ahead of their use.
#pragma once
#include "filter_tiles.cuh"

constexpr int FILTER_THREADS = 256, WARP_TILE = 64, OWN_ROWS = 8;
constexpr int STAGES = __CUDA_ARCH__ >= 800 ? 4 : 2;  // as `FilterKernel` in backend/cuda/fp16_filter.py has it
constexpr bool LOADS_AHEAD = __CUDA_ARCH__ >= 800;    // Older cards copy through the registers that this takes.

// Warps 0 to 3, which are on different schedulers, have the first 128 columns: a narrow tile still uses all four.
__device__ __forceinline__ int own_part() { return threadIdx.x / LANES / 2; }
__device__ __forceinline__ int warp_first_row() { return threadIdx.x / LANES % 2 * WARP_TILE; }
__device__ __forceinline__ int warp_first_column() { return own_part() * WARP_TILE; }
__device__ __forceinline__ int own_row(int i) { return warp_first_row() + 8 * i + lane_number() / 4; }
__device__ __forceinline__ int own_column(int) { return warp_first_column() + lane_number() % 4 * SPAN; }

// Copies slice after slice into the ring. A thread moves the same piece of 2 rows and of 4 columns each time.
class SliceLoader {
  const unsigned short* row[2];
  const char* columns;
  unsigned target;
  int depth, offset = 0, slices_left;

 public:
  __device__ __forceinline__ SliceLoader(const FilterJob& job, WorkItem item) {
    const int line = threadIdx.x / 4, piece = threadIdx.x % 4;
    depth = job.rows.depth, target = swizzled(line, piece);
    slices_left = (item.end_tile - item.first_tile) * job.slices();
#pragma unroll
    for (int i = 0; i < 2; i++) row[i] = job.row(item.first_row + line + 64 * i) + 8 * piece;
    columns = item.first_slice(job) + target;
  }

  // It commits a group even past the last slice, since waiting counts groups.
  __device__ __forceinline__ void start_next(unsigned stage) {
    if (slices_left) {
#pragma unroll
      for (int i = 0; i < 2; i++) copy_async(stage + target + 64 * i * LINE_BYTES, row[i] + offset);
#pragma unroll
      for (int i = 0; i < 4; i++)
        copy_async(stage + target + ROWS_BYTES + 64 * i * LINE_BYTES, columns + 64 * i * LINE_BYTES);
      offset = offset + SLICE == depth ? 0 : offset + SLICE;
      columns += COLUMNS_BYTES, slices_left--;
    }
    commit_copies();
  }
};

// A warp's operands for half a slice.
struct Fragments {
  unsigned rows[4][4], columns[4][4];

  __device__ __forceinline__ void load(unsigned stage, int half) {
    const int lane = lane_number();
    const unsigned row = swizzled(warp_first_row() + lane % 16, 2 * half + lane / 16);
    const unsigned column =
        swizzled(TILE_ROWS + warp_first_column() + lane % 8 + lane / 16 * 8, 2 * half + lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      load_matrices(rows[i], stage + row + 16 * i * LINE_BYTES);
      load_matrices(columns[i], stage + column + 16 * i * LINE_BYTES);
    }
  }

  __device__ __forceinline__ void multiply_into(float (&dots)[4][8][4]) const {
#pragma unroll
    for (int i = 0; i < 4; i++)
#pragma unroll
      for (int j = 0; j < 8; j++)
        multiply_add(dots[i][j], rows[i], columns[j / 2][j % 2 * 2], columns[j / 2][j % 2 * 2 + 1]);
  }
};

template <class Epilogue, class... Arguments>
__device__ __forceinline__ void run_filter(const FilterJob& job, Arguments... arguments) {
  const unsigned ring = shared_address(dynamic_shared_memory());
  const auto stage = [&](unsigned slice) { return ring + slice % STAGES * STAGE_BYTES; };
  const WorkItem item(job, blockIdx.x);
  SliceLoader loader(job, item);
#pragma unroll
  for (int ahead = 0; ahead < STAGES - 1; ahead++) loader.start_next(stage(ahead));
  Epilogue epilogue(job, item, arguments...);
  wait_for_copies<STAGES - 2>();
  __syncthreads();  // The first slice is complete.

  unsigned slice = 0;
  for (int tile = item.first_tile; tile < item.end_tile; tile++) {
    const int first = tile * TILE_COLUMNS + own_column(0);
    const bool has_columns = tile * TILE_COLUMNS + warp_first_column() < job.columns.count;
    prefetch_line(job.columns.squares + first);
    float dots[4][8][4] = {};
    // Each tile loads its first fragments anew, so that the epilogue before it has their registers.
    Fragments first_half, second_half;
    if (has_columns && LOADS_AHEAD) first_half.load(stage(slice), 0);
#pragma unroll 1
    for (const unsigned end = slice + job.slices(); slice < end; slice++) {
      // This overwrites the previous slice, which every warp had read before the last barrier.
      loader.start_next(stage(slice + STAGES - 1));
      if (has_columns && !LOADS_AHEAD) first_half.load(stage(slice), 0);
      if (has_columns) second_half.load(stage(slice), 1), first_half.multiply_into(dots);
      wait_for_copies<STAGES - 2>();
      __syncthreads();  // The next slice is whole, and this one has been read.
      if (has_columns && LOADS_AHEAD) first_half.load(stage(slice + 1), 0);
      if (has_columns) second_half.multiply_into(dots);
    }
    if (!has_columns) continue;

    const GroupSquares squares([&](int j) { return __ldg((const float4*)(job.columns.squares + first) + j); });
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++) {
      float scores[GROUP];
#pragma unroll
      for (int j = 0; j < GROUP; j++) scores[j] = squares.score(j, dots[i / 2][j / 2][i % 2 * 2 + j % 2]);
      epilogue.take(i, 0, tile, scores);
    }
  }
  epilogue.finish();
}
