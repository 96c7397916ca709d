// Nearest centers of dense rows.
//
// Centers are ranked in float32, from a float16 product of directions on the tensor cores. Every
// center that rounding could have put in the wrong order is measured again in float64, so the
// answer is exact.

#include "rows.cuh"

const float UNIT = 1 << 14;  // A direction's length, which keeps small entries in range.
const float LONGEST = 1ll << 60;  // Lengths are cut to this, so that their products are finite.
const float UNDERFLOW_ERROR = 1e-36f;  // A score's, for each unit of length.

INLINE float float_infinity() { return __uint_as_float(0x7f800000); }

INLINE unsigned short to_half(float value) {
  unsigned bits = __float_as_uint(value), size = bits & 0x7fffffff;
  if (size < 113u << 23) return 0;
  return (bits >> 16 & 0x8000) | (((size + 0x1000) >> 13) - (112 << 10));
}

// Splits each row into its length, in units of `typical`, and its direction, of `padded` entries.
template <class Any>
INLINE void split(Any rows, double typical, i64 padded, unsigned short* directions,
                  float* lengths) {
  EACH_WARP(row, rows.count) {
    double square = 0;
    rows.each(row, lane(), WARP, [&](int, double x) { square += x * x; });
    double length = sqrt(lane_sum(square)), scale = length > 1e-154 ? UNIT / length : 0;
    unsigned short* direction = directions + row * padded;
    rows.each(row, lane(), WARP, [&](int j, double x) { direction[j] = to_half(x * scale); });
    if (rows.width + lane() < padded) direction[rows.width + lane()] = 0;
    if (lane() == 0) lengths[row] = least<double>(length / typical, LONGEST);
  }
}

KERNEL void split_rows(Rows rows, double typical, i64 padded, unsigned short* directions,
                       float* lengths) {
  split(rows, typical, padded, directions, lengths);
}

KERNEL void split_centers(RowsOf<double, false> centers, double typical, i64 padded,
                          unsigned short* directions, float* lengths) {
  split(centers, typical, padded, directions, lengths);
}

// The whole warp measures one row's squared distance.
INLINE double distance(const Rows& rows, i64 row, const double* center) {
  double square = 0;
  rows.each(row, lane(), WARP,
            [&](int j, double x) { square += (x - center[j]) * (x - center[j]); });
  return lane_sum(square);
}

// Bounds on |c|² / 2 - x·c, by which a row x ranks the centers c.
struct Scores {
  float length, per_product, row_doubt, center_doubt;

  // The doubts allow for float16 directions, their sum in any order, and this arithmetic.
  INLINE Scores(float row_length, int width) : length(row_length) {
    per_product = length / (UNIT * UNIT);
    row_doubt = length * (1.0f / 1024 + (width + 20.0f) / (1 << 22));
    center_doubt = 1.0f / (1 << 21) + (float)width / (1ll << 51);
  }

  INLINE float low(float product, float center_length) const {
    float along = per_product * product + row_doubt;
    return center_length * (center_length * (0.5f - center_doubt) - along);
  }

  // No center whose `low` exceeds this is as near. Where a length was cut, any may be.
  INLINE float ceiling(float product, float center_length) const {
    if (!(4 * length < LONGEST && center_length < LONGEST)) return float_infinity();
    float along = per_product * product - row_doubt;
    float high = center_length * (center_length * (0.5f + center_doubt) - along);
    return high + UNDERFLOW_ERROR * (1 + length);
  }
};

// `products` of directions has a run of `stride` for each center.
KERNEL void pick(Rows rows, const float* row_lengths, const double* centers, const float* lengths,
                 i64 k, const float* products, i64 stride, int* labels) {
  EACH_THREAD_IN_STEP(i, rows.count) {
    i64 row = least(i, rows.count - 1);
    Scores own(row_lengths[row], rows.width);
    float lowest = float_infinity(), second = lowest;
    int label = 0;
#pragma unroll 10
    for (int c = 0; c < k; ++c) {
      float low = own.low(products[c * stride + row], lengths[c]);
      bool best = low < lowest;
      second = best ? lowest : least(second, low);
      if (best) lowest = low, label = c;
    }
    float ceiling = own.ceiling(products[label * stride + row], lengths[label]);

    unsigned doubtful = __ballot_sync(ALL_LANES, i == row && second <= ceiling);
    for (; doubtful; doubtful &= doubtful - 1) {
      int owner = __ffs(doubtful) - 1;
      i64 shared_row = i - lane() + owner;
      Scores shared(row_lengths[shared_row], rows.width);
      float limit = __shfl_sync(ALL_LANES, ceiling, owner);
      double nearest = infinity();
      for (i64 first = 0; first < k; first += WARP) {
        i64 c = least(first + lane(), k - 1);
        float low = shared.low(products[c * stride + shared_row], lengths[c]);
        unsigned rivals = __ballot_sync(ALL_LANES, first + lane() < k && low <= limit);
        for (; rivals; rivals &= rivals - 1) {
          i64 rival = first + __ffs(rivals) - 1;
          double square = distance(rows, shared_row, centers + rival * rows.width);
          if (square < nearest && lane() == owner) label = rival;
          nearest = least(nearest, square);
        }
      }
    }
    if (i == row) labels[row] = label;
  }
}

KERNEL void measure(Rows rows, const double* centers, const int* labels, double* distances) {
  EACH_WARP(row, rows.count) {
    double square = distance(rows, row, centers + labels[row] * rows.width);
    if (lane() == 0) distances[row] = square;
  }
}

const int MAX_TILE = 2048;

// Sorts (label, row) keys within each tile of rows, a power of two, by a bitonic network.
KERNEL void sort_by_label(const int* labels, i64 count, i64 tile, u64* sorted) {
  __shared__ u64 keys[MAX_TILE];
  i64 first = blockIdx.x * tile;
  for (int i = threadIdx.x; i < tile; i += THREADS) {
    keys[i] = first + i < count ? (u64)labels[first + i] << 32 | (first + i) : ~0ull;
  }
  for (int span = 2; span <= tile; span *= 2) {
    for (int gap = span / 2; gap > 0; gap /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < tile / 2; pair += THREADS) {
        int i = 2 * pair - (pair & (gap - 1));
        u64 a = keys[i], b = keys[i + gap];
        if ((a > b) == !(i & span)) keys[i] = b, keys[i + gap] = a;
      }
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < tile && first + i < count; i += THREADS)
    sorted[first + i] = keys[i];
}

const int AHEAD = 8;  // reads in flight

// A thread follows one column through `run` sorted rows, so its sums stay in registers until the
// label changes. `totals` is the cost, each center's weight, and each center's residual sum.
KERNEL void add_residuals(Rows rows, const u64* sorted, i64 run, const double* centers, i64 k,
                          double* totals) {
  i64 width = rows.width;
  double cost = 0;
  EACH_THREAD(item, (rows.count + run - 1) / run * width) {
    int column = item % width, begin = item / width * run,
        end = least<i64>(begin + run, rows.count);
    int label = sorted[begin] >> 32;
    double center = centers[label * width + column], sum = 0, weight = 0;
    auto flush = [&] {
      atomicAdd(totals + 1 + k + label * width + column, sum);
      if (column == 0) atomicAdd(totals + 1 + label, weight);
      sum = weight = 0;
    };
    for (int first = begin; first < end; first += AHEAD) {
      u64 keys[AHEAD];
      VALUE values[AHEAD];
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) keys[i] = sorted[least(first + i, end - 1)];
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) values[i] = rows.values[(unsigned)keys[i] * width + column];
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) {
        if ((int)(keys[i] >> 32) != label) {
          flush();
          label = keys[i] >> 32, center = centers[label * width + column];
        }
        double w = first + i < end ? rows.weight((unsigned)keys[i]) : 0, gap = values[i] - center;
        weight += w, sum += w * gap, cost += w * gap * gap;
      }
    }
    flush();
  }
  add_from_block(totals, cost);
}
