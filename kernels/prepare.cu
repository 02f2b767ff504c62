// One pass each over a set of rows: checking, encoding and gathering them.
#include "rows.cuh"
#include "filter_tiles.cuh"

// A warp for each row. Lowers `first_unusable` to any row with a value that is not within `largest`, or that is
// zero when `factors`, the inverses of the rows' lengths, are wanted.
__global__ void check_rows(Rows rows, i64 count, double largest, double* factors, unsigned long long* first_unusable) {
  const i64 row = warp_number();
  if (row >= count) return;
  constexpr double MAGNIFIED = 0x1p500;  // for rows whose squares underflow
  double square = 0, magnified_square = 0;
  bool unusable = false;
  rows.for_each_value(row, [&](int, double value) {
    unusable |= !(fabs(value) <= largest);
    square = fma(value, value, square);
    magnified_square = fma(value * MAGNIFIED, value * MAGNIFIED, magnified_square);
  });
  if (factors) {
    square = warp_sum(square), magnified_square = warp_sum(magnified_square);
    unusable |= magnified_square < 1e-300;
    if (lane_number() == 0) factors[row] = square < 1e-250 ? MAGNIFIED / sqrt(magnified_square) : 1 / sqrt(square);
  }
  if (__any_sync(ALL_LANES, unusable) && lane_number() == 0) atomicMin(first_unusable, (unsigned long long)row);
}

// A warp for each code; see bound.cuh. `out.max_ratio` starts at zero. Columns are padded to whole tiles.
__global__ void encode_rows(Rows rows, const i64* numbers, const double* centre, const double* penalties,
                            i64 as_columns, Codes out) {
  constexpr double MIN_NORMAL_FP16 = 0x1p-14;
  constexpr double MAX_PENALTY = 1e28;  // below the padding. Lowering a score only adds candidates.
  const i64 row = warp_number();
  const bool real = row < out.count;
  if (!real && (!as_columns || row - row % TILE_COLUMNS >= out.count)) return;
  const auto store = [&](int u, unsigned short bits) {
    out.fp16[as_columns ? place_in_columns(row, u, out.depth) : row * out.depth + u] = bits;
  };
  double square = 0, squared_error = 0;
  if (real)
    rows.for_each_value(numbered(numbers, row), [&](int u, double value) {
      const double clamped = fmin(fmax((value - centre[u]) * out.scale, -CLAMP), CLAMP);
      const unsigned short bits = fabs(clamped) < MIN_NORMAL_FP16 ? 0 : float_to_fp16((float)clamped);
      const double rounded = fp16_to_float(bits);
      store(u, bits);
      square = fma(rounded, rounded, square);
      squared_error = fma(clamped - rounded, clamped - rounded, squared_error);
    });
  for (int u = (real ? rows.n_features : 0) + lane_number(); u < out.depth; u += LANES) store(u, 0);
  square = warp_sum(square), squared_error = warp_sum(squared_error);
  if (lane_number()) return;
  const double error = sqrt(squared_error) * (1 + 1e-6);
  const double penalty = real && penalties ? fmin(penalties[row] * out.scale * out.scale, MAX_PENALTY) : 0;
  out.squares[row] = real ? (float)(square + penalty) : PADDING;
  out.errors[row] = __double2float_ru(error);
  // Floats that are not negative sort as their bits do. A stale read only costs an atomic that changes nothing.
  const unsigned ratio = __float_as_uint(__double2float_ru(error / (sqrt(square) + CUSHION)));
  if (ratio > *(volatile unsigned*)out.max_ratio) atomicMax((unsigned*)out.max_ratio, ratio);
}

// A thread for each value.
__global__ void gather_rows(Rows rows, const i64* numbers, i64 count, double* out) {
  const i64 place = thread_number();
  if (place < count * rows.n_features)
    out[place] = rows.at(numbered(numbers, place / rows.n_features), place % rows.n_features);
}
