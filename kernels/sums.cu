// Sums of rows by segment, with bits that repeat: a stable counting sort in three launches, and sums in two.
#include "rows.cuh"
#include "segments.cuh"

constexpr int IN_FLIGHT = 8;                // loads that a thread starts before it uses any
constexpr int OWN = 4, BAND = OWN * LANES;  // the columns of a lane, and of a warp

// A warp for each stripe of consecutive entries. It counts them by segment, and ranks each among those of its stripe.
__global__ void rank_entries(Grouping groups) {
  const i64 stripe = warp_number(), end = min((stripe + 1) * groups.stripe_size(), groups.count);
  for (i64 first = stripe * groups.stripe_size(); first < end; first += LANES) {
    const i64 i = first + lane_number();
    const int segment = i < end ? groups.segment_of[i] : -1;
    const unsigned peers = __match_any_sync(ALL_LANES, segment);
    const int place = __popc(peers & ((1u << lane_number()) - 1));
    int before = 0;
    if (segment >= 0 && place == 0) {
      int& counted = groups.table()[stripe * groups.segment_count + segment];
      before = counted, counted = before + __popc(peers);
    }
    before = __shfl_sync(ALL_LANES, before, __ffs(peers) - 1);
    if (segment >= 0) groups.ranks()[i] = before + place;
    __syncwarp();  // Another lane may read these counts next.
  }
}

// A thread for each segment. Each of its counts becomes that of all earlier stripes, and it claims its places.
__global__ void place_segments(Grouping groups) {
  const i64 segment = thread_number();
  if (segment >= groups.segment_count) return;
  int *counts = groups.table() + segment, size = 0;
  for (i64 first = 0; first < groups.stripes; first += 2 * IN_FLIGHT) {
    int counted[2 * IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < 2 * IN_FLIGHT; i++)
      counted[i] = first + i < groups.stripes ? counts[(first + i) * groups.segment_count] : 0;
#pragma unroll
    for (int i = 0; i < 2 * IN_FLIGHT; i++)
      if (counted[i]) counts[(first + i) * groups.segment_count] = size, size += counted[i];
  }
  if (!size) return;
  const int pieces = groups.pieces_of(size);
  Segment& next = groups.cursors();
  groups.segments()[segment] = {size, atomicAdd(&next.start, size), atomicAdd(&next.first_piece, pieces),
                                pieces > 1 ? atomicAdd(&next.first_partial, pieces) : -1};
}

// A thread for each entry.
__global__ void order_entries(Grouping groups) {
  const i64 i = thread_number();
  if (i >= groups.count || groups.segment_of[i] < 0) return;
  const int number = groups.segment_of[i], piece_size = groups.piece_size;
  const Segment segment = groups.segments()[number];
  const int rank = groups.table()[i / groups.stripe_size() * groups.segment_count + number] + groups.ranks()[i];
  groups.order()[segment.start + rank] = i;
  if (rank % piece_size) return;
  const int piece = rank / piece_size, partial = segment.first_partial < 0 ? -1 : segment.first_partial + piece;
  groups.pieces()[segment.first_piece + piece] = {min(piece_size, segment.size - rank), segment.start + rank, number,
                                                  partial};
}

// Each entry has `tallies` plain numbers, whose sums stand after those of the rows' columns. The first is the weight
// of its row. Null stands for a single tally of 1.
struct Totals {
  const double* entry_tallies;
  double *row_sums, *tally_sums, *partials;
  i64 n_features, tallies;

  __device__ __forceinline__ double tally(i64 i, int t) const {
    return entry_tallies ? entry_tallies[i * tallies + t] : 1;
  }
  __device__ __forceinline__ double& partial(i64 number, int u) const {
    return partials[number * (n_features + tallies) + u];
  }
  __device__ __forceinline__ double& sum(i64 segment, int u) const {
    return u < n_features ? row_sums[segment * n_features + u] : tally_sums[segment * tallies + u - n_features];
  }
};

// A warp for each band of columns of each piece, and one more for its tallies. Entry i is row numbers[i].
// A segment's only piece goes straight to its sums. Either way each value has one writer.
__global__ void __launch_bounds__(128, 4) sum_pieces(Grouping groups, Rows rows, const i64* numbers, Totals totals) {
  const int bands = (totals.n_features + BAND - 1) / BAND, band = warp_number() % (bands + 1), lane = lane_number();
  if (warp_number() / (bands + 1) >= groups.max_pieces) return;
  const Piece piece = groups.pieces()[warp_number() / (bands + 1)];
  if (!piece.size) return;
  const int start = piece.start, end = start + piece.size;
  // With one writer, an atomic addition gives the same bits as a plain one, and does not wait for the old value.
  const auto deliver = [&](int u, double total) {
    if (piece.partial < 0)
      atomicAdd(&totals.sum(piece.segment, u), total);
    else
      totals.partial(piece.partial, u) = total;
  };

  if (band == bands) {
    for (int t = 0; t < totals.tallies; t++) {
      double total = 0;
      for (int place = start + lane; place < end; place += LANES) total += totals.tally(groups.order()[place], t);
      total = warp_sum(total);
      if (lane == 0) deliver(totals.n_features + t, total);
    }
    return;
  }

  // The factor and the shift that all rows have in common are applied once, at the end.
  const int first_column = band * BAND + lane;
  double sums[OWN] = {}, weights = 0;
  for (int first = start; first < end; first += LANES) {
    const int i = groups.order()[min(first + lane, end - 1)];
    const i64 row = numbered(numbers, i);
    const double weight = first + lane < end ? totals.tally(i, 0) : 0;
    const double factor = rows.factors ? rows.factors[row] : 1;
    weights += weight;
    rows.typed([&](auto* values) {
      constexpr int ROWS = sizeof(*values) > 4 ? IN_FLIGHT / 2 : IN_FLIGHT;
#pragma unroll 1
      for (int from = 0; from < min(LANES, end - first); from += ROWS) {
        decltype(copy_of(*values)) stored[ROWS][OWN];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
          const auto* line = values + __shfl_sync(ALL_LANES, row, from + r) * rows.stride;
#pragma unroll
          for (int c = 0; c < OWN; c++) stored[r][c] = line[min(first_column + c * LANES, rows.n_features - 1)];
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
          const double its_weight = __shfl_sync(ALL_LANES, weight, from + r);
          const double its_factor = __shfl_sync(ALL_LANES, factor, from + r);
#pragma unroll
          for (int c = 0; c < OWN; c++) {
            const double value = to_double(stored[r][c]);
            sums[c] = fma(its_weight, rows.factors ? value * its_factor : value, sums[c]);
          }
        }
      }
    });
  }
  weights = warp_sum(weights);
#pragma unroll
  for (int c = 0; c < OWN; c++) {
    const int u = first_column + c * LANES;
    const double total = rows.factors ? sums[c] : sums[c] * rows.factor;
    if (u < rows.n_features) deliver(u, rows.shift ? fma(weights, rows.shift[u], total) : total);
  }
}

// A thread for each column of each segment.
__global__ void sum_partials(Grouping groups, Totals totals) {
  const i64 columns = totals.n_features + totals.tallies, number = thread_number() / columns;
  const int u = thread_number() % columns;
  if (number >= groups.segment_count) return;
  const Segment segment = groups.segments()[number];
  if (segment.size <= groups.piece_size) return;
  double total = 0;
#pragma unroll 16
  for (int piece = 0; piece < groups.pieces_of(segment.size); piece++)
    total += totals.partial(segment.first_partial + piece, u);
  totals.sum(number, u) += total;
}
