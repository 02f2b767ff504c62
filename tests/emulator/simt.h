// CUDA C++ for g++: its keywords and built-in functions, and the entry points that Python calls.
#pragma once
#define EMULATED 1
#include <math.h>

#include <type_traits>
#include <utility>

#include "fibers.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static

#define VECTOR_TYPES(name, T)                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
  struct alignas(16) name##4 { T x, y, z, w; };              \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTOR_TYPES(float, float)
VECTOR_TYPES(double, double)
VECTOR_TYPES(int, int)
VECTOR_TYPES(uint, unsigned)

// ---- Barriers and warp operations

#define __syncthreads() \
  (emulator::current->site = (const void*)(__COUNTER__ + 1L), emulator::pause(emulator::AT_BARRIER))

inline void __syncwarp(unsigned mask = ~0u) {
  emulator::meet(mask, nullptr, [](void**) {});
}

inline void __threadfence() {}

// A source outside the warp leaves the lane its own value.
template <class T>
T shuffle_from(unsigned mask, T value, int source) {
  struct Operands {
    T given, taken;
    int source;
  } mine{value, value, source};
  emulator::meet(mask, &mine, [](void** all) {
    Operands** lanes = (Operands**)all;
    for (int l = 0; l < 32; l++)
      if (0 <= lanes[l]->source && lanes[l]->source < 32) lanes[l]->taken = lanes[lanes[l]->source]->given;
  });
  return mine.taken;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  return shuffle_from(mask, value, lane & 31);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits) {
  return shuffle_from(mask, value, emulator::lane() ^ bits);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int by) {
  return shuffle_from(mask, value, emulator::lane() - by);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int by) {
  return shuffle_from(mask, value, emulator::lane() + by);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  unsigned mine = vote;
  emulator::meet(mask, &mine, [](void** all) {
    unsigned votes = 0;
    for (int l = 0; l < 32; l++) votes |= *(unsigned*)all[l] << l;
    for (int l = 0; l < 32; l++) *(unsigned*)all[l] = votes;
  });
  return mine;
}

inline unsigned __match_any_sync(unsigned mask, int value) {
  struct Operands {
    int value;
    unsigned peers;
  } mine{value, 0};
  emulator::meet(mask, &mine, [](void** all) {
    Operands** lanes = (Operands**)all;
    for (int l = 0; l < 32; l++)
      for (int other = 0; other < 32; other++)
        lanes[l]->peers |= unsigned(lanes[other]->value == lanes[l]->value) << other;
  });
  return mine.peers;
}

inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }
inline bool __all_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) == mask; }

// ---- Atomics

template <class T>
T atomicExch(T* at, std::type_identity_t<T> value) {
  return std::exchange(*at, value);
}
template <class T>
T atomicAdd(T* at, std::type_identity_t<T> value) {
  return atomicExch(at, *at + value);
}
template <class T>
T atomicOr(T* at, std::type_identity_t<T> value) {
  return atomicExch(at, *at | value);
}
template <class T>
T atomicMin(T* at, std::type_identity_t<T> value) {
  return atomicExch(at, value < *at ? value : *at);
}
template <class T>
T atomicMax(T* at, std::type_identity_t<T> value) {
  return atomicExch(at, value > *at ? value : *at);
}

// The other lanes run first, so that what the caller has just read may be stale, as on a GPU.
template <class T>
T atomicCAS(T* at, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  emulator::pause(emulator::READY);
  return atomicExch(at, *at == expected ? value : *at);
}

// ---- Arithmetic

template <class A, class B>
std::common_type_t<A, B> min(A a, B b) {
  return b < a ? b : a;
}
template <class A, class B>
std::common_type_t<A, B> max(A a, B b) {
  return b > a ? b : a;
}
template <class T>
T __ldg(const T* at) {
  return *at;
}
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, int by) {
  return ((uint64_t)high << 32 | low) << by >> 32;
}
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline float __double2float_ru(double value) { return (float)value < value ? nextafterf(value, INFINITY) : value; }
inline float __double2float_rd(double value) { return (float)value > value ? nextafterf(value, -INFINITY) : value; }
inline double rsqrt(double value) { return 1 / sqrt(value); }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
#define __expf expf
#define __logf logf

#include "ptx.h"
#ifdef WARPGROUPS
#include "ptx_warpgroups.h"
#endif

// ---- Entry points

namespace emulator {

// Writes a parameter's type as NumPy would: "f8", "*i4" for a pointer, "V24" for a struct, "*V0" for void*.
template <class Parameter>
char* describe(char* out) {
  using T = std::remove_cv_t<std::remove_pointer_t<Parameter>>;
  const char kind = std::is_same_v<T, bool>       ? 'b'
                    : std::is_floating_point_v<T> ? 'f'
                    : std::is_signed_v<T>         ? 'i'
                    : std::is_unsigned_v<T>       ? 'u'
                                                  : 'V';
  size_t size = 0;
  if constexpr (!std::is_void_v<T>) size = sizeof(T);
  return out + sprintf(out, "%s%c%zu ", std::is_pointer_v<Parameter> ? "*" : "", kind, size);
}

template <class... Parameters>
const char* signature(void (*)(Parameters...)) {
  static char text[512];
  char* out = text;
  ((out = describe<Parameters>(out)), ...);
  return text;
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  [&]<size_t... I>(std::index_sequence<I...>) {
    kernel(*(Parameters*)arguments[I]...);
  }(std::index_sequence_for<Parameters...>{});
}

}  // namespace emulator

#define EXPORT_KERNEL(number, ...)                                                                        \
  extern "C" const char* signature_##number() { return emulator::signature(__VA_ARGS__); }                \
  extern "C" const char* launch_##number(void** arguments, const dim3* shape, size_t shared, int order) { \
    auto body = [](void** given) { emulator::call(__VA_ARGS__, given); };                                 \
    return emulator::launch(body, arguments, shape, shared, emulator::Order(order));                      \
  }
