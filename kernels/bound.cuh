// The error bound of the fp16 filter: what a score from the tensor cores proves about a pair's squared distance.
//
// Rows are centred and scaled, x = (row - centre) * scale, so that most have a length near 64. The code X is x
// clamped to the cube [-CLAMP, CLAMP]^d, giving x', and then rounded to fp16. For a row x and a column c, the
// filter computes score = |C|^2 - 2 X.C in float32. Write L = |X| and t = |X - C|. Note that |C| <= L + t.
//
// 1. Arithmetic. Products of fp16 values are exact in float32, and codes have no subnormals. Tensor cores add groups
//    of 4 or more products to a running sum, truncating each addend and the result to no fewer than 24 bits of the
//    largest. NVIDIA does not document this; Fasi, Higham, Mikaitis and Pranesh (2021) measured it. That is at most
//    1.5 d errors of 2^-23 sum |X_u C_u| each, and 2 sum |X_u C_u| <= L^2 + |C|^2. Storing the squares, forming the
//    score and overwriting its last 4 bits add less than 20 * 2^-22 (L^2 + |C|^2). So with g = (d + 32) 2^-22, which
//    leaves a quarter to spare,
//        |score + L^2 - t^2| <= g (L^2 + |C|^2) <= g (3 L^2 + 2 t^2).
// 2. Rounding. The encoder computes e = |x' - X| for each row, and the greatest ratio r = e / (length + CUSHION)
//    among the columns, so |c' - C| <= r (L + t + CUSHION). By the triangle inequality,
//        t (1 - r) - margin <= |x' - c'| <= t (1 + r) + margin,   where margin = e + r (L + CUSHION).
// 3. Clamping is a projection on a convex set, so |x - c| >= |x' - c'|: the lower bound always holds. A clamped
//    code is at least CLAMP long, so if L + t < CLAMP neither was clamped, and the upper bound holds as well.
// 4. A penalty p >= 0 may be added to a column's squared distance, and p scale^2 to its score. The limits below rise
//    at least as fast as that with the squared distance, and `max_reduced_distance` with the score, so both hold for
//    the sums as well.
//
// Both bounds depend on the column through its score alone, so each row compares raw scores with one limit, and a
// far outlier among the columns loosens nothing. float64's own errors, in scaling and in the squared distance, are
// below a relative d 2^-52, which the spare part of g covers; TINY covers squares that underflow in float64.
#pragma once
#include "warp.cuh"

constexpr double CLAMP = 60000, CUSHION = 4, TINY = 1e-5;
constexpr float PADDING = 1e30f;  // the square of a column past the last; real scores are far below half of it

// Rows as the filter reads them. See backend/cuda/codes.py.
struct Codes {
  unsigned short* fp16;
  float* squares;    // L^2 for each row
  float* errors;     // e for each row, rounded up
  float* max_ratio;  // r, rounded up
  double scale;
  int count;
  int depth;  // values in a row: n_features, padded with zeros
};

// The bounds for one row against any of the columns.
class Bound {
  double scale, square, length, g, r, margin;

 public:
  __device__ __forceinline__ Bound(const Codes& rows, i64 row, const Codes& columns) {
    scale = rows.scale, square = rows.squares[row], length = sqrt(square) * (1 + 1e-6), r = *columns.max_ratio;
    // Beyond this depth, second-order errors could exceed the spare quarter of g, so nothing is ruled out.
    g = rows.depth < (1 << 19) ? (rows.depth + 32) * 0x1p-22 : 1e9;
    margin = rows.errors[row] + r * (length + CUSHION) + TINY;
  }

  // A pair that scores this or more has a squared distance above `reduced`.
  __device__ __forceinline__ float min_score_beyond(double reduced) const {
    const double t = (sqrt(reduced) * scale + margin) / (1 - r);
    return __double2float_ru(t * t * (1 + 2 * g) + 3 * g * square - square);
  }

  // A pair that scores less than this has a squared distance below `reduced`.
  __device__ __forceinline__ float max_score_within(double reduced) const {
    const double t = fmin((sqrt(reduced) * scale - margin) / (1 + r), CLAMP - length);
    return t > 0 && g < 0.25 ? __double2float_rd(t * t * (1 - 2 * g) - 3 * g * square - square) : -PADDING;
  }

  // A pair with this score has at most this squared distance.
  __device__ __forceinline__ double max_reduced_distance(float score) const {
    const double t = sqrt(fmax(score + square + 3 * g * square, 0.0) / (1 - 2 * g));
    const double distance = (t * (1 + r) + margin) / scale;
    return g < 0.25 && length + t < CLAMP ? distance * distance : infinity();
  }

  __device__ __forceinline__ double estimate(float score) const { return fmax(score + square, 0.0) / scale / scale; }
};
