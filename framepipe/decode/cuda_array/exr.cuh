// Scanline EXR files of one layout. A chunk is a few lines, and each line holds one channel after another.

// exr.py fills in all but the last field, and has checked that the table of chunks lies inside the file.
struct ExrFile {
  const u32* words;
  i64 size;
  i64 table;  // the byte at which the chunks' offsets start
  i64 fault;
};

// In 16-bit units, of which a half has one and a float two.
struct ExrLayout {
  i64 top, height, chunk_lines, line_units, row_units, channels;
  i64 channel_starts[3];  // in a line
};

// ZIP stores each byte as its difference from the one before, plus 128.
__device__ inline void undo_predictor(u8* bytes, u32 size, u32* by_warp) {
  u32 carried = 128;  // the first byte is stored as it is
  for (u32 tile = 0; tile < size; tile += 16 * THREADS) {
    const u32 at = tile + 16 * threadIdx.x;
    const uint4 loaded = at < size ? *(const uint4*)(bytes + at) : uint4{};
    const u32 words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
    u32 own = 0, sums[4] = {};
#pragma unroll
    for (u32 i = 0; i < 16; ++i) own += byte_of(words, i);  // 16 times 128 makes no difference to a byte
    u32 sum = carried + block_running_sum(own, by_warp) - own;
#pragma unroll
    for (u32 i = 0; i < 16; ++i) sum += byte_of(words, i) + 128, sums[i / 4] |= (sum & 255) << i % 4 * 8;
    if (at < size) *(uint4*)(bytes + at) = uint4{sums[0], sums[1], sums[2], sums[3]};
    for (u32 w = 0; w < WARPS; ++w) carried += by_warp[w];
  }
  __syncthreads();
}

// Unit `i` of the chunk has its bytes at `low[i * step]` and `high[i * step]`.
__device__ inline void store_channels(const ExrLayout& layout, const u8* low, const u8* high, u32 step, u32 lines,
                                      u16* out) {
  const u32 row_units = layout.row_units;
  for (u32 channel = 0; channel < layout.channels; ++channel, out += layout.height * row_units) {
    const u32 start = layout.channel_starts[channel], line_units = layout.line_units;
#pragma unroll 4
    for (u32 i = threadIdx.x; i < lines * row_units; i += THREADS) {
      const u32 at = (start + i / row_units * line_units + i % row_units) * step;
      out[i] = low[at] | high[at] << 8;
    }
  }
}

// `inflated` is null if the file has no compression. A chunk that ZIP could not shrink is stored as it is.
__device__ inline Fault decode_chunk(InflateMemory& memory, const ExrLayout& layout, const ExrFile& file, u32 chunk,
                                     u8* inflated, u16* heads, u16* out) {
  const u32 entry = file.table + 8 * chunk, offset = bytes_at(file.words, entry), start = offset + 8;
  if (bytes_at(file.words, entry + 4) || offset < entry + 8 || offset > file.size - 8) return BAD_CHUNK;
  const u32 y = chunk * layout.chunk_lines, lines = min((u32)layout.chunk_lines, (u32)layout.height - y);
  const u32 size = 2 * lines * layout.line_units, packed_size = bytes_at(file.words, offset + 4);
  if (bytes_at(file.words, offset) != (u32)layout.top + y || packed_size > size) return BAD_CHUNK;
  if (packed_size > file.size - start || (packed_size < size && !inflated)) return CUT_SHORT;
  out += y * layout.row_units;
  if (packed_size == size) {
    const u8* bytes = (const u8*)file.words + start;
    store_channels(layout, bytes, bytes + 1, 2, lines, out);
    return SOUND;
  }
  const Stream stream = {file.words + start / 4, start % 4 + packed_size};
  const u32 block_bits = 8 * min(packed_size, 1u << 15);  // a chunk is mostly one deflate block
  Inflater inflater(memory, stream, heads, inflated, size, block_bits);
  if (const Fault fault = inflater.run(ZLIB, start % 4)) return fault;
  if (inflater.left_bytes()) return BAD_CHUNK;
  undo_predictor(inflated, size, memory.by_warp);
  store_channels(layout, inflated, inflated + size / 2, 1, lines, out);  // ZIP puts all the low bytes first
  return SOUND;
}

// Each thread block takes many chunks in turn, so scratch does not grow with the group. Strides are in bytes.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
decode_exr(const ExrLayout* layout, ExrFile* files, i64 count, u8* scratch, i64 scratch_stride, i64 heads_offset,
           u16* out) {
  __shared__ InflateMemory memory;
  u8* const inflated = scratch_stride ? scratch + blockIdx.x * scratch_stride : nullptr;
  u16* const heads = inflated ? (u16*)(inflated + heads_offset) : nullptr;
  const u32 chunks = (layout->height + layout->chunk_lines - 1) / layout->chunk_lines;
  for (i64 task = blockIdx.x; task < count * chunks; task += gridDim.x) {
    ExrFile& file = files[task / chunks];
    u16* const frame = out + task / chunks * layout->channels * layout->height * layout->row_units;
    const Fault fault = decode_chunk(memory, *layout, file, task % chunks, inflated, heads, frame);
    if (fault && threadIdx.x == 0) file.fault = fault;
    __syncthreads();
  }
}
