// A zip file's member becomes the .npy file that it holds: extract_members, then verify_members.

// npz.py fills in all but the last two fields, and has checked that the packed bytes lie inside their file.
struct Member {
  const u32* file;
  i64 start, packed_size, deflated, crc;
  u8* out;  // followed by spare bytes
  i64 size;
  u16* heads;
  i64 header_offset, header_size;  // of the .npy header that it is expected to have, from the table's start
  i64 fault, other_header;
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) extract_members(Member* members) {
  __shared__ InflateMemory memory;
  Member& member = members[blockIdx.x];
  const u32 skipped = member.start % 4, size = member.size;
  const Stream stream = {member.file + member.start / 4, skipped + (u32)member.packed_size};
  Fault fault = SOUND;
  if (member.deflated) {
    fault = Inflater(memory, stream, member.heads, member.out, size).run(BARE, skipped);
  } else if (member.packed_size == size) {
    u32* const out = (u32*)member.out;
#pragma unroll 4
    for (u32 at = 4 * threadIdx.x; at < size; at += 4 * THREADS) out[at / 4] = bytes_at(stream.words, skipped + at);
  } else {
    fault = TOO_LITTLE_DATA;
  }
  if (threadIdx.x == 0) member.fault = fault;
}

extern "C" __global__ void __launch_bounds__(THREADS) verify_members(Member* members) {
  __shared__ u32 skip[4][256], shares[WARPS];
  Member& member = members[blockIdx.x];
  const u32 t = threadIdx.x, size = member.size, whole = size / 4 * 4, stride = crc_shift(THREADS);
  for (u32 i = t; i < 4 * 256; i += THREADS) skip[i / 256][i % 256] = crc_multiply(i % 256 << i / 256 * 8, stride);
  if (__syncthreads_or(member.fault)) return;

  const u32 share = crc_share<THREADS>((const u32*)member.out, 0, whole, skip, crc_shift(THREADS - t));
  if (lane() == 0) shares[warp()] = share;
  const u8* header = (const u8*)members + member.header_offset;
  bool differs = false;
  for (u32 at = t; at < member.header_size; at += THREADS) differs |= member.out[at] != header[at];
  differs = __syncthreads_or(differs);
  if (t) return;
  u32 sum = 0;
  for (u32 w = 0; w < WARPS; ++w) sum ^= shares[w];
  for (u32 at = whole; at < size; ++at) sum = crc_multiply(sum ^ member.out[at], CRC_ONE >> 8);
  member.fault = ~sum == (u32)member.crc ? SOUND : BAD_CRC, member.other_header = differs;
}
