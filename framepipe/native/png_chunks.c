// Verifies the chunks of PNG files and joins their image data. decode/stills/png_file.py reads what they say.
#include "crc.h"

enum { BAD_SIGNATURE = 1, CUT_SHORT, BAD_CRC };
enum { SIGNATURE_BYTES = 8, FRAMING = 12 };  // a chunk's length, name and CRC

// decode/stills/png_file.py has the same layout.
typedef struct {
  const uint8_t* data;
  int64_t size;
  uint8_t* target;  // room for `size` bytes: the zlib stream, then the file again with one empty IDAT for each run
  int64_t stream_size;
  int64_t end;  // of what was written; after BAD_CRC, where that chunk starts in the file
  int64_t fault;
} Png;

static int64_t big_endian(const uint8_t* at) { return (uint32_t)at[0] << 24 | at[1] << 16 | at[2] << 8 | at[3]; }

static int is_named(const uint8_t* chunk, const char* name) {
  return big_endian(chunk + 4) == big_endian((const uint8_t*)name);
}

static int64_t verify(Png* png, const CrcTable* tables) {
  if (png->size < SIGNATURE_BYTES || big_endian(png->data) != 0x89504E47 || big_endian(png->data + 4) != 0x0D0A1A0A)
    return BAD_SIGNATURE;
  png->stream_size = 0;
  for (png->end = SIGNATURE_BYTES;;) {
    const uint8_t* chunk = png->data + png->end;
    const int64_t most = png->size - png->end - FRAMING;
    if (most < 0 || big_endian(chunk) > most) return CUT_SHORT;
    const int64_t length = big_endian(chunk);
    if (crc_of(tables, chunk + 4, length + 4) != big_endian(chunk + 8 + length)) return BAD_CRC;
    if (is_named(chunk, "IEND")) return 0;
    if (is_named(chunk, "IDAT")) png->stream_size += length;
    png->end += length + FRAMING;
  }
}

static uint8_t* append(uint8_t* target, const void* data, int64_t size) {
  return (uint8_t*)__builtin_memcpy(target, data, size) + size;
}

static void split_one(Png* png, const CrcTable* tables) {
  if ((png->fault = verify(png, tables))) return;
  uint8_t *stream = png->target, *rest = append(stream + png->stream_size, png->data, SIGNATURE_BYTES);
  int in_run = 0;
  for (int64_t at = SIGNATURE_BYTES, length; at <= png->end; at += length + FRAMING) {
    const uint8_t* chunk = png->data + at;
    const int is_data = is_named(chunk, "IDAT");
    length = big_endian(chunk);
    if (is_data) stream = append(stream, chunk + 8, length);
    if (!is_data) rest = append(rest, chunk, length + FRAMING);
    else if (!in_run) rest = append(rest, "\0\0\0\0IDAT\x35\xAF\x06\x1E", FRAMING);
    in_run = is_data;
  }
  png->end = rest - png->target;
}

EXPORT void split_pngs(Png* files, int64_t count, const CrcTable* tables) {
  for (int64_t index = 0; index < count; ++index) split_one(files + index, tables);
}
