// What kernels/ptx.cuh does with inline PTX. Fragment layouts are those of the PTX ISA's mma.m16n8k16.
#pragma once

inline unsigned char* dynamic_shared_memory() { return (unsigned char*)emulator::dynamic_shared; }

inline double float_to_double(float value) { return value; }

inline float lesser(float a, float b) { return min(a, b); }
inline float greater(float a, float b) { return max(a, b); }

inline float with_low_bits(float value, unsigned mask, unsigned bits) {
  return __uint_as_float((__float_as_uint(value) & ~mask) | bits);
}

inline float fp16_to_float(unsigned short bits) {
  const unsigned sign = (bits & 0x8000u) << 16, rest = (bits & 0x7fffu) << 13;
  if ((bits & 0x7c00) == 0x7c00) return __uint_as_float(sign | rest | 0x7f800000);
  return __uint_as_float(sign | rest) * 0x1p112f;
}

inline unsigned short float_to_fp16(float value) {
  const unsigned sign = __float_as_uint(value) >> 16 & 0x8000;
  if (!(fabsf(value) < 65520)) return sign | (value == value ? 0x7c00 : 0x7fff);
  const int exponent = max(ilogbf(value), -14);
  return sign | (((exponent + 14) << 10) + (int)nearbyintf(ldexpf(fabsf(value), 10 - exponent)));
}

inline void prefetch_line(const void*) {}

// Shared addresses are offsets into dynamic shared memory.
inline unsigned shared_address(const void* pointer) { return (const char*)pointer - emulator::dynamic_shared; }

// The target holds NaN until the matching wait, so a missing or lax wait shows.
inline void copy_async(unsigned target, const void* source) {
  emulator::Fiber& fiber = *emulator::current;
  if ((target | (uintptr_t)source) % 16) emulator::fail("cp.async needs addresses aligned to 16 bytes");
  if (fiber.pending_copies == emulator::MOST_COPIES) emulator::fail("too many copies in flight");
  emulator::PendingCopy& copy = fiber.copies[fiber.pending_copies++];
  copy.target = emulator::dynamic_shared + target;
  copy.group = fiber.committed_groups;
  memcpy(copy.bytes, source, 16);
#if __CUDA_ARCH__ >= 800
  memset(copy.target, 0xff, 16);
#else
  memcpy(copy.target, copy.bytes, 16);
  fiber.pending_copies--;
#endif
}

inline void commit_copies() { emulator::current->committed_groups++; }

template <int GROUPS_LEFT>
void wait_for_copies() {
  emulator::Fiber& fiber = *emulator::current;
  int kept = 0;
  for (int i = 0; i < fiber.pending_copies; i++) {
    const emulator::PendingCopy& copy = fiber.copies[i];
    if (copy.group < fiber.committed_groups - GROUPS_LEFT)
      memcpy(copy.target, copy.bytes, 16);
    else
      fiber.copies[kept++] = copy;
  }
  fiber.pending_copies = kept;
}

// Lanes 8m..8m+7 point at the rows of matrix m. Lane l gets word l % 4 of row l / 4 of each matrix.
inline void load_matrices(unsigned (&words)[4], unsigned row_address) {
  struct Operands {
    unsigned row_address, *words;
  } mine{row_address, words};
  emulator::meet(~0u, &mine, [](void** all) {
    Operands** lanes = (Operands**)all;
    for (int m = 0; m < 4; m++) {
      unsigned bank_groups = 0;
      for (int row = 0; row < 8; row++) {
        const unsigned address = lanes[8 * m + row]->row_address;
        if (address % 16) emulator::fail("ldmatrix needs rows aligned to 16 bytes");
        bank_groups |= 1u << address / 16 % 8;
        for (int w = 0; w < 4; w++) lanes[4 * row + w]->words[m] = ((unsigned*)(emulator::dynamic_shared + address))[w];
      }
      if (bank_groups != 0xff) emulator::fail("ldmatrix has a bank conflict");
    }
  });
}

inline void multiply_add(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  struct Operands {
    unsigned a[4], b[2];
    float* sums;
  } mine{{a[0], a[1], a[2], a[3]}, {b0, b1}, sums};
  emulator::meet(~0u, &mine, [](void** all) __attribute__((no_sanitize("undefined"))) {
    Operands** lanes = (Operands**)all;
    float left[16][16], right[16][8], result[16][8];
    for (int l = 0; l < 32; l++) {
      const int group = l / 4, pair = l % 4 * 2;
      for (int half = 0; half < 2; half++) {
        for (int w = 0; w < 4; w++)
          left[group + w % 2 * 8][pair + half + w / 2 * 8] = fp16_to_float(lanes[l]->a[w] >> 16 * half);
        for (int w = 0; w < 2; w++) {
          right[pair + half + w * 8][group] = fp16_to_float(lanes[l]->b[w] >> 16 * half);
          result[group + w * 8][pair + half] = lanes[l]->sums[2 * w + half];
        }
      }
    }
    for (int row = 0; row < 16; row++)
      for (int u = 0; u < 16; u++)
        for (int column = 0; column < 8; column++) result[row][column] += left[row][u] * right[u][column];
    for (int l = 0; l < 32; l++)
      for (int e = 0; e < 4; e++) lanes[l]->sums[e] = result[l / 4 + e / 2 * 8][l % 4 * 2 + e % 2];
  });
}
