// Calls into the CUDA driver within a context: one call from Python in place of three.
#include "native.h"

enum { MOST_PARAMETERS = 32 };

// device/driver.py fills this in, so the library needs no CUDA to build or load.
typedef struct {
  void* handle;
  int (*push)(void*);
  int (*pop)(void**);
  int (*launch)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, const void**, void**);
} Context;

typedef struct {
  void *function, *stream;
  int64_t blocks[3], threads, parameters[];
} Launch;

// For a function of up to four parameters. A spare one does no harm.
EXPORT int64_t call_cuda(const Context* context, int (*function)(int64_t, int64_t, int64_t, int64_t), int64_t a,
                         int64_t b, int64_t c, int64_t d) {
  int result = context->push(context->handle);
  if (!result) result = function(a, b, c, d), context->pop(NULL);
  return result;
}

EXPORT int64_t launch_kernel(const Context* context, const Launch* launch, int64_t count) {
  const void* addresses[MOST_PARAMETERS];
  for (int64_t i = 0; i < count && i < MOST_PARAMETERS; ++i) addresses[i] = &launch->parameters[i];
  int result = context->push(context->handle);
  if (result) return result;
  result = context->launch(launch->function, launch->blocks[0], launch->blocks[1], launch->blocks[2], launch->threads,
                           1, 1, 0, launch->stream, addresses, NULL);
  context->pop(NULL);
  return result;
}
