// Walks a file's chunks, verifies each CRC, and joins the IDAT chunks into one zlib stream.

constexpr u32 CHUNK_THREADS = 256;

__device__ constexpr u32 tag(const char* name) { return name[0] | name[1] << 8 | name[2] << 16 | name[3] << 24; }

__device__ inline void warp_copy(u8* stream, u32 to, const u32* file, u32 from, u32 size) {
  u32 head = min(-to & 3, size), words = (size - head) / 4, tail = head + 4 * words;
  if (lane() < head) stream[to + lane()] = bytes_at(file, from + lane());
#pragma unroll 4
  for (u32 i = lane(); i < words; i += 32) ((u32*)(stream + to + head))[i] = bytes_at(file, from + head + 4 * i);
  if (tail + lane() < size) stream[to + tail + lane()] = bytes_at(file, from + tail + lane());
}

// The host has checked the signature, and that IHDR comes first.
extern "C" __global__ void __launch_bounds__(CHUNK_THREADS) join_chunks(File* files, u8* streams) {
  __shared__ u32 skip[4][256], worst;
  File& entry = files[blockIdx.x];
  const u32* file = entry.words;
  u8* stream = streams + entry.stream_offset;
  const u32 size = entry.size, my_shift = crc_shift(32 - lane()), stride = __shfl_sync(ALL_LANES, my_shift, 0);
  for (u32 k = 0; k < 4; ++k) skip[k][threadIdx.x] = crc_multiply(threadIdx.x << 8 * k, stride);
  if (threadIdx.x == 0) worst = SOUND;
  __syncthreads();

  // Every warp walks all the chunks, and takes its turn at the work on one.
  u32 fault = SOUND, joined = 0, name = 0;
  bool has_notes = false, seen_data = false;
  for (u32 at = 8, count = 0; name != tag("IEND") && !fault; ++count) {
    const u32 previous = name, length = size - at < 12 ? ~0u : swap_bytes(bytes_at(file, at));
    if (length == ~0u || length > size - at - 12) {
      fault = CUT_SHORT;
      break;
    }
    name = bytes_at(file, at + 4);
    if (count % (CHUNK_THREADS / 32) == warp()) {
      if (~crc_share<32>(file, at + 4, length + 4, skip, my_shift) != swap_bytes(bytes_at(file, at + 8 + length)))
        fault = BAD_CRC;
      if (name == tag("IDAT")) warp_copy(stream, joined, file, at + 8, length);
    }
    if (name == tag("IDAT")) {
      if (seen_data && previous != name && !fault) fault = BAD_CHUNK;
      seen_data = true, joined += length;
    } else if (name & 0x20) {  // a small first letter marks an optional chunk
      has_notes |= name == tag("eXIf") || bytes_at(file, at + 8) == tag("iw3_");
    } else if (count && name != tag("PLTE") && name != tag("IEND") && !fault) {
      fault = BAD_CHUNK;
    }
    at += length + 12;
  }
  // A bad CRC outranks what other warps made of the damage after it.
  if (fault && lane() == 0) atomicMax(&worst, fault == BAD_CRC ? ~0u : fault);
  __syncthreads();
  if (threadIdx.x < 4) stream[joined + threadIdx.x] = 0;  // the rest of the last word
  if (threadIdx.x == 0)
    entry.stream_size = joined, entry.fault = worst == ~0u ? BAD_CRC : worst, entry.has_notes = has_notes;
}
