// Writes many files at once. Each goes to a draft that is then renamed, so it appears whole or not at all.
#include "native.h"

// write/atomic.py has the same layout.
typedef struct {
  const void *draft, *path;  // bytes, or UTF-16 on Windows; each ends in a zero
  const uint8_t* bytes;
  int64_t size;
  int64_t written;  // set to whether the file is in place
} File;

enum { MOST_AT_ONCE = 1 << 30 };  // bytes: no system writes 2 GB in one call

static int64_t next_piece(int64_t left) { return left < MOST_AT_ONCE ? left : MOST_AT_ONCE; }

#ifdef _WIN32
#include <windows.h>

static void write_one(void* files, int64_t index) {
  File* file = (File*)files + index;
  const HANDLE handle = CreateFileW(file->draft, GENERIC_WRITE, 0, NULL, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, NULL);
  if (handle == INVALID_HANDLE_VALUE) return;
  int64_t done = 0;
  for (DWORD count; done < file->size; done += count)
    if (!WriteFile(handle, file->bytes + done, (DWORD)next_piece(file->size - done), &count, NULL) || !count) break;
  file->written =
      CloseHandle(handle) && done == file->size && MoveFileExW(file->draft, file->path, MOVEFILE_REPLACE_EXISTING);
  if (!file->written) DeleteFileW(file->draft);
}
#else
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static void write_one(void* files, int64_t index) {
  File* file = (File*)files + index;
  const int handle = open(file->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (handle < 0) return;
  int64_t done = 0;
  for (int64_t count; done < file->size; done += count)
    if ((count = write(handle, file->bytes + done, next_piece(file->size - done))) <= 0) break;
  file->written = !close(handle) && done == file->size && !rename(file->draft, file->path);
  if (!file->written) unlink(file->draft);
}
#endif

EXPORT void write_files(File* files, int64_t count, int64_t threads) { for_each(count, threads, write_one, files); }
