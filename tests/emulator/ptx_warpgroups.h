// What kernels/ptx.cuh does with Hopper's barriers, bulk copies and wgmma.
#pragma once

struct SharedBarrier {
  short arrivals, missing, phase;

  static SharedBarrier& at(unsigned address) { return *(SharedBarrier*)(emulator::dynamic_shared + address); }
};

inline void make_barrier(unsigned barrier, short arrivals) { SharedBarrier::at(barrier) = {arrivals, arrivals, 0}; }

inline void arrive(unsigned address) {
  SharedBarrier& barrier = SharedBarrier::at(address);
  if (!--barrier.missing) barrier.missing = barrier.arrivals, barrier.phase ^= 1, emulator::phase_ended = true;
}

inline void arrive_after_copies(unsigned barrier) {
  commit_copies();
  wait_for_copies<0>();
  arrive(barrier);
}

inline void copy_in_bulk(unsigned target, const void* source, int bytes, unsigned barrier) {
  if ((target | (uintptr_t)source | bytes) % 16) emulator::fail("a bulk copy needs multiples of 16 bytes");
  memcpy(emulator::dynamic_shared + target, source, bytes);
  arrive(barrier);
}

inline void wait_for_phase(unsigned barrier, unsigned phase) {
  while (SharedBarrier::at(barrier).phase == (phase & 1)) emulator::pause(emulator::POLLING);
}

inline void show_to_async_units() {}
template <int COUNT>
void keep_registers() {}
template <int COUNT>
void claim_registers() {}

// A product reads its operands as late as it may, at the wait, so a stage that is given back too soon shows.
inline void start_slice_product(float (&sums)[128], unsigned rows, unsigned columns, bool adds) {
  emulator::Fiber& fiber = *emulator::current;
  if ((rows | columns) % 512) emulator::fail("swizzled operands must be aligned to 512 bytes");
  if (fiber.pending_products == 2) emulator::fail("too many products in flight");
  fiber.products[fiber.pending_products++] = {sums, rows, columns, adds};
}

inline void __attribute__((no_sanitize("undefined"))) multiply_slice(void** all) {
  emulator::PendingProduct** lanes = (emulator::PendingProduct**)all;
  // The 64-byte swizzle puts bits 7 and 8 of an address on bits 4 and 5.
  const auto value = [](unsigned first, int line, int u) {
    const unsigned address = first + 64 * line + 2 * u;
    return fp16_to_float(*(unsigned short*)(emulator::dynamic_shared + (address ^ (address >> 3 & 0x30))));
  };
  static float columns[32][256], products[16][256];
  for (int line = 0; line < 256; line++)
    for (int u = 0; u < 32; u++) columns[u][line] = value(lanes[0]->columns, line, u);
  memset(products, 0, sizeof products);
  for (int row = 0; row < 16; row++)
    for (int u = 0; u < 32; u++) {
      const float factor = value(lanes[0]->rows, emulator::current->thread / 32 % 4 * 16 + row, u);
      for (int line = 0; line < 256; line++) products[row][line] += factor * columns[u][line];
    }
  for (int l = 0; l < 32; l++)
    for (int e = 0; e < 128; e++)
      lanes[l]->sums[e] =
          (lanes[l]->adds ? lanes[l]->sums[e] : 0) + products[l / 4 + e / 2 % 2 * 8][e / 4 * 8 + l % 4 * 2 + e % 2];
}

template <int SLICES_LEFT>
void wait_for_products() {
  for (emulator::Fiber& fiber = *emulator::current; fiber.pending_products > SLICES_LEFT; fiber.pending_products--) {
    emulator::meet(~0u, fiber.products, multiply_slice);
    fiber.products[0] = fiber.products[1];
  }
}

inline void finish_products(float (&)[128]) { wait_for_products<0>(); }
