// Undoes any mix of PNG's row filters, for a band of rows at once.
//
// A byte depends on those to its left and above it, so the work goes along a diagonal: a vector holds one byte of
// each row, and each row is a pixel behind the row above. Lane 0 has the last row that is done already.
#include "png.h"

typedef uint8_t Bytes __attribute__((vector_size(LANES)));

#ifdef __clang__
#define lower __builtin_elementwise_min
#define higher __builtin_elementwise_max
#else
INLINE Bytes lower(Bytes a, Bytes b) {
  for (int i = 0; i < LANES; ++i) a[i] = a[i] < b[i] ? a[i] : b[i];
  return a;
}

INLINE Bytes higher(Bytes a, Bytes b) {
  for (int i = 0; i < LANES; ++i) a[i] = a[i] > b[i] ? a[i] : b[i];
  return a;
}
#endif

// The nearest of the three to left + up - corner, without leaving 8 bits. It is the corner only if that lies in the
// middle third between the other two, and otherwise the one that is further from the corner.
INLINE Bytes paeth(Bytes left, Bytes up, Bytes corner) {
  const Bytes low = lower(left, up), high = higher(left, up), middle = lower(higher(corner, low), high);
  const Bytes fall = middle - low, rise = high - middle, less = lower(fall, rise);
  return middle - (fall & (Bytes)(rise <= fall - less)) + (rise & (Bytes)(fall <= rise - less));
}

INLINE void transpose(Bytes* tile) {
  UNROLL for (int round = 0; round < 4; ++round) {
    Bytes next[LANES];
    UNROLL for (int i = 0; i < LANES / 2; ++i) {
      const Bytes a = tile[i], b = tile[i + LANES / 2];
      next[2 * i] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      next[2 * i + 1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
    UNROLL for (int i = 0; i < LANES; ++i) tile[i] = next[i];
  }
}

static __attribute__((noinline)) Bytes load_end(Row row, int64_t at) {
  Bytes bytes = {0};
  for (int64_t i = at < 0 ? -at : 0; i < LANES && at + i < row.size; ++i) ((uint8_t*)&bytes)[i] = row.bytes[at + i];
  return bytes;
}

static __attribute__((noinline)) void store_end(Row row, int64_t at, Bytes bytes) {
  for (int64_t i = at < 0 ? -at : 0; i < LANES && at + i < row.size; ++i) row.bytes[at + i] = ((uint8_t*)&bytes)[i];
}

// The bytes from `at` on, with zeros for those that are off either end of the row.
INLINE Bytes load(Row row, int64_t at) {
  Bytes bytes = {0};
  if (at >= 0 && at + LANES <= row.size) __builtin_memcpy(&bytes, row.bytes + at, LANES);
  else bytes = load_end(row, at);
  return bytes;
}

INLINE void store(Row row, int64_t at, Bytes bytes) {
  if (at >= 0 && at + LANES <= row.size) __builtin_memcpy(row.bytes + at, &bytes, LANES);
  else store_end(row, at, bytes);
}

void unfilter_band(const Row* rows, int step) {
  Bytes filters = {NONE};
  for (int i = 1; i < LANES && rows[i].size; ++i) filters[i] = rows[i].bytes[-1];
  // With zeros for the neighbours that a filter ignores, Paeth's guess is that of None, Sub and Up too.
  const Bytes is_paeth = (Bytes)(filters == PAETH), is_average = (Bytes)(filters == AVERAGE);
  const Bytes uses_left = is_paeth | (Bytes)(filters == SUB), uses_up = is_paeth | (Bytes)(filters == UP);
  Bytes lefts[LANES] = {0}, corners[LANES] = {0}, tile[LANES];
  for (int64_t at = 0; at < rows[1].size + (LANES - 1) * step; at += LANES) {
    UNROLL for (int i = 0; i < LANES; ++i) tile[i] = load(rows[i], at - i * step);
    transpose(tile);
    UNROLL for (int i = 0; i < LANES; ++i) {
      const Bytes left = lefts[i];
      const Bytes up = __builtin_shufflevector(left, (Bytes){0}, 16, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14);
      tile[i] += is_average & ((left & up) + ((left ^ up) >> 1));
      tile[i] += paeth(left & uses_left, up & uses_up, corners[i] & is_paeth);
      const int next_pixel = (i + step) & (LANES - 1);  // it may be in the next tile
      lefts[next_pixel] = tile[i], corners[next_pixel] = up;
    }
    transpose(tile);
    UNROLL for (int i = 1; i < LANES; ++i) store(rows[i], at - i * step, tile[i]);
  }
}
