// The passes that grow trees, over binned rows. compute/binned_shard.py says what the arrays mean.

#include "threads.cuh"
#include "mix.cuh"
#include "exact_sums.cuh"

const int COPY_BITS = 4, COPIES = (1 << COPY_BITS) - 1;
const int EXPONENTS = 2048;
enum { FEATURE, CUT, MASK };
enum { SQUARED, ABSOLUTE, LOGISTIC };

// CudaBinnedShard fills these fields, in this order.
struct BinnedData {
  const VALUE* bins;
  const int* columns;
  const i64* starts;
  const int* zeros;
  const double* labels;
  const double* weights;
  const u64* ids;
  const bool* held_out;
  double* targets;
  i64 rows, width;

  INLINE double weight(i64 row) const { return weights ? weights[row] : 1.0; }

  INLINE i64 bin(i64 row, int feature) const {
    if (!SPARSE) return bins[row * width + feature];
    i64 place = find(columns, starts[row], starts[row + 1], feature);
    return place < 0 ? zeros[feature] : bins[place];
  }

  INLINE bool goes_left(i64 row, const i64* rule) const {
    i64 value = bin(row, rule[FEATURE]);
    return rule[CUT] >= 0 ? value <= rule[CUT] : rule[MASK + value / 64] >> value % 64 & 1;
  }

  INLINE i64 leaf(i64 row, const i64* rules, i64 rule_size, const i64* right) const {
    i64 node = 0;
    while (right[node] >= 0) node = goes_left(row, rules + node * rule_size) ? node + 1 : right[node];
    return node;
  }

  // `cdf` are in the units of a 53-bit random number.
  INLINE int copies(i64 row, u64 salt, const u64* cdf, i64 count) const {
    u64 number = mix(ids[row] ^ salt) >> 11;
    int reached = 0;
    for (int i = 0; i < count; ++i) reached += number >= cdf[i];
    return held_out[row] ? 0 : reached;
  }
};

// What one entry adds, and where among a bin's channels.
struct Amounts {
  unsigned copies;
  u64 second, third;
  int counted, amounts, channel;

  INLINE void add_to(const Sums<u64>& sums, i64 first) const {
    if (counted) sums.count(first + channel, copies);
    if (amounts > 0) sums.add(first + channel + counted, second);
    if (amounts > 1) sums.add(first + channel + counted + 1, third);
  }
};

// A HistogramLayout, with each row's group if there are several, and its parts but the count.
struct HistogramLayout {
  unsigned short* groups;
  i64* amounts;
  i64 classes, parts, channels, counted;

  INLINE Amounts of(i64 entry) const {
    i64 row = entry >> COPY_BITS;
    int size = parts - counted;
    const i64* own = amounts + row * size;
    unsigned copies = entry & COPIES;
    u64 second = size > 0 ? copies * own[0] : 0, third = size > 1 ? copies * own[1] : 0;
    return {copies, second, third, (int)counted, size, groups ? groups[row] * (int)parts : 0};
  }
};

// The host gives the units' inverses, which are exact.
struct Band {
  double least_weight, weight_scale, least_target, target_scale;
};

// A block's share of a node's entries.
struct Piece {
  i64 node, begin, end;
};

KERNEL void set_targets(BinnedData data, HistogramLayout layout, const Band* bands, double center) {
  EACH_THREAD(row, data.rows) {
    double weight = data.weight(row), amount = weight * (data.targets[row] - center);
    int band = 0;
    while (weight < bands[band].least_weight || fabs(amount) < bands[band].least_target) ++band;
    if (layout.groups)
      layout.groups[row] = layout.classes ? band * layout.classes + (int)data.targets[row] : band;
    if (data.held_out[row]) weight = amount = 0;
    i64* own = layout.amounts + row * (layout.parts - 1);
    if (data.weights) *own++ = rint(weight * bands[band].weight_scale);
    if (!layout.classes) *own = rint(amount * bands[band].target_scale);
  }
}

// Each lane that wants a place gets the next of `counter`. The whole warp must call it.
INLINE i64 take_place(bool wanted, u64* counter) {
  unsigned takers = __ballot_sync(ALL_LANES, wanted);
  u64 first = lane() == 0 && takers ? atomicAdd(counter, (u64)__popc(takers)) : 0;
  return __shfl_sync(ALL_LANES, first, 0) + __popc(takers & ((1u << lane()) - 1));
}

// One tree's entries, in any order, with their count and their totals.
KERNEL void bag_rows(BinnedData data, HistogramLayout layout, u64 salt, const u64* cdf,
                     i64 cdf_size, i64* entries, u64* count, u64* totals) {
  gather(totals, layout.channels, [&](const Sums<u64>& sums) {
    EACH_THREAD_IN_STEP(row, data.rows) {
      int copies = row < data.rows ? data.copies(row, salt, cdf, cdf_size) : 0;
      i64 place = take_place(copies, count);
      if (copies) layout.of(entries[place] = row << COPY_BITS | copies).add_to(sums, 0);
    }
  });
}

// A block takes one piece, and one sweep of up to 32 features, with a lane for each.
KERNEL void dense_histograms(BinnedData data, HistogramLayout layout, const i64* entries,
                             const Piece* pieces, const int* features, const i64* slots, i64 count,
                             i64 sweep, u64* totals) {
  int sweeps = (count + sweep - 1) / sweep, start = blockIdx.x % sweeps * sweep;
  Piece piece = pieces[blockIdx.x / sweeps];
  int size = least(sweep, count - start), step = THREADS / size;
  features += piece.node * count + start, slots += piece.node * count + start;
  int feature = features[threadIdx.x % size], place = slots[threadIdx.x % size] - slots[0];
  i64 first = threadIdx.x < step * size ? piece.begin + threadIdx.x / size : piece.end;
  i64 channels = layout.channels, cells = (slots[size] - slots[0]) * channels;
  gather(totals + slots[0] * channels, cells, [&](const Sums<u64>& sums) {
#pragma unroll 4
    for (i64 i = first; i < piece.end; i += step) {
      i64 entry = entries[i], bin = data.bins[(entry >> COPY_BITS) * data.width + feature];
      layout.of(entry).add_to(sums, (place + bin) * channels);
    }
  });
}

// Here each node's features rise, and `slots` are in their order.
KERNEL void sparse_histograms(BinnedData data, HistogramLayout layout, const i64* entries,
                              const Piece* pieces, const int* features, const i64* slots, i64 count,
                              u64* totals) {
  Piece piece = pieces[blockIdx.x];
  Sums<u64> sums = {totals, nullptr, nullptr, 0};
  for (i64 i = piece.begin + threadIdx.x / WARP; i < piece.end; i += THREADS / WARP) {
    i64 row = entries[i] >> COPY_BITS;
    Amounts amounts = layout.of(entries[i]);
    for (i64 at = data.starts[row] + lane(); at < data.starts[row + 1]; at += WARP) {
      i64 place = find(features, piece.node * count, (piece.node + 1) * count, data.columns[at]);
      if (place >= 0) amounts.add_to(sums, (slots[place] + data.bins[at]) * layout.channels);
    }
  }
}

// Fills each span of `sorted` from both ends. `counts` are of each node's lefts and rights.
KERNEL void partition(BinnedData data, const i64* entries, const Piece* pieces, const i64* spans,
                      const i64* rules, i64 rule_size, i64* sorted, u64* counts) {
  Piece piece = pieces[blockIdx.x];
  i64 node = piece.node;
  for (i64 i = piece.begin + threadIdx.x; i - lane() < piece.end; i += THREADS) {
    bool inside = i < piece.end;
    bool left = inside && data.goes_left(entries[i] >> COPY_BITS, rules + node * rule_size);
    i64 from_front = take_place(left, counts + 2 * node);
    i64 from_back = take_place(inside && !left, counts + 2 * node + 1);
    if (inside)
      sorted[left ? spans[2 * node] + from_front : spans[2 * node + 1] - 1 - from_back] =
          entries[i];
  }
}

KERNEL void copy_pieces(const Piece* pieces, const i64* sorted, i64* entries) {
  Piece piece = pieces[blockIdx.x];
  for (i64 i = piece.begin + threadIdx.x; i < piece.end; i += THREADS) entries[i] = sorted[i];
}

INLINE int exponent_of(double value) { return __double_as_longlong(value) >> 52 & (EXPONENTS - 1); }

// Only products, which no compiler can fuse. So their bits are the CPU's.
struct Moments {
  double values[3];

  INLINE Moments(const BinnedData& data, i64 row, int copies, double center) {
    double weight = copies * data.weight(row), target = data.targets[row] - center;
    values[0] = weight, values[1] = weight * target, values[2] = weight * target * target;
  }
};

KERNEL void leaves_of(BinnedData data, const i64* rules, i64 rule_size, const i64* right,
                      int* leaves) {
  EACH_THREAD(row, data.rows) leaves[row] = data.leaf(row, rules, rule_size, right);
}

KERNEL void find_leaves(BinnedData data, const i64* rules, i64 rule_size, const i64* right,
                        i64 nodes, u64 salt, const u64* cdf, i64 cdf_size, double center,
                        int* leaves, unsigned char* copies, int* peaks) {
  __shared__ int near[SHARED_SUMS];
  int size = 3 * nodes <= SHARED_SUMS ? 3 * nodes : 0;
  for (int i = threadIdx.x; i < size; i += THREADS) near[i] = 0;
  __syncthreads();
  EACH_THREAD(row, data.rows) {
    i64 node = leaves[row] = data.leaf(row, rules, rule_size, right);
    Moments moments(data, row, copies[row] = data.copies(row, salt, cdf, cdf_size), center);
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      int exponent = exponent_of(moments.values[i]);
      if (!size) atomicMax(peaks + 3 * node + i, exponent);
      else if (exponent > near[3 * node + i]) atomicMax(near + 3 * node + i, exponent);
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += THREADS) {
    if (near[i]) atomicMax(peaks + i, near[i]);
  }
}

KERNEL void sum_leaves(BinnedData data, const int* leaves, const unsigned char* copies,
                       double center, const double* scales, double fraction, i64 nodes,
                       u64* totals) {
  gather(totals, 6 * nodes, [&](const Sums<u64>& sums) {
    EACH_THREAD(row, data.rows) {
      if (!copies[row]) continue;
      Moments moments(data, row, copies[row], center);
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        i64 leaf = leaves[row];
        double value = moments.values[i] * scales[3 * leaf + i], whole = rint(value);
        sums.add(6 * leaf + i, (i64)whole);
        if (i64 rest = rint((value - whole) * fraction)) sums.add(6 * leaf + 3 + i, rest);
      }
    }
  });
}

KERNEL void boost(BinnedData data, const int* leaves, const double* steps, i64 kind,
                  double* predictions, const double* floors, i64 levels, double* totals) {
  double training = 0, held_out = 0;
  gather(totals + 2, levels * EXPONENTS, [&](const Sums<double>& counts) {
    EACH_THREAD(row, data.rows) {
      double prediction = predictions[row] += steps[leaves[row]], label = data.labels[row];
      double error = label - prediction, loss = error * error, target = 2 * error;
      if (kind == ABSOLUTE) loss = fabs(error), target = error < 0 ? -1 : 1;
      if (kind == LOGISTIC) {
        double signed_margin = -2 * label * prediction, small = exp(-fabs(signed_margin));
        loss = 2 * (fmax(signed_margin, 0.0) + log1p(small));
        target = 4 * label * (signed_margin < 0 ? small : 1.0) / (1 + small);
      }
      data.targets[row] = target;
      double weight = data.weight(row);
      if (data.held_out[row]) {
        held_out += weight * loss;
        continue;
      }
      training += weight * loss;
      int level = 0;
      while (weight < floors[level]) ++level;
      counts.count(level * EXPONENTS + exponent_of(weight * target), 1);
    }
  });
  add_from_block(totals, training);
  add_from_block(totals + 1, held_out);
}
