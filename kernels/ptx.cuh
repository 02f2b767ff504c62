// The only file with inline PTX. The emulator has the same functions in tests/emulator/ptx.h.
#pragma once
#ifndef EMULATED

__device__ __forceinline__ unsigned char* dynamic_shared_memory() {
  extern __shared__ __align__(1024) unsigned char bytes[];
  return bytes;
}

// CuPy compiles with -ftz=true, under which a plain conversion turns a subnormal float into zero.
__device__ __forceinline__ double float_to_double(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}

// One of the two operands, bit for bit. Under -ftz=true, fminf and fmaxf would flush a subnormal.
__device__ __forceinline__ float lesser(float a, float b) {
  asm("min.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__device__ __forceinline__ float greater(float a, float b) {
  asm("max.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// (value & ~mask) | bits. Given two constants, the compiler would spend two instructions on it.
__device__ __forceinline__ float with_low_bits(float value, unsigned mask, unsigned bits) {
  unsigned result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(__float_as_uint(value)), "r"(~mask), "r"(bits));
  return __uint_as_float(result);
}

__device__ __forceinline__ float fp16_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ __forceinline__ unsigned short float_to_fp16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ __forceinline__ void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return (unsigned)__cvta_generic_to_shared(pointer);
}

// Start copying 16 aligned bytes from global to shared memory. Before sm_80 the copy is done at once.
__device__ __forceinline__ void copy_async(unsigned target, const void* source) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(target), "l"(source) : "memory");
#else
  const uint4 bytes = *(const uint4*)source;
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(target), "r"(bytes.x), "r"(bytes.y), "r"(bytes.z),
               "r"(bytes.w));
#endif
}

__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Wait for this thread's committed copies, but for the latest GROUPS_LEFT groups.
template <int GROUPS_LEFT>
__device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(GROUPS_LEFT) : "memory");
#endif
}

// Four 8 x 8 matrices of fp16 from shared memory. Lanes 8m..8m+7 give the rows of matrix m.
__device__ __forceinline__ void load_matrices(unsigned (&words)[4], unsigned row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row_address)
               : "memory");
}

// sums (16 x 8 floats) += a (16 x 16 fp16) * b (16 x 8 fp16), on the tensor cores.
__device__ __forceinline__ void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#pragma unroll
  for (int half = 0; half < 2; half++)
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}

#ifdef WARPGROUPS  // Hopper alone, compiled for sm_90a.

// A barrier in shared memory, whose phase ends after so many arrivals.
__device__ __forceinline__ void make_barrier(unsigned barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrive once this thread's `copy_async` calls so far have landed.
__device__ __forceinline__ void arrive_after_copies(unsigned barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Start copying aligned bytes from global to shared memory, and arrive once they have landed.
__device__ __forceinline__ void copy_in_bulk(unsigned target, const void* source, int bytes, unsigned barrier) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier)
      : "memory");
}

// Wait for the end of a phase. Only its parity counts, and a new barrier is as if phase 1 had just ended.
__device__ __forceinline__ void wait_for_phase(unsigned barrier, unsigned phase) {
  asm volatile(
      "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; }" ::"r"(
          barrier),
      "r"(phase & 1)
      : "memory");
}

// Bulk copies and wgmma reach shared memory by another path than threads do, which this orders.
__device__ __forceinline__ void show_to_async_units() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <int COUNT>
__device__ __forceinline__ void keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
__device__ __forceinline__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)

// A warpgroup starts sums (64 x 256 floats) = (adds ? sums : 0) + rows (64 lines) * columns (256 lines). Lines are 32
// fp16, swizzled. sums[4j + 2i + e] is for row 16 warp + 8i + lane / 4, and for column line 8j + 2 (lane % 4) + e.
__device__ __forceinline__ void start_slice_product(float (&sums)[128], unsigned rows, unsigned columns, bool adds) {
  // The PTX ISA's matrix descriptor: the 64-byte swizzle, 512 bytes to each 8 lines, and the address over 16.
  const auto describe = [](unsigned address) { return 2ull << 62 | 32ull << 32 | 1 << 16 | (address >> 4 & 0x3fff); };
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int half = 0; half < 2; half++)
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %130, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, "
        "%23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, "
        "%44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, "
        "%65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, "
        "%86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, "
        "%106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, "
        "%124, %125, %126, %127}, "
        "%128, %129, adds, 1, 1, 0, 0; }"
        : SUMS_64(0), SUMS_64(64)
        : "l"(describe(rows + 32 * half)), "l"(describe(columns + 32 * half)), "r"(int(adds || half)));
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Wait until all but the latest slices' products have read their operands.
template <int SLICES_LEFT>
__device__ __forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(SLICES_LEFT) : "memory");
}

// Wait for all products. Naming the sums keeps the compiler from reading them any sooner.
__device__ __forceinline__ void finish_products(float (&sums)[128]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS_64(0), SUMS_64(64)::"memory");
}

#endif
#endif
