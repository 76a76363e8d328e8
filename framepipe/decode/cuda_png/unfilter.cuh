// Undoes the row filters, and stores each channel as a plane in the GPU's byte order.
//
// A pixel needs the ones to its left and above. So each thread takes a row, a span of pixels at a
// time in registers, one span behind the row above. At the end of its row a thread moves down by
// as many rows as there are threads.

constexpr u32 MAX_ROW_THREADS = 256;
constexpr u32 SECTOR_BYTES = 32;

__device__ constexpr u32 span_pixels(u32 pixel_bytes) { return pixel_bytes <= 2 ? 16 : 8; }

// Without branches, as the rows of one warp have different filters.
struct Filter {
  u32 type, left_halves, above_halves;

  __device__ explicit Filter(u32 type)
      : type(type), left_halves(type == 1 ? 2 : type == 3), above_halves(type == 2 ? 2 : type == 3) {}

  __device__ u32 predict(int left, int above, int corner) const {
    const int to_left = abs(above - corner), to_above = abs(left - corner), to_corner = abs(left + above - 2 * corner);
    const int paeth = to_left <= min(to_above, to_corner) ? left : to_above <= to_corner ? above : corner;
    return type == 4 ? paeth : (left * left_halves + above * above_halves) / 2;
  }
};

template <u32 CHANNELS, u32 SAMPLE_BYTES>
struct Span {
  static constexpr u32 PIXEL_BYTES = CHANNELS * SAMPLE_BYTES, PIXELS = span_pixels(PIXEL_BYTES);
  static constexpr u32 WORDS = PIXELS * PIXEL_BYTES / 4, PLANE_WORDS = WORDS / CHANNELS;
  static constexpr u32 PER_SECTOR = SECTOR_BYTES / 4 / PLANE_WORDS;
  u32 words[WORDS], sectors[CHANNELS][SECTOR_BYTES / 4] = {};
  u32 left[PIXEL_BYTES], corner[PIXEL_BYTES];

  __device__ void unfilter(const u32* rows, u32 byte, const u32* above, Filter filter, bool starts_row) {
    u32 raw[WORDS];
#pragma unroll
    for (u32 w = 0; w < WORDS; ++w) raw[w] = bits_at(rows + byte / 4 + w, byte % 4 * 8), words[w] = 0;
#pragma unroll
    for (u32 i = 0; i < 4 * WORDS; ++i) {
      const u32 k = i % PIXEL_BYTES, up = byte_of(above, i);
      if (i < PIXEL_BYTES && starts_row) left[k] = corner[k] = 0;
      left[k] = (byte_of(raw, i) + filter.predict(left[k], up, corner[k])) & 255, corner[k] = up;
      words[i / 4] |= left[k] << i % 4 * 8;
    }
  }

  // Writes only whole sectors: a partial one would make the GPU read the rest from memory first.
  __device__ void store(u8* row, u32 x, u64 plane_bytes) {
#pragma unroll
    for (u32 channel = 0; channel < CHANNELS; ++channel, row += plane_bytes) {
      u32* sector = sectors[channel];
#pragma unroll
      for (u32 w = 0; w < 8; ++w) sector[w] = w + PLANE_WORDS < 8 ? sector[(w + PLANE_WORDS) % 8] : 0;
#pragma unroll
      for (u32 i = 0; i < 4 * PLANE_WORDS; ++i) {  // PNG's samples are big-endian
        const u32 source = i / SAMPLE_BYTES * PIXEL_BYTES + (channel + 1) * SAMPLE_BYTES - 1 - i % SAMPLE_BYTES;
        sector[8 - PLANE_WORDS + i / 4] |= byte_of(words, source) << i % 4 * 8;
      }
      if ((x + 1) % PER_SECTOR == 0) {
        uint4* target = (uint4*)(row + x / PER_SECTOR * SECTOR_BYTES);
        target[0] = uint4{sector[0], sector[1], sector[2], sector[3]};
        target[1] = uint4{sector[4], sector[5], sector[6], sector[7]};
      }
    }
  }
};

// Output rows are padded to whole sectors. `carried` takes the last thread's row over to the first.
template <u32 CHANNELS, u32 SAMPLE_BYTES>
__device__ void unfilter(File* files, const u8* all_rows, i64 rows_stride, u32* all_carried, u8* all_out, u32 height,
                         u32 width) {
  using Pixels = Span<CHANNELS, SAMPLE_BYTES>;
  constexpr u32 WORDS = Pixels::WORDS;
  __shared__ u32 handed[2][WORDS][MAX_ROW_THREADS];
  if (__syncthreads_or(files[blockIdx.x].fault)) return;
  const u32 t = threadIdx.x, threads = blockDim.x, row_bytes = 1 + width * Pixels::PIXEL_BYTES;
  const u32 pitch = (width * SAMPLE_BYTES + SECTOR_BYTES - 1) / SECTOR_BYTES * SECTOR_BYTES;
  const u32 spans = pitch / SAMPLE_BYTES / Pixels::PIXELS, period = max(spans, threads);
  const u32 steps = (height - 1) / threads * period + (height - 1) % threads + spans;
  const u64 plane_bytes = (u64)height * pitch;
  const u8* rows = all_rows + blockIdx.x * rows_stride;
  u32* carried = all_carried + (u64)blockIdx.x * spans * WORDS;
  u8* out = all_out + blockIdx.x * plane_bytes * CHANNELS;

  Pixels span;
  Filter filter(0);
  bool unknown_filter = false;
  for (u32 step = 0, x = -t, y = t; step < steps; ++step) {
    if (x < spans && y < height) {
      if (x == 0) filter = Filter(rows[y * row_bytes]), unknown_filter |= filter.type > 4;
      u32 above[WORDS];
#pragma unroll
      for (u32 w = 0; w < WORDS; ++w) above[w] = t ? handed[~step & 1][w][t - 1] : y ? carried[x * WORDS + w] : 0;
      span.unfilter((const u32*)rows, y * row_bytes + 1 + x * WORDS * 4, above, filter, x == 0);
#pragma unroll
      for (u32 w = 0; w < WORDS; ++w) {
        handed[step & 1][w][t] = span.words[w];
        if (t == threads - 1) carried[x * WORDS + w] = span.words[w];
      }
      span.store(out + (u64)y * pitch, x, plane_bytes);
    }
    if (++x == period) x = 0, y += threads;
    __syncthreads();
  }
  if (__syncthreads_or(unknown_filter) && t == 0) files[blockIdx.x].fault = BAD_FILTER;
}

#define UNFILTER(CHANNELS, BITS)                                                                      \
  extern "C" __global__ void __launch_bounds__(MAX_ROW_THREADS) unfilter_##CHANNELS##x##BITS(         \
      File* files, const u8* rows, i64 rows_stride, u32* carried, u8* out, i64 height, i64 width) {   \
    unfilter<CHANNELS, BITS / 8>(files, rows, rows_stride, carried, out, height, width);              \
  }
UNFILTER(1, 8) UNFILTER(2, 8) UNFILTER(3, 8) UNFILTER(4, 8)
UNFILTER(1, 16) UNFILTER(2, 16) UNFILTER(3, 16) UNFILTER(4, 16)
