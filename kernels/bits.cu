// Hamming distances between rows of 32-bit words.
#include "warp.cuh"

constexpr int SIDE = 64, THREADS_ACROSS = 16, EACH = SIDE / THREADS_ACROSS, WORDS_AT_ONCE = 16;

// Some words of SIDE rows, transposed. The odd stride spreads a row's words over the banks.
using Staged = unsigned[WORDS_AT_ONCE][SIDE + 1];

__device__ __forceinline__ void stage(const unsigned* rows, i64 top, i64 count, i64 first, i64 width, Staged& staged) {
  for (int at = threadIdx.x; at < SIDE * WORDS_AT_ONCE; at += blockDim.x) {
    const int row = at / WORDS_AT_ONCE, word = at % WORDS_AT_ONCE;
    staged[word][row] = top + row < count && first + word < width ? rows[(top + row) * width + first + word] : 0;
  }
}

// A block of 256 threads makes a tile of SIDE x SIDE counts, and each thread keeps EACH x EACH in registers.
__global__ void count_differing_bits(const unsigned* left, const unsigned* right, i64 rows, i64 columns, i64 width,
                                     int* out) {
  __shared__ Staged of_left, of_right;
  const i64 across = (columns + SIDE - 1) / SIDE, top = blockIdx.x / across * SIDE, edge = blockIdx.x % across * SIDE;
  const int y = threadIdx.x / THREADS_ACROSS, x = threadIdx.x % THREADS_ACROSS;
  int counts[EACH][EACH] = {};
  for (i64 first = 0; first < width; first += WORDS_AT_ONCE) {
    stage(left, top, rows, first, width, of_left);
    stage(right, edge, columns, first, width, of_right);
    __syncthreads();
    for (int word = 0; word < WORDS_AT_ONCE; word++)
#pragma unroll
      for (int r = 0; r < EACH; r++)
#pragma unroll
        for (int c = 0; c < EACH; c++)
          counts[r][c] += __popc(of_left[word][y + THREADS_ACROSS * r] ^ of_right[word][x + THREADS_ACROSS * c]);
    __syncthreads();
  }
#pragma unroll
  for (int r = 0; r < EACH; r++)
#pragma unroll
    for (int c = 0; c < EACH; c++) {
      const i64 row = top + y + THREADS_ACROSS * r, column = edge + x + THREADS_ACROSS * c;
      if (row < rows && column < columns) out[row * columns + column] = counts[r][c];
    }
}
