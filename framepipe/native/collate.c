// Fills a batch on the host: values[i] = table[codes[i]] and valid[i] = valid_table[codes[i]].
// convert/lookup.cu does the same on a GPU.
#include "native.h"

// convert/lookup.py has the same layouts. Strides are in codes.
typedef struct {
  const uint8_t* codes;
  int64_t c_stride, y_stride, x_stride;
} Frame;

typedef struct {
  const Frame* frames;
  const void* table;  // null: the codes are bytes, and the values
  const uint8_t* valid_table;
  uint8_t *values, *valid;  // `valid` may be null
  int64_t channels, height, width, code_bytes, value_bytes;
} Batch;

enum { BAND_ROWS = 64 };

#define INLINE static inline __attribute__((always_inline))

INLINE void copy_row(const uint8_t* restrict codes, int64_t stride, uint8_t* restrict values, int64_t width) {
  for (int64_t x = 0; x < width; ++x) values[x] = codes[x * stride];
}

// Every caller gives the sizes as constants, so each gets a loop without branches.
INLINE void look_up_row(const Batch* batch, const void* codes, int64_t stride, int64_t at, int code_bytes,
                        int value_bytes) {
  const int64_t width = batch->width;
  const uint8_t *restrict table = batch->table, *restrict valid_table = batch->valid_table;
  uint8_t *restrict values = batch->values + at * value_bytes, *restrict valid = batch->valid;
#define CODE (code_bytes == 1 ? ((const uint8_t*)codes)[x * stride] : ((const uint16_t*)codes)[x * stride])
#pragma GCC unroll 4
  for (int64_t x = 0; x < width; ++x) __builtin_memcpy(values + x * value_bytes, table + CODE * value_bytes, value_bytes);
  if (!valid) return;
#pragma GCC unroll 4
  for (int64_t x = 0; x < width; ++x) valid[at + x] = valid_table[CODE];
}

INLINE void look_up_codes(const Batch* batch, const void* codes, int64_t stride, int64_t at, int code_bytes) {
  switch (batch->value_bytes) {
    case 1: look_up_row(batch, codes, stride, at, code_bytes, 1); break;
    case 2: look_up_row(batch, codes, stride, at, code_bytes, 2); break;
    case 4: look_up_row(batch, codes, stride, at, code_bytes, 4); break;
    default: look_up_row(batch, codes, stride, at, code_bytes, 8);
  }
}

// Float depth, for which `table` holds the unit, the least and most valid, and four invalid values.
INLINE void scale_row(const Batch* batch, const float* restrict stored, int64_t stride, int64_t at) {
  const float *scale = batch->table, unit = scale[0], least = scale[1], most = scale[2];
  const float a = scale[3], b = scale[4], c = scale[5], d = scale[6];
  float* restrict values = (float*)batch->values + at;
  uint8_t* restrict valid = batch->valid + at;
  for (int64_t x = 0, width = batch->width; x < width; ++x) {
    const float code = stored[x * stride], value = code / unit;
    const int sound = (value - value == 0) & (value >= least) & (value <= most) & (code != a) & (code != b) &
                      (code != c) & (code != d);
    values[x] = sound ? value : 0, valid[x] = sound;
  }
}

static int64_t bands_of(const Batch* batch) { return (batch->height + BAND_ROWS - 1) / BAND_ROWS; }

// A row's channels follow each other, so that interleaved codes are read from memory once.
static void fill_band(void* context, int64_t index) {
  const Batch* batch = context;
  const int64_t n = index / bands_of(batch), top = index % bands_of(batch) * BAND_ROWS, width = batch->width;
  const Frame frame = batch->frames[n];
  for (int64_t y = top; y < top + BAND_ROWS && y < batch->height; ++y) {
    for (int64_t c = 0; c < batch->channels; ++c) {
      const uint8_t* codes = frame.codes + (c * frame.c_stride + y * frame.y_stride) * batch->code_bytes;
      const int64_t at = ((n * batch->channels + c) * batch->height + y) * width;
      if (batch->code_bytes == 4 && frame.x_stride == 1) scale_row(batch, (const float*)codes, 1, at);
      else if (batch->code_bytes == 4) scale_row(batch, (const float*)codes, frame.x_stride, at);
      else if (batch->table && batch->code_bytes == 1) look_up_codes(batch, codes, frame.x_stride, at, 1);
      else if (batch->table) look_up_codes(batch, codes, frame.x_stride, at, 2);
      else if (frame.x_stride == 1) copy_row(codes, 1, batch->values + at, width);
      else if (frame.x_stride == 3) copy_row(codes, 3, batch->values + at, width);
      else copy_row(codes, frame.x_stride, batch->values + at, width);
    }
  }
}

EXPORT void look_up(Batch* batch, int64_t frames, int64_t threads) {
  for_each(frames * bands_of(batch), threads, fill_band, batch);
}
