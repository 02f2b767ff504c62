// What the mixture's kernels share.
#pragma once
#include "warp.cuh"

__device__ __forceinline__ float exponential(float value) { return expf(value); }
__device__ __forceinline__ double exponential(double value) { return exp(value); }
