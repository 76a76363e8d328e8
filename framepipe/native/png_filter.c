// Planes of samples into the rows of a PNG file, each with the Paeth filter.
#include "png.h"

enum { PIECE = 512 };  // bytes of each plane's row at a time: they are filtered as vectors, then interleaved

INLINE int16_t distance(int16_t value) { return value < 0 ? -value : value; }

INLINE uint8_t paeth(int16_t left, int16_t up, int16_t corner) {
  const int16_t to_left = distance(up - corner), to_up = distance(left - corner);
  const int16_t to_corner = distance(left + up - 2 * corner);
  return ((to_left <= to_up) & (to_left <= to_corner)) ? left : to_up <= to_corner ? up : corner;
}

// `size` bytes of one plane's row, from its byte `start` on. The top row has no `above`.
INLINE void filter_piece(const uint8_t* row, const uint8_t* above, int64_t start, int64_t size, int sample_bytes,
                         uint8_t* restrict piece) {
  int64_t at = start;
  for (; at < sample_bytes; ++at) piece[at] = row[at] - (above ? above[at] : 0);
  if (above)
    for (; at < start + size; ++at)
      piece[at - start] = row[at] - paeth(row[at - sample_bytes], above[at], above[at - sample_bytes]);
  else
    for (; at < start + size; ++at) piece[at - start] = row[at] - row[at - sample_bytes];
}

INLINE void filter(const uint8_t* planes, int channels, int64_t height, int64_t width, int sample_bytes,
                   uint8_t* restrict rows) {
  const int64_t row_bytes = width * sample_bytes;
  uint8_t pieces[4][PIECE];
  for (int64_t y = 0; y < height; ++y) {
    *rows++ = PAETH;
    for (int64_t start = 0; start < row_bytes; start += PIECE) {
      const int64_t size = row_bytes - start < PIECE ? row_bytes - start : PIECE;
      for (int channel = 0; channel < channels; ++channel) {
        const uint8_t* row = planes + (channel * height + y) * row_bytes;
        filter_piece(row, y ? row - row_bytes : NULL, start, size, sample_bytes, pieces[channel]);
      }
      for (int64_t at = 0; at < size; at += sample_bytes)
        UNROLL for (int channel = 0; channel < channels; ++channel)
          UNROLL for (int byte = sample_bytes - 1; byte >= 0; --byte) *rows++ = pieces[channel][at + byte];
    }
  }
}

// `planes` is [channels, height, width], of 1, 3 or 4 channels and little-endian samples.
EXPORT void filter_png_rows(const uint8_t* planes, int64_t channels, int64_t height, int64_t width,
                            int64_t sample_bytes, uint8_t* rows) {
#define FILTER(CHANNELS, BYTES) \
  if (channels == CHANNELS && sample_bytes == BYTES) filter(planes, CHANNELS, height, width, BYTES, rows);
  FILTER(1, 1) FILTER(3, 1) FILTER(4, 1) FILTER(1, 2) FILTER(3, 2) FILTER(4, 2)
}
