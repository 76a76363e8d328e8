// Reads many files at once, with the plain calls that every system and container allows.
#include "native.h"

// A File's `error` is 0, one of these, or the system's own code.
enum { NOT_REGULAR = -1, GREW = -2 };

// storage/local.py has the same layout.
typedef struct {
  const void* path;  // bytes, or UTF-16 on Windows; ends in a zero
  uint8_t* target;
  int64_t size;  // the room at `target`, and afterwards the bytes read; after GREW, the file's new size
  int64_t error;
} File;

enum { MOST_AT_ONCE = 1 << 30 };  // bytes: no system reads 2 GB in one call

#ifdef _WIN32
#include <windows.h>

typedef HANDLE Handle;

static int64_t open_file(const File* file, DWORD access, Handle* handle, int64_t* size) {
  const DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  *handle = CreateFileW(file->path, access, sharing, NULL, OPEN_EXISTING, FILE_FLAG_SEQUENTIAL_SCAN, NULL);
  if (*handle == INVALID_HANDLE_VALUE) return GetLastError();
  LARGE_INTEGER found = {0};
  int64_t error = GetFileType(*handle) == FILE_TYPE_DISK ? 0 : NOT_REGULAR;
  if (!error && !GetFileSizeEx(*handle, &found)) error = GetLastError();
  if (error) CloseHandle(*handle);
  *size = found.QuadPart;
  return error;
}

static int64_t open_to_read(const File* file, Handle* handle, int64_t* size) {
  return open_file(file, GENERIC_READ, handle, size);
}

static void close_file(Handle handle) { CloseHandle(handle); }

static int64_t size_of(const File* file, int64_t* size) {
  WIN32_FILE_ATTRIBUTE_DATA found;
  if (!GetFileAttributesExW(file->path, GetFileExInfoStandard, &found)) return GetLastError();
  if (found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) return NOT_REGULAR;
  *size = (int64_t)found.nFileSizeHigh << 32 | found.nFileSizeLow;
  if (!(found.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT)) return 0;
  Handle handle;  // that was the size of a link
  const int64_t error = open_file(file, FILE_READ_ATTRIBUTES, &handle, size);
  if (!error) close_file(handle);
  return error;
}

static int64_t read_some(Handle handle, uint8_t* target, int64_t wanted, int64_t* got) {
  DWORD count = 0;
  const int64_t error = ReadFile(handle, target, (DWORD)wanted, &count, NULL) ? 0 : GetLastError();
  *got = count;
  return error;
}
#else
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

typedef int Handle;

static void close_file(Handle handle) { close(handle); }

static int64_t regular_size(int failed, const struct stat* found, int64_t* size) {
  if (failed) return errno;
  *size = found->st_size;
  return S_ISREG(found->st_mode) ? 0 : NOT_REGULAR;
}

static int64_t open_to_read(const File* file, Handle* handle, int64_t* size) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer. A file server's lease is worth the wait.
  for (int waiting = O_NONBLOCK; (*handle = open(file->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | waiting)) < 0;)
    if (errno == EWOULDBLOCK && waiting) waiting = 0;
    else if (errno != EINTR) return errno;
  struct stat found;
  const int64_t error = regular_size(fstat(*handle, &found), &found, size);
  if (error) close_file(*handle);
  return error;
}

static int64_t size_of(const File* file, int64_t* size) {
  struct stat found;
  return regular_size(stat(file->path, &found), &found, size);
}

static int64_t read_some(Handle handle, uint8_t* target, int64_t wanted, int64_t* got) {
  while ((*got = read(handle, target, wanted)) < 0)
    if (errno != EINTR) return errno;
  return 0;
}
#endif

static void measure_one(void* files, int64_t index) {
  File* file = (File*)files + index;
  if (!file->error) file->error = size_of(file, &file->size);
}

static void read_one(void* files, int64_t index) {
  File* file = (File*)files + index;
  Handle handle;
  int64_t size = 0, filled = 0;
  if (file->error || (file->error = open_to_read(file, &handle, &size))) return;
  if (size > file->size) file->error = GREW;
  for (int64_t got = 1; !file->error && got && filled < size; filled += got) {
    const int64_t wanted = size - filled < MOST_AT_ONCE ? size - filled : MOST_AT_ONCE;
    file->error = read_some(handle, file->target + filled, wanted, &got);
  }
  file->size = file->error ? size : filled;
  close_file(handle);
}

// Sets the size, or the error, of each file that has no error yet.
EXPORT void measure_files(File* files, int64_t count, int64_t threads) { for_each(count, threads, measure_one, files); }

// Reads each file that has no error yet.
EXPORT void read_files(File* files, int64_t count, int64_t threads) { for_each(count, threads, read_one, files); }
