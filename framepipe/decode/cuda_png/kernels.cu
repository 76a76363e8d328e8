// PNG on the GPU, a thread block for each file: join_chunks, then inflate, then an unfilter kernel.
// Whatever a file holds, every access stays inside that file's own buffers and every loop ends.
#include "../cuda_inflate/common.cuh"
#include "../cuda_inflate/crc.cuh"
#include "../cuda_inflate/inflate.cuh"

// What the kernels know about one file. launch.py fills in the first three fields.
struct File {
  const u32* words;  // its bytes, which are followed by spare ones
  i64 size;
  i64 stream_offset;  // of its zlib stream, which starts on a word boundary
  i64 stream_size;
  i64 fault;
  i64 has_notes;  // chunks that the host must read: an orientation, or a range of values
};

#include "chunks.cuh"
#include "unfilter.cuh"

// Each file gives `size` bytes of filtered rows. Strides are in elements.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
inflate(File* files, const u8* streams, u16* heads, i64 heads_stride, u8* rows, i64 rows_stride, i64 size) {
  __shared__ InflateMemory memory;
  File& file = files[blockIdx.x];
  if (__syncthreads_or(file.fault)) return;
  const Stream stream = {(const u32*)(streams + file.stream_offset), (u32)file.stream_size};
  Inflater inflater(memory, stream, heads + blockIdx.x * heads_stride, rows + blockIdx.x * rows_stride, size);
  const Fault fault = inflater.run(ZLIB);
  if (threadIdx.x == 0) file.fault = fault;
}
