// The filter's main loop for Hopper, on wgmma. See filter.cuh.
//
// A block stays on its multiprocessor and takes one work item after another. One warpgroup only fills the ring. The
// other two each multiply 64 of the rows by all 256 columns, a few slices apart, so that one's epilogue runs beside the
// other's products.
#pragma once
#include "filter_tiles.cuh"

constexpr int WARPGROUP = 4 * LANES, FILTER_THREADS = 3 * WARPGROUP, OWN_ROWS = 2;
constexpr int STAGES = 8;  // as `FilterKernel` in backend/cuda/fp16_filter.py has it
constexpr int SQUARES_BYTES = TILE_COLUMNS * sizeof(float);
constexpr int LEAD = 4;  // slices, which take about as long as an epilogue

__device__ __forceinline__ int own_part() { return 0; }
__device__ __forceinline__ int own_row(int i) { return threadIdx.x / LANES * 16 + 8 * i + lane_number() / 4; }
__device__ __forceinline__ int own_column(int g) { return lane_number() % 4 * SPAN + g * GROUP; }

// The stages, then the columns' squares, then the barriers. Slices are numbered through all of the block's items.
// A tile's squares come with its last slice, and are read after its stage is freed, so they have twice the slots.
struct Ring {
  unsigned start;

  __device__ __forceinline__ unsigned stage(unsigned slice) const { return start + slice % STAGES * STAGE_BYTES; }
  __device__ __forceinline__ unsigned squares(unsigned slice) const {
    return start + STAGES * STAGE_BYTES + slice % (2 * STAGES) * SQUARES_BYTES;
  }
  __device__ __forceinline__ unsigned barrier(int number) const {
    return start + STAGES * (STAGE_BYTES + 2 * SQUARES_BYTES) + 8 * number;
  }
  __device__ __forceinline__ unsigned filled(unsigned slice) const { return barrier(slice % STAGES); }
  __device__ __forceinline__ unsigned emptied(unsigned slice) const { return barrier(STAGES + slice % STAGES); }
  __device__ __forceinline__ unsigned turn(int side) const { return barrier(2 * STAGES + side); }

  __device__ __forceinline__ void prepare() const {
    // A stage is filled by each loading thread and by the bulk copy, and emptied by each multiplying warp.
    for (int slice = 0; slice < STAGES; slice++) make_barrier(filled(slice), WARPGROUP + 1);
    for (int slice = 0; slice < STAGES; slice++) make_barrier(emptied(slice), 8);
    for (int side = 0; side < 2; side++) make_barrier(turn(side), WARPGROUP);
    show_to_async_units();
  }
};

// Where 16 bytes of squares are kept, so that those that a quad reads together are on different banks.
__device__ __forceinline__ int spread(int piece) { return piece ^ piece / (SPAN / 4); }

// Rows are gathered, 16 bytes at a time. A slice of columns is one bulk copy.
__device__ __forceinline__ void fill_ring(const FilterJob& job, Ring ring) {
  const int thread = threadIdx.x % WARPGROUP, line = thread / 4, piece = thread % 4;
  unsigned slice = 0;
  for (int number = blockIdx.x; number < job.items(); number += gridDim.x) {
    const WorkItem item(job, number);
    const char* columns = item.first_slice(job);
    const unsigned short* rows[4];
#pragma unroll
    for (int i = 0; i < 4; i++) rows[i] = job.row(item.first_row + line + 32 * i) + 8 * piece;
    for (int tile = item.first_tile; tile < item.end_tile; tile++)
#pragma unroll 1
      for (int offset = 0; offset < job.rows.depth; offset += SLICE, slice++, columns += COLUMNS_BYTES) {
        wait_for_phase(ring.emptied(slice), slice / STAGES + 1);
        if (thread == 0) copy_in_bulk(ring.stage(slice) + ROWS_BYTES, columns, COLUMNS_BYTES, ring.filled(slice));
        if (thread < TILE_COLUMNS / 4 && offset + SLICE == job.rows.depth)
          copy_async(ring.squares(slice) + 16 * spread(thread),
                     (const float4*)job.columns.squares + tile * (TILE_COLUMNS / 4) + thread);
#pragma unroll
        for (int i = 0; i < 4; i++)
          copy_async(ring.stage(slice) + swizzled(line, piece) + 32 * i * LINE_BYTES, rows[i] + offset);
        arrive_after_copies(ring.filled(slice));
      }
  }
  commit_copies();
  wait_for_copies<0>();
}

template <class Epilogue, class... Arguments>
__device__ __forceinline__ void multiply_from_ring(const FilterJob& job, Ring ring, int side, Arguments... arguments) {
  const int slices = job.slices(), lead = min(slices, LEAD);
  const auto warp_arrives = [](unsigned barrier) {
    __syncwarp();  // One lane arrives for the whole warp.
    if (lane_number() == 0) arrive(barrier);
  };
  float dots[128] = {};
  unsigned slice = 0, turns = !side;  // Side 0 need not wait for its first turn.
  for (int number = blockIdx.x; number < job.items(); number += gridDim.x) {
    const WorkItem item(job, number);
    Epilogue epilogue(job, item, arguments...);
    for (int tile = item.first_tile; tile < item.end_tile; tile++) {
      wait_for_phase(ring.turn(side), turns++);
#pragma unroll 1
      for (int step = 0; step < slices; step++, slice++) {
        wait_for_phase(ring.filled(slice), slice / STAGES);
        show_to_async_units();
        start_slice_product(dots, ring.stage(slice) + side * ROWS_BYTES / 2, ring.stage(slice) + ROWS_BYTES, step > 0);
        if (step + 1 == lead) arrive(ring.turn(!side));
        wait_for_products<1>();
        if (step) warp_arrives(ring.emptied(slice - 1));
      }
      finish_products(dots);
      warp_arrives(ring.emptied(slice - 1));
      const float4* held = (const float4*)(dynamic_shared_memory() + (ring.squares(slice - 1) - ring.start));
#pragma unroll
      for (int g = 0; g < OWN_GROUPS; g++) {
        const GroupSquares squares([&](int j) { return held[spread(own_column(g) / 4 + j)]; });
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++) {
          float scores[GROUP];
#pragma unroll
          for (int j = 0; j < GROUP; j++) scores[j] = squares.score(j, dots[32 * g + j / 2 * 4 + 2 * i + j % 2]);
          epilogue.take(i, g, tile, scores);
        }
      }
    }
    epilogue.finish();
  }
}

template <class Epilogue, class... Arguments>
__device__ __forceinline__ void run_filter(const FilterJob& job, Arguments... arguments) {
  const Ring ring{shared_address(dynamic_shared_memory())};
  if (threadIdx.x == 0) ring.prepare();
  __syncthreads();  // The barriers are made.
  // The shuffle tells the compiler that a whole warp takes the same branch.
  const int side = __shfl_sync(ALL_LANES, threadIdx.x / WARPGROUP, 0);
  if (side == 2) {
    keep_registers<40>();
    fill_ring(job, ring);
  } else {
    claim_registers<232>();
    multiply_from_ring<Epilogue>(job, ring, side, arguments...);
  }
}
