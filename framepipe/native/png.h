// What the PNG files here share.
#pragma once

#include "native.h"

// Where sizes and places are constants, the compiler makes vector loops and keeps arrays in registers.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

enum { NONE, SUB, UP, AVERAGE, PAETH };
enum { LANES = 16 };

typedef struct {
  uint8_t* bytes;  // its filter is the byte before these
  int64_t size;    // 0 where there is no row
} Row;

// Unfilters rows[1] to rows[LANES - 1] in place, given the finished rows[0]. `step` is the bytes of a pixel.
void unfilter_band(const Row* rows, int step);
