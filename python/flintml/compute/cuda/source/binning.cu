// From values to bins. A value's bin is how many of its feature's thresholds lie below it.

#include "rows.cuh"

// bin_rows, in binning.py, fills these fields, in this order.
struct Edges {
  const double* thresholds;
  const i64* starts;
  i64 bin_bytes;

  INLINE void write_bin(void* bins, i64 place, int feature, double value) const {
    const double* own = thresholds + starts[feature];
    unsigned low = 0, high = starts[feature + 1] - starts[feature];
    while (low < high) {
      unsigned middle = (low + high) / 2;
      if (own[middle] < value) low = middle + 1;
      else high = middle;
    }
    if (bin_bytes == 1) ((unsigned char*)bins)[place] = low;
    else if (bin_bytes == 2) ((unsigned short*)bins)[place] = low;
    else ((unsigned*)bins)[place] = low;
  }
};

// Row by row, also for the values that sparse rows leave out.
KERNEL void bin_all(Rows rows, Edges edges, void* bins) {
  EACH_THREAD(place, rows.count * rows.width) {
    i64 row = place / rows.width;
    int feature = place - row * rows.width;
    edges.write_bin(bins, place, feature, rows.at(row, feature));
  }
}

// Only for sparse rows.
KERNEL void bin_stored(Rows rows, Edges edges, void* bins, int* columns) {
  EACH_THREAD(place, rows.starts[rows.count]) {
    edges.write_bin(bins, place, columns[place] = rows.columns[place], rows.values[place]);
  }
}
