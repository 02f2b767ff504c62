// Distances and sums of rows in CSR form. backend/sparse_rows_protocol.py has the formulas.
#include "reduced_distance.cuh"

struct Csr {
  const i64* starts;
  const int* columns;
  const double* values;
};

struct Side {
  Csr matrix;
  const double* totals;
  const i64* rows;
  i64 count;
};

// The entries of one row that are yet to be read.
struct Entries {
  const int *column, *end;
  const double* value;

  __device__ Entries(const Csr& matrix, i64 row)
      : column(matrix.columns + matrix.starts[row]),
        end(matrix.columns + matrix.starts[row + 1]),
        value(matrix.values + matrix.starts[row]) {}
  __device__ i64 size() const { return end - column; }
  __device__ int next_column() const { return column < end ? *column : NO_ROW; }
  __device__ void skip(i64 count) { column += count, value += count; }

  // The value in this column, which is not past the next one.
  __device__ double take(int wanted) {
    if (next_column() != wanted) return 0;
    skip(1);
    return value[-1];
  }
};

// Products are never fused with sums here, so that swapping the two rows changes no bit.
__device__ __forceinline__ double term(double p, double gap) {
  if (p == 2) return __dmul_rn(gap, gap);
  if (p == 0) return gap != 0;
  return p == 1 || p == infinity() ? fabs(gap) : raise_to(fabs(gap), p);
}

__device__ __forceinline__ double direct(double p, Entries a, Entries b) {
  double total = 0;
  while (a.size() || b.size()) {
    const int column = min(a.next_column(), b.next_column());
    const double added = term(p, a.take(column) - b.take(column));
    total = p == infinity() ? fmax(total, added) : total + added;
  }
  return total;
}

// Each column of the short row is looked up in the long one, which may be a centre with most columns.
__device__ __forceinline__ double add_shared(double p, double total, Entries few, Entries many) {
  for (; few.size(); few.skip(1)) {
    for (i64 left = many.size(); left;) {
      const i64 half = left / 2;
      const bool below = many.column[half] < *few.column;
      if (below) many.skip(half + 1);
      left = below ? left - half - 1 : half;
    }
    if (many.next_column() != *few.column) continue;
    const double a = *few.value, b = *many.value;
    total += p == 2 ? __dmul_rn(-2 * a, b) : term(p, a - b) - (term(p, a) + term(p, b));
  }
  return total;
}

// A thread for each pair.
__global__ void sparse_tile(double p, Side left, Side right, double cancelled, double* out) {
  const i64 at = thread_number();
  if (at >= left.count * right.count) return;
  const i64 i = left.rows[at / right.count], j = right.rows[at % right.count];
  const Entries a(left.matrix, i), b(right.matrix, j);
  const double both = left.totals[i] + right.totals[j];
  const bool shorter = a.size() <= b.size();
  const double total = p == infinity() ? -1 : add_shared(p, both, shorter ? a : b, shorter ? b : a);
  out[at] = total >= cancelled * both ? total : direct(p, a, b);
}

// A warp for each label takes its rows in order. A row's columns differ, so its lanes never meet.
__global__ void add_sparse_rows(Csr matrix, const i64* rows, const int* labels, const double* weights, i64 count, i64 k,
                                i64 label_step, i64 feature_step, double* sums, double* squares) {
  const i64 label = warp_number();
  if (label >= k) return;
  double growth = 0;
  for (i64 first = 0; first < count; first += LANES) {
    const i64 mine = first + lane_number();
    for_each_lane(mine < count && labels[mine] == label, [&](int lane) {
      const Entries row(matrix, rows[first + lane]);
      for (i64 entry = lane_number(); entry < row.size(); entry += LANES) {
        double& sum = sums[label * label_step + row.column[entry] * feature_step];
        const double added = weights[first + lane] * row.value[entry];
        growth += added * (2 * sum + added);
        sum += added;
      }
      __syncwarp();
    });
  }
  growth = warp_sum(growth);
  if (lane_number() == 0) squares[label] += growth;
}

// A warp for each row, whose lanes share out the clusters and so read adjacent sums.
__global__ void best_clusters(Side side, const int* labels, const double* weights, const double* sums,
                              const double* squares, const double* mass, i64 k, i64 spherical, int* out) {
  const i64 i = warp_number();
  if (i >= side.count) return;
  const Entries row(side.matrix, side.rows[i]);
  const int own = labels[i];
  const double weight = weights[i], square = side.totals[side.rows[i]];
  // The row's own cluster stands at what leaving it saves, and as -1 it wins ties.
  double least = infinity();
  int best = NO_ROW;
  for (int j = lane_number(); j < k; j += LANES) {
    if (!(mass[j] > 0)) continue;
    double dot = 0;
    for (i64 entry = 0; entry < row.size(); entry++) dot += row.value[entry] * sums[row.column[entry] * k + j];
    const double w = j == own ? -weight : weight;
    const double cost = spherical ? w - sqrt(fabs(squares[j] + w * (2 * dot + w * square))) + sqrt(fabs(squares[j]))
                                  : w * (mass[j] * square - 2 * dot + squares[j] / mass[j]) / (mass[j] + w);
    if (precedes(j == own ? -cost : cost, j == own ? -1 : j, least, best))
      least = j == own ? -cost : cost, best = j == own ? -1 : j;
  }
  best = warp_min(least == warp_min(least) ? best : NO_ROW);
  const bool may_leave = weight > 0 && weight < 0.999 * mass[own];
  if (lane_number() == 0) out[i] = may_leave && best >= 0 && best != NO_ROW ? best : own;
}
