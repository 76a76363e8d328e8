typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

// cuda_png/launch.py words each of these.
enum Fault : u32 {
  SOUND, CUT_SHORT, BAD_CRC, BAD_CHUNK, BAD_ZLIB_HEADER, BAD_BLOCK, BAD_CODE, BAD_SYMBOL, BAD_DISTANCE,
  TOO_MUCH_DATA, TOO_LITTLE_DATA, BAD_ADLER, BAD_FILTER
};

constexpr u32 ALL_LANES = 0xffffffffu;

__device__ inline u32 lane() { return threadIdx.x & 31; }
__device__ inline u32 warp() { return threadIdx.x >> 5; }
__device__ inline u32 lanes_before() { return (1u << lane()) - 1; }
__device__ inline u32 low_bits(u32 bits, u32 count) { return bits & ((1u << count) - 1); }
__device__ inline u32 swap_bytes(u32 word) { return __byte_perm(word, 0, 0x0123); }
__device__ inline u32 byte_of(const u32* words, u32 index) { return __byte_perm(words[index / 4], 0, 0x4440 + index % 4); }

// The 32 bits that start at any bit of `words`.
__device__ inline u32 bits_at(const u32* words, u32 bit) {
  return __funnelshift_r(words[bit >> 5], words[(bit >> 5) + 1], bit);
}

// The 4 bytes that start at any byte of `words`.
__device__ inline u32 bytes_at(const u32* words, u32 byte) { return bits_at(words + (byte >> 2), 8 * (byte & 3)); }

// The sum of this lane's value and those of the lanes before it.
__device__ inline u32 warp_running_sum(u32 value) {
  for (u32 step = 1; step < 32; step *= 2) {
    u32 other = __shfl_up_sync(ALL_LANES, value, step);
    if (lane() >= step) value += other;
  }
  return value;
}
