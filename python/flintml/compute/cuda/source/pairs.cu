// Which pairs of rows lie within a radius, from their differences in float64.

#include "rows.cuh"

const int RUN = 8;  // queries that share each read of an item

INLINE double sparse_square(const Rows& queries, i64 i, const Rows& items, i64 j) {
  int a = queries.starts[i], a_end = queries.starts[i + 1];
  int b = items.starts[j], b_end = items.starts[j + 1];
  double square = 0;
  while (a < a_end || b < b_end) {
    bool in_query = a < a_end && (b == b_end || queries.columns[a] <= items.columns[b]);
    bool in_item = b < b_end && (a == a_end || items.columns[b] <= queries.columns[a]);
    double gap = (in_query ? (double)queries.values[a++] : 0.0) -
                 (in_item ? (double)items.values[b++] : 0.0);
    square += gap * gap;
  }
  return square;
}

// Dense items lie by columns, so that a warp's reads are adjacent. For each query and 32 items,
// `marks` gets two words: a bit for each square that is at most `high`, and then at most `low`.
KERNEL void mark_pairs(Rows queries, Rows items, double low, double high, unsigned* marks) {
  i64 words = (items.count + WARP - 1) / WARP, runs = (queries.count + RUN - 1) / RUN;
  EACH_WARP(task, runs * words) {
    i64 first = task / words * RUN, word = task % words;
    i64 j = least(word * WARP + lane(), items.count - 1), last = queries.count - 1;
    double squares[RUN] = {};
    if (SPARSE) {
#pragma unroll
      for (int k = 0; k < RUN; ++k)
        squares[k] = sparse_square(queries, least(first + k, last), items, j);
    } else {
      for (i64 column = 0; column < items.width; ++column) {
        double value = items.values[column * items.count + j];
#pragma unroll
        for (int k = 0; k < RUN; ++k) {
          double gap = queries.values[least(first + k, last) * queries.width + column] - value;
          squares[k] += gap * gap;
        }
      }
    }
    bool is_item = word * WARP + lane() < items.count;
#pragma unroll
    for (int k = 0; k < RUN; ++k) {
      unsigned near = __ballot_sync(ALL_LANES, is_item && squares[k] <= high);
      unsigned sure = __ballot_sync(ALL_LANES, is_item && squares[k] <= low);
      if (lane() == 0 && first + k <= last) {
        unsigned* pair = marks + 2 * ((first + k) * words + word);
        pair[0] = near, pair[1] = sure;
      }
    }
  }
}
