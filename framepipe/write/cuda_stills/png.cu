// PNG. A strip is STRIP_BYTES of Paeth-filtered rows, and becomes one deflate block in one IDAT chunk.
// A file's last slot holds its end: the Adler sum, in a chunk of its own, and IEND.
#include "strips.cuh"
#include "../../decode/cuda_inflate/crc.cuh"
#include "deflate.cuh"

constexpr u32 PAETH = 4, ADLER_BASE = 65521, CRC_TEAM = 128;
constexpr u32 IDAT = 0x54414449, IEND = 0x444e4549, IEND_CRC = 0x826042ae;  // as they lie in memory

// What a strip adds to the two halves of its file's Adler sum.
struct Adler {
  u32 low, high;
};

// It lies at the end of the strip's slot.
__device__ inline Adler& adler_of(u32* slots, i64 slot_words, i64 slot) {
  return ((Adler*)(slots + (slot + 1) * slot_words))[-1];
}

// Byte `at` of a row, after the one that names the filter. Samples are big-endian in the file.
__device__ inline u8 filtered(const Pictures& pictures, const u8* row, bool is_top, u32 at, u32 is_deep) {
  const u32 sample = at >> is_deep;
  const u32 column = pictures.channels == 3 ? sample / 3 : sample >> pictures.channels / 2;
  const u8* here = row + column * pictures.column_stride +
                   (sample - column * pictures.channels) * pictures.channel_stride + (~at & is_deep);
  const int left = column ? here[-pictures.column_stride] : 0, up = is_top ? 0 : here[-pictures.row_stride];
  const int corner = column && !is_top ? here[-pictures.row_stride - pictures.column_stride] : 0;
  const int to_left = abs(up - corner), to_up = abs(left - corner), to_corner = abs(left + up - 2 * corner);
  return *here - (to_left <= to_up && to_left <= to_corner ? left : to_up <= to_corner ? up : corner);
}

// Fills the strip that starts `first` bytes into a frame's filtered rows, and is followed by `later` bytes.
__device__ inline Adler filter(DeflateMemory& memory, const Pictures& pictures, u32 frame, u32 is_deep,
                               u32 row_bytes, i64 first, u32 size, i64 later) {
  u32 row = (first + threadIdx.x) / row_bytes, at = (first + threadIdx.x) % row_bytes, low = 0, high = 0;
  const u32 rows_on = THREADS / row_bytes, bytes_on = THREADS % row_bytes;
  const u8* pixels = pictures.bytes + frame * pictures.frame_stride;
  for (u32 index = threadIdx.x; index < size; index += THREADS) {
    const u32 value = at ? filtered(pictures, pixels + row * pictures.row_stride, !row, at - 1, is_deep) : PAETH;
    memory.byte(index) = value, low += value, high += value * (size - index);
    row += rows_on, at += bytes_on;
    if (at >= row_bytes) ++row, at -= row_bytes;
  }
  low = block_sums(low).total % ADLER_BASE, high = block_sums(high % ADLER_BASE).total;
  return {low, (u32)((high + low * (u64)(later % ADLER_BASE)) % ADLER_BASE)};
}

// Appends the CRC to a chunk that ends at byte `end`.
__device__ inline void append_crc(u32* chunk, u32 end, u32 (*skip)[256]) {
  __shared__ u32 crc;
  if (threadIdx.x == 0) crc = ~0u;
  __syncthreads();
  if (threadIdx.x < CRC_TEAM)
    for (u32 at = threadIdx.x, shift = crc_shift(CRC_TEAM); at < 4 * 256; at += CRC_TEAM)
      skip[at / 256][at % 256] = crc_multiply(at % 256 << at / 256 * 8, shift);
  __syncthreads();
  if (threadIdx.x < CRC_TEAM) {
    const u32 share = crc_share<CRC_TEAM>(chunk, 4, end - 4, skip, crc_shift(CRC_TEAM - threadIdx.x));
    if (lane() == 0) atomicXor(&crc, share);
  }
  __syncthreads();
  if (threadIdx.x < 4) ((u8*)chunk)[end + threadIdx.x] = crc >> (24 - 8 * threadIdx.x);
}

// A block for each slot but a file's last.
extern "C" __global__ void __launch_bounds__(THREADS, 3)
encode(PICTURES_PARAMETERS, u32* slots, i64 slot_words, i64 strips, i64* sizes, i64 sample_bytes) {
  __shared__ union {
    DeflateMemory deflate;
    u32 crc_skip[4][256];
  } memory;
  const u32 frame = blockIdx.x / (u32)(strips - 1), strip = blockIdx.x % (u32)(strips - 1);
  const i64 slot = frame * strips + strip, row_bytes = 1 + width * channels * sample_bytes;
  const i64 first = (i64)strip * STRIP_BYTES, left = height * row_bytes - first;
  const u32 size = min(left, (i64)STRIP_BYTES);
  const Adler adler = filter(memory.deflate, PICTURES, frame, sample_bytes - 1, row_bytes, first, size, left - size);

  u32* chunk = slots + slot * slot_words;
  const u32 end = deflate(memory.deflate, size, left == size, chunk, strip ? 8 : 10);
  __syncthreads();
  if (threadIdx.x == 0) {
    chunk[0] = swap_bytes(end - 8), chunk[1] = IDAT, sizes[slot] = end + 4;
    adler_of(slots, slot_words, slot) = adler;
    if (strip == 0) ((u8*)chunk)[8] = 0x78, ((u8*)chunk)[9] = 0x01;  // zlib's header
  }
  append_crc(chunk, end, memory.crc_skip);
}

// A warp for each file, whose filtered rows have `size` bytes.
extern "C" __global__ void finish(u32* slots, i64 slot_words, i64 strips, i64* sizes, i64 size) {
  const i64 last = (blockIdx.x + 1) * strips - 1;
  u64 low = 0, high = 0;
  for (i64 slot = blockIdx.x * strips + lane(); slot < last; slot += 32) {
    const Adler part = adler_of(slots, slot_words, slot);
    low += part.low, high += part.high;
  }
  low = 1 + warp_running_sum(low % ADLER_BASE), high = size + warp_running_sum(high % ADLER_BASE);
  if (lane() < 31) return;
  const u32 adler = swap_bytes(high % ADLER_BASE << 16 | low % ADLER_BASE);
  const u32 crc = ~crc_multiply(crc_multiply(~IDAT, CRC_X32) ^ adler, CRC_X32);
  const u32 words[] = {swap_bytes(4), IDAT, adler, swap_bytes(crc), 0, IEND, IEND_CRC};
  for (u32 at = 0; at < sizeof words / 4; ++at) slots[last * slot_words + at] = words[at];
  sizes[last] = sizeof words;
}

extern "C" __global__ void join(const u32* slots, i64 slot_words, i64 strips, const i64* ends, i64 header_bytes, u8* files) {
  const u8* strip = (const u8*)(slots + blockIdx.x * slot_words);
  u8* target = files + place_of_strip(ends, strips, header_bytes);
  const u32 size = ends[blockIdx.x] - (blockIdx.x ? ends[blockIdx.x - 1] : 0);
  for (u32 at = threadIdx.x; at < size; at += blockDim.x) target[at] = strip[at];
}
