// Reading rows of any dtype as float64. The dtype is a value, not a template parameter, so that each kernel is
// compiled once for all inputs, and no input is ever widened or normalised as a whole.
#pragma once
#include "warp.cuh"

struct Float16 {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};

// Never defined: decltype(copy_of(value)) is the type of `value` without its const.
template <class T>
__device__ T copy_of(T value);

template <class T>
__device__ __forceinline__ double to_double(T value) {
  return (double)value;
}
__device__ __forceinline__ double to_double(float value) { return float_to_double(value); }
__device__ __forceinline__ double to_double(Float16 value) { return float_to_double(fp16_to_float(value.bits)); }
__device__ __forceinline__ double to_double(BFloat16 value) {
  return float_to_double(__uint_as_float((unsigned)value.bits << 16));
}

// A value is stored * (factors ? factors[row] : factor) + (shift ? shift[column] : 0). See backend/cuda/rows.py.
struct Rows {
  const void* stored;
  const double* factors;
  const double* shift;
  double factor;
  i64 stride;  // in values, from one row to the next
  int kind;    // the place of the dtype in DTYPES
  int n_features;

  // Call use(pointer) with `stored` in its own type.
  template <class Use>
  __device__ __forceinline__ void typed(Use use) const {
    switch (kind) {
      case 0:
        return use((const double*)stored);
      case 1:
        return use((const float*)stored);
      case 2:
        return use((const Float16*)stored);
      case 3:
        return use((const BFloat16*)stored);
      case 4:
        return use((const unsigned char*)stored);
      case 5:
        return use((const signed char*)stored);
      case 6:
        return use((const unsigned short*)stored);
      case 7:
        return use((const short*)stored);
      case 8:
        return use((const unsigned*)stored);
      case 9:
        return use((const int*)stored);
      case 10:
        return use((const unsigned long long*)stored);
      default:
        return use((const i64*)stored);
    }
  }

  __device__ __forceinline__ double factor_of(i64 row) const { return factors ? factors[row] : factor; }

  // Columns first, first + step, ... of a row, with all loads in flight at once. Past the last column they are 0.
  template <int COUNT>
  __device__ __forceinline__ void read(i64 row, int first, int step, double (&out)[COUNT]) const {
    typed([&](auto* values) {
      const auto* line = values + row * stride;
#pragma unroll
      for (int i = 0; i < COUNT; i++) out[i] = to_double(line[min(first + i * step, n_features - 1)]);
    });
    // The product is rounded by itself: fused with a later subtraction, it would make a row differ from its own copy.
    if (factors || factor != 1) {
      const double own_factor = factor_of(row);
#pragma unroll
      for (int i = 0; i < COUNT; i++) out[i] = __dmul_rn(out[i], own_factor);
    }
    if (shift) {
#pragma unroll
      for (int i = 0; i < COUNT; i++) out[i] += shift[min(first + i * step, n_features - 1)];
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) out[i] = first + i * step < n_features ? out[i] : 0;
  }

  __device__ __forceinline__ double at(i64 row, int column) const {
    double value[1];
    read(row, column, 0, value);
    return value[0];
  }

  // A warp reads a row, coalesced, and each lane calls use(column, value) for the columns that are its own.
  template <class Use>
  __device__ __forceinline__ void for_each_value(i64 row, Use use) const {
    for (int first = lane_number(); first < n_features; first += 4 * LANES) {
      double values[4];
      read(row, first, LANES, values);
#pragma unroll
      for (int i = 0; i < 4; i++)
        if (first + i * LANES < n_features) use(first + i * LANES, values[i]);
    }
  }
};
