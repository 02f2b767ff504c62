// Runs a CUDA grid on one CPU thread: one block at a time, with a fiber for each of its threads.
//
// A warp runs as far ahead of the others as barriers let it, so a missing barrier gives a wrong answer
// under at least one Order.
#pragma once
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

struct dim3 {
  unsigned x, y, z;
};
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int LANES = 32, MOST_THREADS = 1024, MOST_COPIES = 256;
constexpr size_t STACK_BYTES = 64 << 10, GUARD_BYTES = 64 << 10, MOST_SHARED_BYTES = 256 << 10;

enum Order { ASCENDING, DESCENDING, SHUFFLED };
enum State { READY, AT_WARP_OPERATION, AT_BARRIER, POLLING, DONE };

#ifdef __x86_64__
// swapcontext makes a system call, which would be most of the emulator's time.
using Context = void*;
extern "C" void emulator_switch(Context* from, Context* to);
asm(".pushsection .text\n.hidden emulator_switch\n.globl emulator_switch\nemulator_switch:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n.popsection");

inline void start_context(Context& context, char* stack, size_t size, void (*entry)()) {
  void** frame = (void**)(stack + size) - 8;  // six registers, the return address, and padding to align
  frame[6] = (void*)entry;
  context = frame;
}
#else
using Context = ucontext_t;
inline void emulator_switch(Context* from, Context* to) { swapcontext(from, to); }

inline void start_context(Context& context, char* stack, size_t size, void (*entry)()) {
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = size;
  makecontext(&context, entry, 0);
}
#endif

struct PendingCopy {
  void* target;
  char bytes[16];
  int group;
};

struct PendingProduct {
  float* sums;
  unsigned rows, columns;
  bool adds;
};

struct Fiber {
  Context context;
  State state;
  int thread;
  dim3 index;
  const void* site;  // the barrier or the kind of warp operation that it waits at
  void* operands;    // its share of that warp operation
  char* stack;
  PendingCopy* copies;
  int pending_copies, committed_groups;
  PendingProduct products[2];
  int pending_products;
};

static Fiber fibers[MOST_THREADS], *current;
static bool phase_ended;  // of any barrier in shared memory, since the fibers that poll one were last woken
static int lanes_waiting[MOST_THREADS / LANES];
static Context scheduler;
static sigjmp_buf launch_exit;
static char failure[256];
static char* dynamic_shared;
static void (*kernel_body)(void**);
static void** kernel_arguments;

[[noreturn]] inline void fail(const char* cause) {
  snprintf(failure, sizeof failure, "%s (block %u, thread %d)", cause, blockIdx.x, current ? current->thread : 0);
  siglongjmp(launch_exit, 1);
}

inline int lane() { return current->thread % LANES; }

inline void pause(State state) {
  current->state = state;
  emulator_switch(&current->context, &scheduler);
}

// Every lane of the warp brings its operands; the last to arrive applies `operation` to them all.
inline void meet(unsigned mask, void* operands, void (*operation)(void**)) {
  if (mask != ~0u) fail("the emulator runs warp operations on whole warps only");
  current->site = (const void*)operation;
  current->operands = operands;
  if (++lanes_waiting[current->thread / LANES] < LANES) return pause(AT_WARP_OPERATION);
  lanes_waiting[current->thread / LANES] = 0;
  Fiber* warp = current - lane();
  void* all[LANES];
  for (int l = 0; l < LANES; l++) {
    if (warp[l].site != current->site) fail("the lanes of a warp are at different warp operations");
    all[l] = warp[l].operands;
    warp[l].state = READY;
  }
  operation(all);
  pause(READY);
}

// Memory that ends at a page which faults when touched.
inline char* guarded_end(size_t bytes) {
  char* start = (char*)mmap(nullptr, bytes + GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(start, bytes, PROT_READ | PROT_WRITE);
  return start + bytes;
}

// The step-th of `count` items. Multiplying by a prime above `count` permutes them.
inline size_t in_order(Order order, size_t step, size_t count) {
  if (order == SHUFFLED) return (step + 1) * 2654435761u % count;
  return order == ASCENDING ? step : count - 1 - step;
}

inline void start_fiber(int thread) {
  Fiber& fiber = fibers[thread];
  if (!fiber.stack) {
    // One mapping for all: with one for each, the libraries of a whole test run would pass Linux's limit.
    static char* stacks_end = guarded_end(MOST_THREADS * STACK_BYTES);
    fiber.stack = stacks_end - (thread + 1) * STACK_BYTES;
    fiber.copies = (PendingCopy*)malloc(MOST_COPIES * sizeof(PendingCopy));
  }
  fiber.state = READY;
  fiber.thread = thread;
  fiber.index = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
  fiber.pending_copies = fiber.committed_groups = fiber.pending_products = lanes_waiting[thread / LANES] = 0;
  // Stacks that all began at the same offset in a page would fight over the same cache lines.
  start_context(fiber.context, fiber.stack, STACK_BYTES - thread % LANES * 128, [] {
    kernel_body(kernel_arguments);
    pause(DONE);
  });
}

inline void run_warp(Fiber* warp, Order order) {
  for (bool progressed = true; progressed;) {
    progressed = false;
    for (int step = 0; step < LANES; step++) {
      current = warp + in_order(order, step, LANES);
      if (current->state != READY) continue;
      threadIdx = current->index;
      emulator_switch(&scheduler, &current->context);
      progressed = true;
    }
  }
}

// Returns whether any thread was polling.
inline bool wake_pollers(int threads) {
  bool any = false;
  for (int thread = 0; thread < threads; thread++)
    if (fibers[thread].state == POLLING) fibers[thread].state = READY, any = true;
  if (any && !phase_ended) fail("threads wait for a phase that never ends");
  phase_ended = false;
  return any;
}

// Returns whether any thread was waiting.
inline bool open_barrier(int threads) {
  const void* site = nullptr;
  for (current = fibers; current < fibers + threads; current++) {
    if (current->state == AT_WARP_OPERATION) fail("some lanes never reach a warp operation");
    if (current->state != AT_BARRIER) continue;
    if (site && site != current->site) fail("threads wait at different __syncthreads");
    site = current->site;
    current->state = READY;
  }
  current = nullptr;
  return site;
}

inline void run_grid(size_t shared_bytes, Order order) {
  const size_t threads = (size_t)blockDim.x * blockDim.y * blockDim.z;
  const size_t blocks = (size_t)gridDim.x * gridDim.y * gridDim.z;
  if (!threads || threads > MOST_THREADS || threads % LANES) fail("a block must be 1 to 32 whole warps");
  if (!blocks || gridDim.x >> 31 || gridDim.y > 65535 || gridDim.z > 65535) fail("invalid grid");
  static char* shared_end = guarded_end(MOST_SHARED_BYTES);
  dynamic_shared = shared_end - (shared_bytes + 15) / 16 * 16;
  for (size_t step = 0; step < blocks; step++) {
    const size_t block = in_order(order, step, blocks);
    blockIdx = {unsigned(block % gridDim.x), unsigned(block / gridDim.x % gridDim.y),
                unsigned(block / gridDim.x / gridDim.y)};
    memset(dynamic_shared, 0xff, shared_bytes);
    for (size_t thread = 0; thread < threads; thread++) start_fiber(thread);
    do {
      for (size_t w = 0; w < threads / LANES; w++)
        run_warp(fibers + LANES * in_order(order, w, threads / LANES), order);
    } while (wake_pollers(threads) || open_barrier(threads));
  }
}

// Returns the text of a failure, or null. Faults and the sanitizer's traps are failures, not crashes.
inline const char* launch(void (*body)(void**), void** arguments, const dim3* shape, size_t shared_bytes, Order order) {
  kernel_body = body, kernel_arguments = arguments, gridDim = shape[0], blockDim = shape[1];
  failure[0] = 0, current = nullptr;
  const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
  struct sigaction on_fault = {}, before[5];
  on_fault.sa_handler = [](int) { fail("illegal or misaligned memory access, or division by zero"); };
  for (int i = 0; i < 5; i++) sigaction(signals[i], &on_fault, before + i);
  if (!sigsetjmp(launch_exit, 1)) run_grid(shared_bytes, order);
  for (int i = 0; i < 5; i++) sigaction(signals[i], before + i, nullptr);
  return failure[0] ? failure : nullptr;
}

}  // namespace emulator
