// Baseline JPEG, grey or 4:2:0. A strip is a restart interval, with a thread for each of its 8x8 blocks.
// The arithmetic and the treatment of edges are libjpeg's, so that a file shows the same pixels as the host's.
// A slot holds a word with the count of its bytes, then those bytes; `join` adds the zero after each 0xff.
#include "strips.cuh"

constexpr u32 THREADS = 192, END_OF_BLOCK = 0, SIXTEEN_ZEROS = 0xf0;

// jpeg.py has the same layout. Pairs are for luma and chroma, and a code is its bits << 8 | their count.
struct Tables {
  u32 zigzag[64], steps[2][64], dc_codes[2][256], ac_codes[2][256];
};

// Where a block lies in its plane, in samples.
struct Block {
  u32 plane, left, top;
  bool is_padding;  // it only fills its macroblock, and is coded as the block before it with no detail
};

__device__ inline Block block_at(const Pictures& pictures, u32 index) {
  const bool grey = pictures.channels == 1;
  const u32 side = grey ? 8 : 16, across = (pictures.width + side - 1) / side;
  const u32 macroblock = grey ? index : index / 6, part = grey ? 0 : index % 6;
  const u32 left = macroblock % across * side, top = macroblock / across * side;
  if (part >= 4) return {part - 3, left / 2, top / 2, false};
  const u32 x = left + part % 2 * 8, y = top + part / 2 * 8;
  return {0, x, y, x >= pictures.width || y >= pictures.height};
}

__device__ inline int colour_at(const Pictures& pictures, const u8* pixels, u32 plane, u32 x, u32 y) {
  const u8* at = pixels + min(y, pictures.height - 1) * pictures.row_stride + min(x, pictures.width - 1) * pictures.column_stride;
  if (pictures.channels == 1) return *at;
  const int red = at[0], green = at[pictures.channel_stride], blue = at[2 * pictures.channel_stride];
  if (plane == 0) return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16;
  const int mixed = plane == 1 ? 32768 * blue - 11059 * red - 21709 * green : 32768 * red - 27439 * green - 5329 * blue;
  return (mixed + (128 << 16) + 32767) >> 16;
}

__device__ inline int sample_at(const Pictures& pictures, const u8* pixels, u32 plane, u32 x, u32 y) {
  if (plane == 0) return colour_at(pictures, pixels, 0, x, y);
  y = min(y, (pictures.height - 1) / 2);
  int sum = 1 + x % 2;  // halves are rounded down and up in turn
  for (u32 part = 0; part < 4; ++part) sum += colour_at(pictures, pixels, plane, 2 * x + part % 2, 2 * y + part / 2);
  return sum >> 2;
}

// Loeffler's DCT of 8 values in place, with 13-bit constants. The result is scaled by 2 ** (13 - shift).
__device__ inline void transform(short* values, u32 stride, int shift) {
  int sums[4], gaps[4];
  for (u32 i = 0; i < 4; ++i) {
    const int near = values[i * stride], far = values[(7 - i) * stride];
    sums[i] = near + far, gaps[i] = near - far;
  }
  const auto put = [&](u32 i, int value) { values[i * stride] = (value + (1 << (shift - 1))) >> shift; };
  const int outer = sums[0] + sums[3], inner = sums[1] + sums[2];
  const int wide = sums[0] - sums[3], narrow = sums[1] - sums[2], even = 4433 * (wide + narrow);
  put(0, 8192 * (outer + inner)), put(4, 8192 * (outer - inner));
  put(2, even + 6270 * wide), put(6, even - 15137 * narrow);
  const int odd = 9633 * (gaps[0] + gaps[1] + gaps[2] + gaps[3]);
  const int ends = -7373 * (gaps[0] + gaps[3]), middle = -20995 * (gaps[1] + gaps[2]);
  const int second = odd - 16069 * (gaps[1] + gaps[3]), first = odd - 3196 * (gaps[0] + gaps[2]);
  put(1, 12299 * gaps[0] + ends + first), put(3, 25172 * gaps[1] + middle + second);
  put(5, 16819 * gaps[2] + middle + first), put(7, 2446 * gaps[3] + ends + second);
}

// Calls put(bits, count) for the codes of a block whose first coefficient is `change` above its predecessor's.
template <class Put>
__device__ inline void for_each_code(const Tables& tables, bool is_chroma, const short* values, int change, Put put) {
  const auto put_value = [&](const u32* codes, u32 zeros, int value) {
    const u32 size = 32 - __clz(abs(value)), code = codes[zeros << 4 | size];
    put(code >> 8 << size | low_bits(value - (value < 0), size), (code & 255) + size);
  };
  const u32* codes = tables.ac_codes[is_chroma];
  put_value(tables.dc_codes[is_chroma], 0, change);
  u32 zeros = 0;
  for (u32 at = 1; at < 64; ++at) {
    const int value = values[tables.zigzag[at]];
    if (value) {
      for (; zeros >= 16; zeros -= 16) put(codes[SIXTEEN_ZEROS] >> 8, codes[SIXTEEN_ZEROS] & 255);
      put_value(codes, zeros, value);
    }
    zeros = value ? 0 : zeros + 1;
  }
  if (zeros) put(codes[END_OF_BLOCK] >> 8, codes[END_OF_BLOCK] & 255);
}

// JPEG fills each byte from its top bit.
struct BitWriter {
  u32* word;
  u32 count;
  u64 bits = 0;

  __device__ BitWriter(u32* words, u32 bit) : word(words + bit / 32), count(bit % 32) {}
  __device__ void put(u32 value, u32 size) {
    bits = bits << size | value, count += size;
    if (count >= 32) count -= 32, atomicOr(word++, swap_bytes(bits >> count));
  }
  __device__ void flush() {
    if (count) atomicOr(word, swap_bytes(bits << (32 - count)));
  }
};

// This thread's share of a slot's bytes, and how many of them are 0xff.
struct Share {
  const u8 *begin, *end;
  u32 escapes = 0;

  __device__ Share(const u32* slot, u32 size) {
    const u32 each = (size + blockDim.x - 1) / blockDim.x;
    begin = (const u8*)(slot + 1) + min(threadIdx.x * each, size);
    end = (const u8*)(slot + 1) + min((threadIdx.x + 1) * each, size);
    for (const u8* at = begin; at < end; ++at) escapes += *at == 0xff;
  }
};

// A picture has `blocks` blocks, padding included.
extern "C" __global__ void __launch_bounds__(THREADS)
encode(PICTURES_PARAMETERS, u32* slots, i64 slot_words, i64 strips, i64* sizes, i64 blocks, const Tables* tables) {
  __shared__ short coefficients[THREADS][64 + 2];  // the spare word puts neighbours in different banks
  const Pictures pictures = PICTURES;
  const u32 first = blockIdx.x % (u32)strips * THREADS, count = min((u32)blocks - first, THREADS);
  const u8* frame = pixels + blockIdx.x / (u32)strips * frame_stride;
  __shared__ Block places[THREADS];
  const Block block = places[threadIdx.x] = block_at(pictures, first + threadIdx.x);
  __syncthreads();
  // Neighbouring threads read neighbouring pixels here, and only then turn to blocks of their own.
  for (u32 at = threadIdx.x; at < 64 * count; at += THREADS) {
    const Block& other = places[at / 64];
    coefficients[at / 64][at % 64] =
        other.is_padding ? 0 : sample_at(pictures, frame, other.plane, other.left + at % 8, other.top + at % 64 / 8) - 128;
  }
  __syncthreads();

  const bool is_used = threadIdx.x < count, is_chroma = block.plane;
  short* values = coefficients[threadIdx.x];
  if (is_used) {
    for (u32 row = 0; row < 8; ++row) transform(values + 8 * row, 1, 11);
    for (u32 column = 0; column < 8; ++column) transform(values + column, 8, 15);
    for (u32 at = 0; at < 64; ++at) {
      const u32 step = 8 * tables->steps[is_chroma][at];
      const int steps = (abs(values[at]) + step / 2) / step;
      values[at] = values[at] < 0 ? -steps : steps;
    }
  }
  __syncthreads();

  int earlier = (int)threadIdx.x - 1, change = 0;
  if (is_used && !block.is_padding) {
    while (earlier >= 0 && (places[earlier].plane != block.plane || places[earlier].is_padding)) --earlier;
    change = values[0] - (earlier < 0 ? 0 : coefficients[earlier][0]);
  }
  u32 bits = 0;
  if (is_used) for_each_code(*tables, is_chroma, values, change, [&](u32, u32 size) { bits += size; });
  const Sums sums = block_sums(bits);
  const u32 size = (sums.total + 7) / 8, spare_bits = 8 * size - sums.total;
  u32* slot = slots + blockIdx.x * slot_words;
  clear(slot + 1, size);
  if (is_used) {
    BitWriter writer(slot + 1, sums.before);
    for_each_code(*tables, is_chroma, values, change, [&](u32 code, u32 length) { writer.put(code, length); });
    if (threadIdx.x == count - 1) writer.put(low_bits(~0u, spare_bits), spare_bits);
    writer.flush();
  }
  __syncthreads();
  const u32 escapes = block_sums(Share(slot, size).escapes).total;
  if (threadIdx.x == 0) slot[0] = size, sizes[blockIdx.x] = size + escapes + 2;
}

// Ends each strip with a restart marker, or with the end of its file.
extern "C" __global__ void join(const u32* slots, i64 slot_words, i64 strips, const i64* ends, i64 header_bytes, u8* files) {
  const u32 *slot = slots + blockIdx.x * slot_words, strip = blockIdx.x % (u32)strips;
  const Share share(slot, slot[0]);
  u8* target = files + place_of_strip(ends, strips, header_bytes) + block_sums(share.end - share.begin + share.escapes).before;
  for (const u8* at = share.begin; at < share.end; ++at)
    if ((*target++ = *at) == 0xff) *target++ = 0;
  if (threadIdx.x == blockDim.x - 1) target[0] = 0xff, target[1] = strip == strips - 1 ? 0xd9 : 0xd0 + strip % 8;
}
