// Finds the text of iw3's two range chunks in many PNG files, whose checksums the GPU has verified.
#include "native.h"

enum { TEXT_BYTES = 32, KEY_BYTES = 20 };
static const char KEYS[2][KEY_BYTES] = {"iw3_min_depth_value", "iw3_max_depth_value"};

static int starts_with(const uint8_t* data, const char* text, int length) {
  for (int i = 0; i < length; ++i)
    if (data[i] != (uint8_t)text[i]) return 0;
  return 1;
}

// Whether the file states both ends in short, plain tEXt chunks, and nothing else that bears on its pixels.
static int find(const uint8_t* file, int64_t size, uint8_t (*texts)[TEXT_BYTES]) {
  int found = 0;
  for (int64_t at = 8, length; at + 12 <= size && !starts_with(file + at + 4, "IEND", 4); at += length + 12) {
    const uint8_t *chunk = file + at, *body = chunk + 8;
    length = (int64_t)chunk[0] << 24 | chunk[1] << 16 | chunk[2] << 8 | chunk[3];
    if (length > size - at - 12 || starts_with(chunk + 4, "eXIf", 4)) return 0;
    for (int end = 0; end < 2; ++end) {
      if (length < KEY_BYTES - 1 || !starts_with(body, KEYS[end], KEY_BYTES - 1)) continue;
      const int64_t count = length - KEY_BYTES;
      if (!starts_with(chunk + 4, "tEXt", 4) || count < 1 || count > TEXT_BYTES || body[KEY_BYTES - 1]) return 0;
      for (int i = 0; i < TEXT_BYTES; ++i)
        if (!(texts[end][i] = i < count ? body[KEY_BYTES + i] : 0) && i < count) return 0;
      found |= 1 << end;
    }
  }
  return found == 3;
}

EXPORT void find_png_ranges(const uint8_t* data, const int64_t* offsets, const int64_t* sizes, int64_t count,
                            uint8_t (*texts)[2][TEXT_BYTES], uint8_t* plain) {
  for (int64_t i = 0; i < count; ++i) plain[i] = find(data + offsets[i], sizes[i], texts[i]);
}
