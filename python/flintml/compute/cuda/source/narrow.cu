// Between a model of all columns and one of only those that occur. `places` are in the former.

#include "threads.cuh"

KERNEL void spread(const double* narrow, const i64* places, i64 count, double* wide) {
  EACH_THREAD(i, count) wide[places[i]] = narrow[i];
}

KERNEL void pick(const double* wide, const i64* places, i64 count, double* narrow) {
  EACH_THREAD(i, count) narrow[i] = wide[places[i]];
}
