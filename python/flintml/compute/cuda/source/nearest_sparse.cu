// Nearest centers of sparse rows, in time that follows their stored values.

#include "rows.cuh"

// |x|² - 2·x·c + |c|² keeps half its digits down to this share of |x|².
const double CANCELLED = 1e-8;

typedef RowsOf<double, true> Centers;

// The squared distance with no cancellation, by a walk along both.
INLINE double distance(const Rows& rows, i64 row, const Centers& centers, i64 c) {
  int a = rows.starts[row], a_end = rows.starts[row + 1];
  int b = centers.starts[c], b_end = centers.starts[c + 1];
  double square = 0;
  while (a < a_end || b < b_end) {
    bool in_row = a < a_end && (b == b_end || rows.columns[a] <= centers.columns[b]);
    bool in_center = b < b_end && (a == a_end || centers.columns[b] <= rows.columns[a]);
    double gap =
        (in_row ? (double)rows.values[a++] : 0.0) - (in_center ? centers.values[b++] : 0.0);
    square += gap * gap;
  }
  return square;
}

// The warp finds the first center with the lowest score(center).
template <class Score> INLINE double lowest_of(i64 k, int& label, Score score) {
  double lowest = infinity();
  label = k - 1;
  for (int c = lane(); c < k; c += WARP) {
    double own = score(c);
    if (own < lowest) lowest = own, label = c;
  }
  for (int gap = WARP / 2; gap > 0; gap /= 2) {
    double other = __shfl_xor_sync(ALL_LANES, lowest, gap);
    int other_label = __shfl_xor_sync(ALL_LANES, label, gap);
    if (other < lowest || (other == lowest && other_label < label))
      lowest = other, label = other_label;
  }
  return lowest;
}

// `transposed` (width × k) and `squares` are of the centers about the rows' origin.
KERNEL void assign(Rows rows, Centers centers, const double* transposed, const double* squares,
                   int* labels, double* distances) {
  i64 k = centers.count;
  EACH_WARP(row, rows.count) {
    double norm = 0;
    rows.each(row, lane(), WARP, [&](int, double x) { norm += x * x; });
    norm = lane_sum(norm);
    auto score = [&](int c) {
      double product = 0;
      rows.each(row, 0, 1, [&](int j, double x) { product += x * transposed[j * k + c]; });
      return squares[c] - 2 * product;
    };
    int label;
    double square = lowest_of(k, label, score) + norm;
    if (square < CANCELLED * norm) {
      square = lowest_of(k, label, [&](int c) {
        return score(c) + norm < 2 * CANCELLED * norm ? distance(rows, row, centers, c)
                                                      : infinity();
      });
    }
    if (lane() == 0) labels[row] = label, distances[row] = square;
  }
}

// Adds the rows' cost and each center's sum of rows to `totals`, and their weights to `weights`.
KERNEL void add_rows(Rows rows, const int* labels, const double* distances, i64 k, double* totals,
                     double* weights) {
  double cost = 0;
  EACH_WARP(row, rows.count) {
    double w = rows.weight(row), *sum = totals + 1 + k + labels[row] * rows.width;
    rows.each(row, lane(), WARP, [&](int j, double x) { atomicAdd(sum + j, w * x); });
    if (lane() == 0) cost += w * distances[row], atomicAdd(weights + labels[row], w);
  }
  add_from_block(totals, cost);
}

// Turns those sums of rows into residual sums.
KERNEL void subtract_centers(const double* transposed, const double* weights, i64 k, i64 width,
                             double* totals) {
  EACH_THREAD(i, k * width) {
    i64 c = i / width, column = i % width;
    totals[1 + k + i] -= weights[c] * transposed[column * k + c];
    if (column == 0) totals[1 + c] += weights[c];
  }
}
