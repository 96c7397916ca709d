// Which pairs of rows may lie within a distance of 1, from their differences in float32.

#include "rows.cuh"

const int RUN = 8;  // queries that share each read of an item

INLINE float sparse_square(const Rows& queries, i64 i, const Rows& items, i64 j) {
  int a = queries.starts[i], a_end = queries.starts[i + 1];
  int b = items.starts[j], b_end = items.starts[j + 1];
  float square = 0;
  while (a < a_end || b < b_end) {
    bool in_query = a < a_end && (b == b_end || queries.columns[a] <= items.columns[b]);
    bool in_item = b < b_end && (a == a_end || items.columns[b] <= queries.columns[a]);
    float gap = (in_query ? queries.values[a++] : 0) - (in_item ? items.values[b++] : 0);
    square += gap * gap;
  }
  return square;
}

// Dense items lie by columns, so that a warp's reads are adjacent. For each query and 32 items,
// `marks` gets two words: a bit for each pair that may be near, and for each that surely is.
// A distance is wrong by less than the sum of its two rows' doubts.
KERNEL void mark_pairs(Rows queries, const float* doubts, Rows items, const float* item_doubts,
                       unsigned* marks) {
  i64 words = (items.count + WARP - 1) / WARP, runs = (queries.count + RUN - 1) / RUN;
  EACH_WARP(task, runs * words) {
    i64 first = task / words * RUN, word = task % words;
    i64 j = least(word * WARP + lane(), items.count - 1), last = queries.count - 1;
    float squares[RUN] = {};
    if (SPARSE) {
#pragma unroll
      for (int k = 0; k < RUN; ++k)
        squares[k] = sparse_square(queries, least(first + k, last), items, j);
    } else {
      for (i64 column = 0; column < items.width; ++column) {
        float value = items.values[column * items.count + j];
#pragma unroll
        for (int k = 0; k < RUN; ++k) {
          float gap = queries.values[least(first + k, last) * queries.width + column] - value;
          squares[k] += gap * gap;
        }
      }
    }
    bool is_item = word * WARP + lane() < items.count;
#pragma unroll
    for (int k = 0; k < RUN; ++k) {
      float doubt = doubts[least(first + k, last)] + item_doubts[j];
      float low = 1 - doubt, high = 1 + doubt;
      unsigned near = __ballot_sync(ALL_LANES, is_item && squares[k] <= high * high);
      unsigned sure = __ballot_sync(ALL_LANES, is_item && low > 0 && squares[k] <= low * low);
      if (lane() == 0 && first + k <= last) {
        unsigned* pair = marks + 2 * ((first + k) * words + word);
        pair[0] = near, pair[1] = sure;
      }
    }
  }
}
