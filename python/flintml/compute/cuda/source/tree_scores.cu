// Scores rows with fitted trees.

#include "rows.cuh"

// The Forest of compute/tree.py.
struct Forest {
  const int *roots, *feature, *right;
  const double* threshold;
  const int* arity;
  const bool* default_left;
  const int* mask_starts;
  const u64* masks;
  const double* values;
  i64 trees, width, sums;

  INLINE bool goes_left(int node, double value) const {
    if (!arity[node] && value == value) return value <= threshold[node];
    if (!(0 <= value && value < arity[node] && value == (int)value)) return default_left[node];
    int word = mask_starts[node] + (int)value / 64;
    return word < mask_starts[node + 1] && masks[word] >> (int)value % 64 & 1;
  }
};

// `scores` starts as zeros. A row's trees are added in order, so its sum is the CPU's to the bit.
KERNEL void add_scores(Rows rows, Forest forest, double* scores) {
  EACH_THREAD(row, rows.count) {
    int first = 0;
    for (int tree = 0; tree < forest.trees; ++tree) {
      i64 node = forest.roots[tree];
      while (forest.feature[node] >= 0) {
        node = forest.goes_left(node, rows.at(row, forest.feature[node])) ? node + 1
                                                                          : forest.right[node];
      }
      for (int i = 0; i < forest.width; ++i) {
        scores[row * forest.sums + first + i] += forest.values[node * forest.width + i];
      }
      first = first + forest.width < forest.sums ? first + forest.width : 0;
    }
  }
}
