// Choosing which centres move, by the rule of centroids/moves.py, with no wait for the host.
#include "assignment.cuh"
#include "reduced_distance.cuh"

constexpr double TINY = 2.2250738585072014e-308;

// A warp for each of the (lines, k) values counts those before it in its line. CuPy's sort would wait for the host.
// Doubles that are not negative sort as their bits do, and bits give any doubles some total order.
__global__ void sort_values(const double* values, i64 k, i64 lines, int* orders) {
  if (warp_number() >= lines * k) return;
  const i64 start = warp_number() / k * k, own = warp_number() - start;
  const i64 bits = __double_as_longlong(values[start + own]);
  int rank = 0;
  for (i64 j = lane_number(); j < k; j += LANES)
    rank += precedes(__double_as_longlong(values[start + j]), j, bits, own);
  rank = warp_sum(rank);
  if (lane_number() == 0) orders[start + rank] = own;
}

struct Offers {
  const double* survey;   // (4, k), from `turn_planes`
  const int* by_removal;  // the clusters, ascending
  const int* by_saving;
  double* costs;  // of taking each centre away, in the order `by_removal`; infinite if it is no candidate
  int* partners;  // (2, k): the centre that must stay for that cost to hold, and the merge target or -1
  double trust;
  i64 k;

  __device__ __forceinline__ int richest(i64 place) const { return by_saving[k - 1 - place]; }
  __device__ __forceinline__ double saving(int cluster) const { return trust * survey[2 * k + cluster]; }
};

// A warp for each centre. `near` has its two nearest centres, one of which is itself unless it has copies.
__global__ void make_offers(Offers offers, Rows centres, Assignment near) {
  const i64 rank = warp_number(), k = offers.k;
  if (rank >= k) return;
  const int j = offers.by_removal[rank];
  const double removal = offers.survey[k + j];
  // Of two neighbours, merging costs about half of removing the lighter, or more.
  if (!(removal / 2 < offers.saving(offers.richest(rank)))) {
    if (lane_number() == 0) offers.costs[rank] = infinity();
    return;
  }
  const int neighbor = near.labels[j] == j ? near.second[j] : near.labels[j];
  const double apart = warp_reduced_distance({2, SQUARED_L2}, centres, j, centres, neighbor);
  if (lane_number()) return;
  const double a = offers.survey[j], b = offers.survey[neighbor];
  const double cost = offers.costs[rank] = fmin(removal, a / fmax(a + b, TINY) * b * apart);
  offers.partners[j] = cost > 0 ? neighbor : j;
  offers.partners[k + j] = cost > 0 && cost < removal ? neighbor : -1;
}

// One thread. Each centre in turn takes the unused cluster whose split saves most, while the saving passes the cost.
// A move makes at least two clusters busy, so `moves` is (3, k / 2).
__global__ void pair_up(Offers offers, const int* by_cost, bool* busy, i64* moves) {
  if (thread_number()) return;
  const i64 k = offers.k;
  i64 count = 0, place = 0;
  for (i64 turn = 0; turn < k && offers.costs[by_cost[turn]] < infinity(); turn++) {
    const int centre = offers.by_removal[by_cost[turn]];
    const int neighbor = offers.partners[centre], merge_target = offers.partners[k + centre];
    if (busy[centre] || busy[neighbor]) continue;
    int target;
    do {
      if (place == k) return;
      target = offers.richest(place++);
      if (!(offers.saving(target) > offers.costs[by_cost[turn]])) return;
    } while (busy[target] || target == centre || target == merge_target);
    moves[count] = centre, moves[k / 2 + count] = target, moves[k / 2 * 2 + count] = merge_target;
    busy[centre] = busy[neighbor] = busy[target] = true;
    count++;
  }
}
