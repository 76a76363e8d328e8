// Turns a PNG file's inflated rows into planes of samples, in the machine's byte order.
#include "png.h"

// decode/stills/png_pixels.py has the same layout.
typedef struct {
  int64_t width, height, channels, bits;
  int64_t left, top, across, down;  // the pixels that these rows hold: all of them, unless the file is interlaced
  int64_t start;                    // of its rows, in bytes
} Pass;

// For None, Sub and Up, which are quicker alone than in a band. OpenCV writes only Sub.
INLINE void unfilter_row(uint8_t* restrict row, int64_t size, Row above, int step) {
  uint8_t left[8] = {0};
  if (row[-1] == SUB)
    for (int64_t at = 0; at < size; at += step)
      UNROLL for (int i = 0; i < step; ++i) row[at + i] = left[i] += row[at + i];
  if (row[-1] == UP)
    for (int64_t at = 0; at < above.size; ++at) row[at] += above.bytes[at];
}

INLINE uint16_t big_endian(const uint8_t* at) {
  uint16_t sample;
  __builtin_memcpy(&sample, at, 2);
  return __builtin_bswap16(sample);  // PyTorch's platforms are little-endian
}

// `target` is the first pixel's place in the first plane. It, `plane` and `across` count samples.
INLINE void spread(const uint8_t* restrict row, int64_t count, void* restrict target, int64_t plane, int64_t across,
                   int channels, int bits) {
  for (int64_t x = 0; x < count; ++x)
    for (int c = 0; c < channels; ++c) {
      const int64_t from = x * channels + c, to = c * plane + x * across;
      if (bits == 16) ((uint16_t*)target)[to] = big_endian(row + 2 * from);
      else if (bits == 8) ((uint8_t*)target)[to] = row[from];
      else ((uint8_t*)target)[to] = row[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1 << bits) - 1);
    }
}

INLINE int64_t unpack(const Pass* pass, uint8_t* rows, uint8_t* planes, int channels, int bits) {
  const int64_t count = (pass->width - pass->left + pass->across - 1) / pass->across;
  const int64_t size = (count * channels * bits + 7) / 8, plane = pass->width * pass->height;
  const int step = bits < 8 ? 1 : channels * bits / 8;
  Row above = {0};
  for (int64_t y = pass->top; y < pass->height;) {
    Row band[LANES];
    const int lanes = *rows <= UP ? 2 : LANES;
    int used = 1;
    for (band[0] = above; used < lanes && y + (used - 1) * pass->down < pass->height; ++used, rows += 1 + size) {
      if (*rows > PAETH) return *rows;
      above = band[used] = (Row){rows + 1, size};
    }
    for (int i = used; i < lanes; ++i) band[i] = (Row){0};
    if (lanes == LANES) unfilter_band(band, step);
    else unfilter_row(band[1].bytes, size, band[0], step);
    for (int i = 1; i < used; ++i, y += pass->down) {
      uint8_t* target = planes + (y * pass->width + pass->left) * (bits == 16 ? 2 : 1);
      if (pass->across == 1) spread(band[i].bytes, count, target, plane, 1, channels, bits);
      else spread(band[i].bytes, count, target, plane, pass->across, channels, bits);
    }
  }
  return 0;
}

static int64_t unpack_pass(const Pass* pass, uint8_t* rows, uint8_t* planes) {
#define KIND(CHANNELS, BITS) \
  if (pass->channels == CHANNELS && pass->bits == BITS) return unpack(pass, rows, planes, CHANNELS, BITS);
  KIND(1, 8) KIND(2, 8) KIND(3, 8) KIND(4, 8) KIND(1, 16) KIND(2, 16) KIND(3, 16) KIND(4, 16)
  return unpack(pass, rows, planes, 1, pass->bits & 7);
}

// Writes `[C,H,W]` samples, and spoils `rows`. Answers 0, or a filter that a row names and PNG does not have.
EXPORT int64_t unpack_png_rows(const Pass* passes, int64_t count, uint8_t* rows, uint8_t* planes) {
  int64_t unknown = 0;
  for (int64_t i = 0; i < count && !unknown; ++i) unknown = unpack_pass(passes + i, rows + passes[i].start, planes);
  return unknown;
}
