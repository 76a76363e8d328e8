// NVDEC's calls for each picture. From Python each would pass the GIL twice, and that would be the limit.
#include "native.h"

enum { INTERLACED = -1, PASSED_OVER = -1, DEVICE_MEMORY = 2 };

// The start of what the parser says of a picture to decode.
typedef struct {
  int macroblocks_across, macroblocks_down, surface, is_field, bottom_field, second_field, data_bytes;
  const void* data;
  unsigned slices;
  const void* slice_offsets;
  int is_reference;
} Picture;

typedef struct {
  int progressive, unused[13];
  void* stream;
  int tail[50];
} MapSettings;

typedef struct {
  uint64_t x, y;
  int kind;
  uint64_t host, address, array, pitch;
} Place;

typedef struct {
  Place source, target;
  uint64_t row_bytes, rows;
} Copy;

// decode/video/cuvid.py has the same layout.
typedef struct {
  int (*decode)(void* decoder, const Picture*);
  int (*map)(void* decoder, int surface, uint64_t* address, unsigned* pitch, MapSettings*);
  int (*copy)(const Copy*, void* stream);
  int (*unmap)(void* decoder, uint64_t address);
  int (*release)(void* unused, int64_t surface);  // in Python
  void* decoder;
  uint64_t in_use;  // a bit for each surface that must be released before it is decoded into
  int64_t shows_all, only_references, error, shown, first_shown;
} Feeding;

static int show(Feeding* feeding, int surface) {
  if (!feeding->shown++) feeding->first_shown = surface;
  return 1;
}

// The parser's callbacks. A zero stops it.
EXPORT int on_picture(Feeding* feeding, const Picture* picture) {
  if (!feeding->error && picture->is_field) feeding->error = INTERLACED;
  if (feeding->error) return 0;
  if (feeding->only_references && !picture->is_reference) return show(feeding, PASSED_OVER);
  if (feeding->in_use >> (picture->surface & 63) & 1 && !feeding->release(NULL, picture->surface)) return 0;
  if ((feeding->error = feeding->decode(feeding->decoder, picture))) return 0;
  return !feeding->shows_all || show(feeding, picture->surface);
}

EXPORT int on_display(Feeding* feeding, const int* surface) {
  return !feeding->error && (!surface || show(feeding, *surface));
}

// Waits for a picture, and queues its copy to any `target`. Gives the driver's error.
EXPORT int64_t copy_picture(const Feeding* feeding, int64_t surface, uint64_t target, int64_t rows, int64_t row_bytes,
                            void* stream) {
  MapSettings settings = {.progressive = 1, .stream = stream};
  uint64_t address;
  unsigned pitch;
  int error = feeding->map(feeding->decoder, (int)surface, &address, &pitch, &settings);
  if (error) return error;
  const Copy copy = {{.kind = DEVICE_MEMORY, .address = address, .pitch = pitch},
                     {.kind = DEVICE_MEMORY, .address = target, .pitch = row_bytes}, row_bytes, rows};
  if (target) error = feeding->copy(&copy, stream);
  const int unmapping = feeding->unmap(feeding->decoder, address);
  return error ? error : unmapping;
}
