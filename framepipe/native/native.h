// What the native library's files share. Python calls it through ctypes, so it has no Python ABI.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

// Calls work(context, i) for each i below `count`, lowest first, on up to `threads` threads of which the
// caller's is one. The others end by themselves, so there is nothing to stop.
void for_each(int64_t count, int64_t threads, void (*work)(void* context, int64_t index), void* context);
