// What the encoders share. A thread block encodes one strip of a picture into a slot of its own, and notes
// the strip's size. Once the sizes are summed, a `join` kernel moves each strip to its place in its file.
#include "../../decode/cuda_inflate/common.cuh"

// A batch of pictures with any strides, in bytes. Only single bytes are read, so it needs no alignment.
struct Pictures {
  const u8* bytes;
  i64 frame_stride, channel_stride, row_stride, column_stride;
  u32 channels, height, width;
};

#define PICTURES_PARAMETERS                                                                           \
  const u8 *pixels, i64 frame_stride, i64 channel_stride, i64 row_stride, i64 column_stride, i64 channels, \
      i64 height, i64 width
#define PICTURES \
  Pictures { pixels, frame_stride, channel_stride, row_stride, column_stride, (u32)channels, (u32)height, (u32)width }

struct Sums {
  u32 before, total;
};

// The sum of the values of the threads before this one, and of all. Also a barrier.
__device__ inline Sums block_sums(u32 value) {
  __shared__ u32 of_warp[32];
  const u32 running = warp_running_sum(value);
  __syncthreads();
  if (lane() == 31) of_warp[warp()] = running;
  __syncthreads();
  Sums sums = {running - value, 0};
  for (u32 other = 0; other < blockDim.x / 32; ++other) {
    if (other < warp()) sums.before += of_warp[other];
    sums.total += of_warp[other];
  }
  return sums;
}

// Threads share the words where their bits meet, so each adds its own to zeros. Also a barrier.
__device__ inline void clear(u32* words, u32 bytes) {
  for (u32 at = threadIdx.x; at < (bytes + 3) / 4; at += blockDim.x) words[at] = 0;
  __syncthreads();
}

// Where this block's strip starts among the joined files, each of which has a gap for its header.
__device__ inline i64 place_of_strip(const i64* ends, i64 strips, i64 header_bytes) {
  return (blockIdx.x ? ends[blockIdx.x - 1] : 0) + (blockIdx.x / (u32)strips + 1) * header_bytes;
}
