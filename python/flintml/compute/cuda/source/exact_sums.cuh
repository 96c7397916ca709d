// Exact sums of whole numbers, which a block gathers in shared memory.
//
// A 64-bit atomicAdd there compiles to a compare-and-swap loop. So each sum is kept in two 32-bit
// words, and the thread whose addition wraps the low word carries one into the high word.

const int SHARED_SUMS = 4096;

template <class Total> struct Sums {
  Total* totals;
  unsigned *low, *high;
  int copies;  // of each sum, so that lanes seldom meet in a word. With 0, they go to `totals`.

  INLINE int own(int index) const { return index * copies + (threadIdx.x & (copies - 1)); }

  // For a count, which in one block stays below 2^32.
  INLINE void count(i64 index, unsigned value) const {
    if (copies) atomicAdd(low + own(index), value);
    else atomicAdd(totals + index, (Total)value);
  }

  INLINE void add(i64 index, u64 value) const {
    if (!copies) return (void)atomicAdd(totals + index, (Total)value);
    unsigned part = value, sum = atomicAdd(low + own(index), part) + part;
    if (unsigned rest = (unsigned)(value >> 32) + (sum < part)) atomicAdd(high + own(index), rest);
  }
};

// Runs work(sums), and adds those sums to `totals`. The whole block must call it.
template <class Total, class Work> INLINE void gather(Total* totals, i64 size, Work work) {
  __shared__ unsigned low[SHARED_SUMS], high[SHARED_SUMS];
  int copies = WARP;
  while (copies * size > SHARED_SUMS) copies /= 2;
  for (int i = threadIdx.x; i < copies * size; i += THREADS) low[i] = high[i] = 0;
  __syncthreads();
  work(Sums<Total>{totals, low, high, copies});
  __syncthreads();
  for (int i = threadIdx.x; copies && i < size; i += THREADS) {
    u64 sum = 0;
    for (int copy = 0; copy < copies; ++copy) {
      int at = i * copies + ((copy + i) & (copies - 1));  // Lanes start in different banks.
      sum += (u64)high[at] << 32 | low[at];
    }
    if (sum) atomicAdd(totals + i, (Total)sum);
  }
}
