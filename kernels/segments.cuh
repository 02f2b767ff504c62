// Entries grouped by segment, and each segment cut into pieces. See backend/cuda/sums.py.
//
// A segment's entries keep their order, and its pieces count from its own start. So sums made piece by piece have
// bits that repeat, although atomics decide where each segment lies.
#pragma once
#include "warp.cuh"

struct __align__(16) Segment {
  int size, start;    // in `order`
  int first_piece;    // in `pieces`
  int first_partial;  // among the partial sums, which only segments of several pieces have; otherwise -1
};

struct __align__(16) Piece {
  int size, start, segment, partial;
};

// All arrays lie in one block of memory, which starts as zeros. So the pieces that are left over are empty.
struct Grouping {
  const int* segment_of;  // for each entry; a negative one is left out
  int* memory;
  i64 count, segment_count, stripes, piece_size, max_pieces;

  __device__ __forceinline__ Segment& cursors() const { return *(Segment*)memory; }  // how much has been given out
  __device__ __forceinline__ Segment* segments() const { return (Segment*)memory + 1; }
  __device__ __forceinline__ Piece* pieces() const { return (Piece*)(segments() + segment_count); }
  __device__ __forceinline__ int* table() const { return (int*)(pieces() + max_pieces); }      // (stripes, segments)
  __device__ __forceinline__ int* ranks() const { return table() + stripes * segment_count; }  // for each entry
  __device__ __forceinline__ int* order() const { return ranks() + count; }

  __device__ __forceinline__ i64 stripe_size() const { return (count + stripes - 1) / stripes; }
  __device__ __forceinline__ int pieces_of(int size) const { return (size + piece_size - 1) / piece_size; }
};
