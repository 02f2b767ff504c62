// The product of a CSR matrix with a block of vectors.
#include "warp.cuh"

// A thread for each value of the result, which it sums in the order of the row's entries. Neighbouring threads
// share a row, so they read the same entry and adjacent values of the block.
template <typename Real>
__global__ void combine(const i64* starts, const int* columns, const Real* values, const Real* block,
                        const Real* earlier, i64 rows, i64 width, double of_product, double of_block,
                        double of_earlier, Real* out) {
  const i64 at = thread_number();
  if (at >= rows * width) return;
  const i64 row = at / width, column = at % width, end = starts[row + 1];
  Real sum = 0;
#pragma unroll 4
  for (i64 entry = starts[row]; entry < end; entry++) sum += values[entry] * block[columns[entry] * width + column];
  out[at] = Real(of_product) * sum + Real(of_block) * block[at] + Real(of_earlier) * earlier[at];
}
