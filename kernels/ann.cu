// The inverted-file (IVF) scan and its refinement. See backend/ann_protocol.py, and host/sorted_keys.py for the keys.
#include "bound.cuh"
#include "reduced_distance.cuh"

using Key = unsigned long long;

// A block has one task: 4 warps with 32 queries each, against a bucket's rows, 32 at a time.
constexpr int SCAN_THREADS = 128, WARP_QUERIES = 32, WARP_MEMBERS = 32;
constexpr float MAX_DISTANCE = 1e38f;

__device__ __forceinline__ Key make_key(float distance, int row) {
  return (Key)__float_as_uint(distance > 0 ? fminf(distance, MAX_DISTANCE) : 0.0f) << 32 | (unsigned)row;
}

__device__ __forceinline__ float key_distance(Key key) { return __uint_as_float((unsigned)(key >> 32)); }

// Any number of threads may insert at once. Each place keeps the least key that reaches it and passes the others on,
// so place p ends with the p-th least distinct key, in whatever order they came. Places only fall, so a stale read is
// harmless.
__device__ __noinline__ void insert(Key* list, int length, Key key) {
  const volatile Key* held = list;
  for (int p = 0; p < length && key < held[length - 1]; p++) {
    Key before = held[p];
    if (key < before) before = atomicMin(list + p, key);
    if (before == key) return;  // A pair that shares two buckets is offered twice.
    key = before > key ? before : key;
  }
}

struct Side {
  Rows rows;
  Codes codes;
  const int* numbers;  // by bucket
};

struct Scan {
  Side queries, indexed;
  const i64* tasks;  // four numbers each: a range of queries.numbers, and a range of indexed.numbers
  Key* lists;
  i64 length, first, skips_self;
};

// Scores of a warp's queries against members from `first` on, by the tensor cores.
//
// A dot product does not depend on the order of its terms. So each lane of a quad reads 8 consecutive values of its
// rows straight from global memory, and hands them over as the values that mma expects of it.
struct Tile {
  float dots[2][4][4] = {};

  __device__ __forceinline__ Tile(const Scan& scan, const int (&queries)[4], i64 first, i64 end) {
    const int depth = scan.queries.codes.depth, quad = lane_number() / 4, offset = lane_number() % 4 * 8;
    const unsigned short *left[4], *right[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      left[i] = scan.queries.codes.fp16 + (scan.first + queries[i]) * depth + offset;
      right[i] =
          scan.indexed.codes.fp16 + (i64)scan.indexed.numbers[min(first + 8 * i + quad, end - 1)] * depth + offset;
    }
    for (int u = 0; u < depth; u += 32) {
      uint4 a[4], b[4];
#pragma unroll
      for (int i = 0; i < 4; i++) a[i] = __ldg((const uint4*)(left[i] + u)), b[i] = __ldg((const uint4*)(right[i] + u));
#pragma unroll
      for (int i = 0; i < 2; i++) {
        const uint4 upper = a[2 * i], lower = a[2 * i + 1];
        const unsigned early[4] = {upper.x, lower.x, upper.y, lower.y}, late[4] = {upper.z, lower.z, upper.w, lower.w};
#pragma unroll
        for (int j = 0; j < 4; j++) {
          multiply_add(dots[i][j], early, b[j].x, b[j].y);
          multiply_add(dots[i][j], late, b[j].z, b[j].w);
        }
      }
    }
  }

  // For the lane's query i, and the member 8 (m / 2) + 2 (lane % 4) + m % 2 of the tile.
  __device__ __forceinline__ float dot(int i, int m) const { return dots[i / 2][m / 2][i % 2 * 2 + m % 2]; }
};

// The score below which a pair may enter a list whose last key has this distance. See bound.cuh.
__device__ __forceinline__ float exact_limit(const Scan& scan, i64 query, float distance) {
  const double scale = scan.queries.codes.scale;
  const double squared = (distance * (1 + 1e-6) + 1e-37) / scale / scale;
  return Bound(scan.queries.codes, query, scan.indexed.codes).min_score_beyond(squared);
}

// The whole warp works out the true distance of each asking lane's pair, which that lane then offers.
__device__ __forceinline__ void offer_exactly(const Scan& scan, bool asking, int place, int row) {
  const double scale = scan.queries.codes.scale;
  const double squared =
      reduced_distance_per_lane(asking, {2, SQUARED_L2}, scan.queries.rows, scan.first + place, scan.indexed.rows, row);
  if (asking) insert(scan.lists + place * scan.length, scan.length, make_key(squared * scale * scale, row));
}

template <bool EXACT>
__global__ void __launch_bounds__(SCAN_THREADS, 2) scan_buckets(Scan scan) {
  const i64* task = scan.tasks + 4 * (i64)blockIdx.x;
  const i64 first_query = task[0] + threadIdx.x / LANES * WARP_QUERIES + lane_number() / 4;
  if (task[0] + threadIdx.x / LANES * WARP_QUERIES >= task[1]) return;
  int places[4];  // Past the last query they repeat it.
#pragma unroll
  for (int i = 0; i < 4; i++) places[i] = scan.queries.numbers[min(first_query + 8 * i, task[1] - 1)];

  for (i64 first = task[2]; first < task[3]; first += WARP_MEMBERS) {
    const Tile tile(scan, places, first, task[3]);
    const auto member = [&](int m) { return first + m / 2 * 8 + lane_number() % 4 * 2 + m % 2; };
    int rows[8];
    float squares[8];
#pragma unroll
    for (int m = 0; m < 8; m++) {
      rows[m] = member(m) < task[3] ? scan.indexed.numbers[member(m)] : NO_ROW;
      squares[m] = member(m) < task[3] ? scan.indexed.codes.squares[rows[m]] : 0;
    }
    unsigned candidates = 0;  // bit 8 i + m
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const i64 query = scan.first + places[i];
      Key* list = scan.lists + places[i] * scan.length;
      const float last = key_distance(*(const volatile Key*)(list + scan.length - 1));
      const float square = scan.queries.codes.squares[query], limit = EXACT ? exact_limit(scan, query, last) : last;
#pragma unroll
      for (int m = 0; m < 8; m++) {
        if (first_query + 8 * i >= task[1] || rows[m] == NO_ROW || (scan.skips_self && rows[m] == query)) continue;
        const float score = fmaf(tile.dot(i, m), -2.0f, squares[m]);
        if (EXACT) candidates |= unsigned(score < limit) << (8 * i + m);
        if (!EXACT && score + square <= limit) insert(list, scan.length, make_key(score + square, rows[m]));
      }
    }
    for (; EXACT && __any_sync(ALL_LANES, candidates); candidates &= candidates - 1) {
      const int bit = __ffs(candidates) - 1;
      const int place = candidates ? scan.queries.numbers[first_query + bit / 8 * 8] : 0;
      offer_exactly(scan, candidates, place, candidates ? scan.indexed.numbers[member(bit % 8)] : 0);
    }
  }
}

// A warp for each query works out its list's true distances, in `unsorted`, and then writes each entry at its rank.
__global__ void refine_lists(Rows queries, const int* numbers, i64 count, const Key* lists, i64 length, Rows indexed,
                             double* unsorted, double* squared, int* found) {
  const i64 slot = warp_number();
  if (slot >= count) return;
  const Key* list = lists + numbers[slot] * length;
  double* distances = unsorted + slot * length;
  for (int p = 0; p < length; p++) {
    const int row = (int)list[p];
    const double distance =
        row == NO_ROW ? infinity() : warp_reduced_distance({2, SQUARED_L2}, queries, numbers[slot], indexed, row);
    if (lane_number() == 0) distances[p] = distance;
  }
  __syncwarp();
  for (int p = lane_number(); p < length; p += LANES) {
    // Empty places are last in the list already, and stay where they are.
    int rank = (int)list[p] == NO_ROW ? p : 0;
    for (int other = 0; other < length && (int)list[p] != NO_ROW; other++)
      rank += precedes(distances[other], (int)list[other], distances[p], (int)list[p]);
    squared[slot * length + rank] = distances[p], found[slot * length + rank] = (int)list[p];
  }
}
