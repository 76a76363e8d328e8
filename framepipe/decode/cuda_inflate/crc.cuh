// The CRC-32 of PNG and zip, by many threads at once.

constexpr u32 CRC_ONE = 0x80000000u, CRC_X32 = 0xedb88320u;  // polynomials, lowest power in the top bit

__device__ inline u32 crc_multiply(u32 a, u32 b) {
  u32 product = 0;
  for (int i = 0; i < 32; ++i, a <<= 1) {
    if (a & CRC_ONE) product ^= b;
    b = b >> 1 ^ (b & 1 ? CRC_X32 : 0);
  }
  return product;
}

// The factor that moves a CRC past this many words.
__device__ inline u32 crc_shift(u32 words) {
  u32 power = CRC_ONE;
  for (u32 square = CRC_X32; words; words >>= 1, square = crc_multiply(square, square))
    if (words & 1) power = crc_multiply(power, square);
  return power;
}

// A CRC is linear, so each of a team's threads sums every TEAM-th word and the sums add up. Words are counted
// from the end, since zeros in front change nothing. `skip` multiplies a byte by crc_shift(TEAM), and `my_shift`
// is crc_shift(TEAM - member). Gives this warp's share; the CRC is the inverse of all the shares' sum.
// Reads up to 3 bytes before `begin`, unless `size` is whole words, and 4 after the end.
template <int TEAM>
__device__ inline u32 crc_share(const u32* words, u32 begin, int size, const u32 (*skip)[256], u32 my_shift) {
  int at = size - (size + 4 * TEAM - 1) / (4 * TEAM) * (4 * TEAM) + 4 * (threadIdx.x % TEAM);
  u32 sum = 0;
#pragma unroll 4
  for (; at < size; at += 4 * TEAM) {
    u32 word = at > -4 ? bytes_at(words, begin + at) : 0;
    if (at < 4 && at > -4)  // drop what precedes the start, and invert the first four bytes
      word = at < 0 ? ~word & ~0u << -8 * at : word ^ ~0u >> 8 * at;
    sum = word ^ skip[0][sum & 255] ^ skip[1][sum >> 8 & 255] ^ skip[2][sum >> 16 & 255] ^ skip[3][sum >> 24];
  }
  sum = crc_multiply(sum, my_shift);
  for (u32 step = 16; step; step /= 2) sum ^= __shfl_xor_sync(ALL_LANES, sum, step);
  return sum;
}
