// Union-find that all threads use at once, without locks (as in ECL-CC: Jaiganesh and Burtscher, 2018).
// A parent is never above its child, so there are no cycles, and a set's root is its lowest row.
#pragma once
#include "warp.cuh"

struct UnionFind {
  int* parents;

  // Path halving writes an ancestor over a parent, never into a root. A lost or stale write only leaves a longer path.
  __device__ __forceinline__ int root(int row) const {
    volatile int* up = parents;
    for (int parent = up[row]; parent != row; parent = up[row]) {
      const int grandparent = up[parent];
      if (grandparent != parent) up[row] = grandparent;
      row = grandparent;
    }
    return row;
  }

  // The swap succeeds only while the higher root is still a root. Otherwise another thread has made progress.
  __device__ __forceinline__ void join(int a, int b) const {
    while ((a = root(a)) != (b = root(b)))
      if (atomicCAS(parents + max(a, b), max(a, b), min(a, b)) == max(a, b)) return;
  }
};
