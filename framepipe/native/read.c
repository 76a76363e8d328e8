// Reads many files at once, with the plain calls that every system and container allows.
#include "native.h"

// A File's `error` is 0, one of these, or the system's own code.
enum { NOT_REGULAR = -1, GREW = -2, TOO_LARGE = -3, CHANGED = -5 };
enum { ALIGNMENT = 32, MAX_FILE_BYTES = 0x7fffffff };  // as in storage/encoded.py

#ifdef _WIN32
typedef uint16_t Letter;
#else
typedef char Letter;
#endif

// storage/local.py has the same layout.
typedef struct {
  const Letter* path;
  int64_t is_range, start;  // a range of a file comes with its size; a whole file is measured
  int64_t size;  // the room for it, and afterwards the bytes read; after GREW, the file's new size
  int64_t error, offset;
  uint64_t stamp;  // for a range, what the file's times must still add up to
} File;

typedef struct {
  File* files;
  uint8_t* buffer;
} Reading;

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

static int64_t open_to_read(const File* file, Handle* handle, int64_t* size, uint64_t* stamp) {
  const int64_t error = open_file(file, GENERIC_READ, handle, size);
  FILETIME written;  // in tenths of a microsecond since 1601
  if (!error && file->is_range && GetFileTime(*handle, NULL, NULL, &written))
    *stamp = (((uint64_t)written.dwHighDateTime << 32 | written.dwLowDateTime) - 116444736000000000) * 100;
  return error;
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

static int64_t read_some(Handle handle, int64_t at, uint8_t* target, int64_t wanted, int64_t* got) {
  DWORD count = 0;
  if (at && !SetFilePointerEx(handle, (LARGE_INTEGER){.QuadPart = at}, NULL, FILE_BEGIN)) return GetLastError();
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

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

static uint64_t nanoseconds(struct timespec time) { return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec; }

static int64_t open_to_read(const File* file, Handle* handle, int64_t* size, uint64_t* stamp) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer. A file server's lease is worth the wait.
  for (int waiting = O_NONBLOCK; (*handle = open(file->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | waiting)) < 0;)
    if (errno == EWOULDBLOCK && waiting) waiting = 0;
    else if (errno != EINTR) return errno;
  struct stat found;
  const int64_t error = regular_size(fstat(*handle, &found), &found, size);
  if (error) close_file(*handle);
  else *stamp = nanoseconds(found.st_mtim) + nanoseconds(found.st_ctim);
  return error;
}

static int64_t size_of(const File* file, int64_t* size) {
  struct stat found;
  return regular_size(stat(file->path, &found), &found, size);
}

static int64_t read_some(Handle handle, int64_t at, uint8_t* target, int64_t wanted, int64_t* got) {
  while ((*got = pread(handle, target, wanted, at)) < 0)
    if (errno != EINTR) return errno;
  return 0;
}
#endif

static void measure_one(void* files, int64_t index) {
  File* file = (File*)files + index;
  if (!file->error && !file->is_range) file->error = size_of(file, &file->size);
}

static void read_one(void* context, int64_t index) {
  const Reading* reading = context;
  File* file = reading->files + index;
  Handle handle;
  int64_t size = 0, filled = 0;
  uint64_t stamp = 0;
  if (file->error || (file->error = open_to_read(file, &handle, &size, &stamp))) return;
  if (file->is_range) size = file->size;
  if (file->is_range && stamp != file->stamp) file->error = CHANGED;
  if (size > file->size) file->error = GREW;
  for (int64_t got = 1; !file->error && got && filled < size; filled += got) {
    const int64_t wanted = size - filled < MOST_AT_ONCE ? size - filled : MOST_AT_ONCE;
    file->error = read_some(handle, file->start + filled, reading->buffer + file->offset + filled, wanted, &got);
  }
  if (file->is_range && !file->error && filled < size) file->error = CHANGED;
  file->size = file->error ? size : filled;
  close_file(handle);
}

// `paths` holds `count` paths, each ending in a zero. Sets the size, or the error, of each file without an error.
EXPORT void measure_files(File* files, int64_t count, const Letter* paths, int64_t threads) {
  for (int64_t i = 0; i < count; ++i)
    for (files[i].path = paths; *(const volatile Letter*)paths++;) continue;  // volatile, or this calls strlen
  for_each(count, threads, measure_one, files);
}

static int64_t room_for(File* file) {
  if (file->error == GREW) file->error = 0;
  if (!file->error && (uint64_t)file->size > MAX_FILE_BYTES) file->error = TOO_LARGE;
  return ((file->error ? 0 : file->size) + 2 * ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

// How many of the leading files fit in `limit` bytes; at least one.
EXPORT int64_t count_fitting(File* files, int64_t count, int64_t limit) {
  int64_t fitting = 0;
  while (fitting < count && ((limit -= room_for(files + fitting)) >= 0 || !fitting)) ++fitting;
  return fitting;
}

// Gives each file its place in a buffer, and returns the buffer's size.
EXPORT int64_t lay_out_files(File* files, int64_t count) {
  int64_t size = 0;
  for (int64_t i = 0; i < count; ++i) files[i].offset = size, size += room_for(files + i);
  return size;
}

// Reads each file that has no error yet. `places` gets the offsets, then the sizes. Returns how many failed.
EXPORT int64_t read_files(File* files, int64_t count, uint8_t* buffer, int64_t* places, int64_t threads) {
  Reading reading = {files, buffer};
  for_each(count, threads, read_one, &reading);
  int64_t failed = 0;
  for (int64_t i = 0; i < count; ++i)
    places[i] = files[i].offset, places[count + i] = files[i].error ? 0 : files[i].size, failed += !!files[i].error;
  return failed;
}

// For files that came by another way.
EXPORT void copy_files(const void* const* sources, uint8_t* buffer, const int64_t* offsets, const int64_t* sizes,
                       int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    if (sizes[i]) __builtin_memcpy(buffer + offsets[i], sources[i], sizes[i]);
}

// How many leading bytes, up to `most`, all these files of a buffer have in common.
EXPORT int64_t common_start(const uint8_t* buffer, const int64_t* offsets, const int64_t* sizes, int64_t count,
                            int64_t most) {
  for (int64_t i = 0; i < count; ++i) {
    int64_t same = 0;
    while (same < most && same < sizes[i] && buffer[offsets[i] + same] == buffer[offsets[0] + same]) ++same;
    most = same;
  }
  return most;
}
