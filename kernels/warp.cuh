// Where a thread is, and what the 32 lanes of a warp do together. Blocks and grids have one dimension.
#pragma once
#include "ptx.cuh"

using i64 = long long;  // what CuPy makes of a Python int

constexpr int LANES = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int NO_ROW = 0x7fffffff;  // above every row number, so it loses every tie

__device__ __forceinline__ double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }
__device__ __forceinline__ int lane_number() { return threadIdx.x % LANES; }
__device__ __forceinline__ i64 thread_number() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ __forceinline__ i64 warp_number() { return thread_number() / LANES; }

// The i-th of a list of row numbers, where null lists all rows.
__device__ __forceinline__ i64 numbered(const i64* numbers, i64 i) { return numbers ? numbers[i] : i; }

template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Pack {
  T at[COUNT];
};

// COUNT values from an aligned address, in the widest loads.
template <int COUNT, class T>
__device__ __forceinline__ Pack<T, COUNT> read_pack(const T* values) {
  return *(const Pack<T, COUNT>*)values;
}

// The order of candidates everywhere: by reduced distance, with ties to the lower row.
template <class T>
__device__ __forceinline__ bool precedes(T reduced, i64 row, T other_reduced, i64 other_row) {
  return reduced < other_reduced || (reduced == other_reduced && row < other_row);
}

// Combine a value from each lane in a fixed order. With a commutative `combine`, all lanes get the same bits.
template <class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = LANES / 2; distance; distance /= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

template <class T>
__device__ __forceinline__ T warp_min(T value) {
  return warp_reduce(value, [](T a, T b) { return b < a ? b : a; });
}

// The whole warp calls work(lane) for each lane that is `chosen`, in ascending order.
template <class Work>
__device__ __forceinline__ void for_each_lane(bool chosen, Work work) {
  for (unsigned lanes = __ballot_sync(ALL_LANES, chosen); lanes; lanes &= lanes - 1) work(__ffs(lanes) - 1);
}
