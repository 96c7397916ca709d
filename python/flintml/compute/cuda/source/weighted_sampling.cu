// The rows' keys for weighted sampling, and the sketch that counts their copies.

#include "rows.cuh"
#include "mix.cuh"

const int TABLES = 3, BUCKETS = 1 << 16;

INLINE int slot(u64 hash, int table) { return table * BUCKETS + (hash >> 16 * table) % BUCKETS; }

KERNEL void count_copies(const u64* hashes, i64 count, u64* counts) {
  EACH_THREAD(row, count) {
    for (int table = 0; table < TABLES; ++table) atomicAdd(counts + slot(hashes[row], table), 1ull);
  }
}

struct Candidate {
  double key;
  u64 hash;
  i64 row;
};

// Lists the rows from `begin` to `end` whose keys are below `threshold`, in any order.
KERNEL void sample_weighted(const u64* hashes, const double* distances, i64 begin, i64 end,
                            u64 salt, const i64* counts, double noise, double threshold,
                            Candidate* candidates, u64* found) {
  EACH_THREAD(i, end - begin) {
    i64 row = begin + i;
    u64 hash = hashes[row];
    i64 copies = counts[slot(hash, 0)];
    for (int table = 1; table < TABLES; ++table) copies = least(copies, counts[slot(hash, table)]);
    double rate = fmax(copies - noise, 1.0) * (distances ? fmax(distances[row], 1e-300) : 1.0);
    double key = -log(((mix(hash ^ salt) >> 12) + 0.5) / (1ull << 52)) / rate;
    if (key < threshold) candidates[atomicAdd(found, 1ull)] = Candidate{key, hash, row};
  }
}

// `taken` starts as zeros.
KERNEL void take_rows(Rows rows, const i64* numbers, i64 count, double* taken) {
  EACH_WARP(i, count) {
    rows.each(numbers[i], lane(), WARP, [&](int j, double x) { taken[i * rows.width + j] = x; });
  }
}
