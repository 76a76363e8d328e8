// Inflates one deflate or zlib stream with a whole thread block.
//
// A Huffman stream can only be read from its start, but a reader that starts anywhere soon falls into
// step. So each thread decodes a slice from a guessed start, then again from where its left neighbour
// really stopped, until all agree. They then know where their bytes go, and write them as heads.
#include "huffman.cuh"
#include "backrefs.cuh"

constexpr u32 MAX_SLICE_WORDS = 18, MIN_SLICE_WORDS = 2;
constexpr u32 SLICE_OVERHANG = 2;  // words: a slice's last symbol takes up to 48 bits
constexpr u32 MAX_HEADS = 3 << 16;  // in one pass; the caller sizes the buffer. One slice gives at most 75,000.
constexpr u32 ADLER_MODULUS = 65521;

enum Wrapping { BARE, ZLIB };  // zlib adds a header and an Adler sum
enum Ending : u32 { GOES_ON, END_OF_BLOCK, UNDEFINED_SYMBOL };

struct Stream {
  const u32* words;
  u32 size;  // in bytes

  __device__ u32 word(u64 index) const { return index < (size + 3) / 4 ? words[index] : 0; }
  __device__ u32 bits(u64 bit) const { return __funnelshift_r(word(bit / 32), word(bit / 32 + 1), bit); }
  __device__ bool has(u64 bits) const { return bits <= 8ull * size; }
};

struct Slice {
  u32 bit;  // where decoding stopped
  u32 bytes;
  Ending ending;
};

// Stores nothing, for the rounds that only look for a slice's end.
struct NoOutput {
  static constexpr bool ONLY_COUNTS = true;
  __device__ void put(u32, u32, u32) {}
};

// Decodes the symbols that start from `bit` up to `end`, the first of them as byte `at`.
// `column` holds a word every THREADS words.
template <class Output>
__device__ inline Slice decode_slice(const Codes& codes, const u32* column, u32 bit, u32 end, u32 at, Output& output) {
  auto peek = [&] {
    const u32* word = column + bit / 32 * THREADS;
    return __funnelshift_r(word[0], word[THREADS], bit);
  };
  Ending ending = GOES_ON;
  // The loop has one exit. With more, lanes that take different branches never rejoin, and run one by one.
  while (bit < end) {
    if (Output::ONLY_COUNTS && bit + Codes::RUN_BITS < end) {
      const u32 run = codes.runs[low_bits(peek(), Codes::RUN_BITS)];
      bit += run % 16, at += run / 16;
    }
    u32 bits = peek(), entry = codes.literals.decode(bits), head = LITERAL | entry >> 8, length = 1;
    bit += code_length(entry);
    if (entry & Literals::MATCH) {
      u32 extra = entry >> 4 & 7;
      if (extra <= 5) {
        length = 3 + (entry >> 8) + low_bits(bits >> code_length(entry), extra);
        bit += extra;
        bits = peek(), entry = codes.distances.decode(bits), extra = entry >> 4 & 15;
        head = 1 + (entry >> 8 << extra) + low_bits(bits >> code_length(entry), extra);
        bit += code_length(entry) + extra;
      } else {
        head = length = 0;
      }
      if (!length || extra == 15) ending = !length && extra == 7 ? END_OF_BLOCK : UNDEFINED_SYMBOL, end = 0;
    }
    output.put(at, head, length);
    at += length;
  }
  return {bit, at, ending};
}

struct InflateMemory {
  union {
    Codes::Workshop workshop;
    u32 slices[MAX_SLICE_WORDS + SLICE_OVERHANG][THREADS];  // a column each, so no two lanes share a bank
    Backrefs backrefs;
  };
  Codes codes;
  u32 by_warp[WARPS];
  u8 overshoot[THREADS];
  Slice last;
};

// The sum of this thread's value and those of the threads before it. Leaves each warp's sum in `by_warp`.
__device__ inline u32 block_running_sum(u32 value, u32* by_warp) {
  value = warp_running_sum(value);
  __syncthreads();
  if (lane() == 31) by_warp[warp()] = value;
  __syncthreads();
  return value + __shfl_sync(ALL_LANES, warp_running_sum(lane() < warp() ? by_warp[lane()] : 0), 31);
}

// Every thread holds the same values here, and takes the same branches, so all meet at each barrier.
// `out` has room for `out_size` rounded up to 16, and `heads` for as many or MAX_HEADS. Both start at a multiple of 16.
class Inflater {
 public:
  __device__ Inflater(InflateMemory& memory, Stream stream, u16* heads, u8* out, u32 out_size,
                      u32 usual_block_bits = 1 << 16)
      : memory(memory), stream(stream), heads(heads), out(out), out_size(out_size), usual_block_bits(usual_block_bits) {}

  // Reads from byte `start` of the stream, and must find exactly `out_size` bytes.
  __device__ Fault run(Wrapping wrapping, u32 start = 0) {
    if (stream.size < start + 2) return TOO_LITTLE_DATA;
    const u32 header = swap_bytes(stream.bits(8 * start)) >> 16;
    if (wrapping == ZLIB && (header % 31 || (header & 0x8f20) != 0x0800)) return BAD_ZLIB_HEADER;
    position = 8 * start + (wrapping == ZLIB ? 16 : 0);
    for (bool final = false; !final;) {
      const u32 flags = stream.bits(position), kind = flags >> 1 & 3;
      final = flags & 1, position += 3;
      const Fault fault = kind == 0 ? stored_block() : kind == 3 ? BAD_BLOCK : coded_block(kind == 1);
      if (fault) return fault;
    }
    if (wrapping == BARE) return written < out_size ? TOO_LITTLE_DATA : SOUND;
    position = (position + 7) & ~7ull;
    if (written < out_size || !stream.has(position + 32)) return TOO_LITTLE_DATA;
    return adler() == swap_bytes(stream.bits(position)) ? SOUND : BAD_ADLER;
  }

  // After a sound run of a ZLIB stream: whether bytes follow its Adler sum.
  __device__ bool left_bytes() const { return stream.has(position + 40); }

 private:
  InflateMemory& memory;
  const Stream stream;
  u16* const heads;
  u8* const out;
  const u32 out_size;
  u64 position = 0;  // in bits
  u32 written = 0;
  u32 usual_block_bits;

  __device__ Fault stored_block() {
    const u32 from = (position + 7) / 8 + 4, sizes = stream.bits(8ull * (from - 4)), size = sizes & 0xffff;
    position = 8ull * (from + size);
    if (!stream.has(8ull * from)) return TOO_LITTLE_DATA;
    if (size != ~sizes >> 16) return BAD_BLOCK;
    if (!stream.has(position)) return TOO_LITTLE_DATA;
    if (size > out_size - written) return TOO_MUCH_DATA;
    for (u32 i = threadIdx.x; i < size; i += THREADS) out[written + i] = ((const u8*)stream.words)[from + i];
    written += size;
    __syncthreads();
    return SOUND;
  }

  __device__ Fault coded_block(bool fixed) {
    Codes::Workshop& shop = memory.workshop;
    if (fixed) {
      memory.codes.build_fixed(shop);
    } else {
      if (threadIdx.x < sizeof shop.header / 4) shop.header[threadIdx.x] = stream.bits(position + 32 * threadIdx.x);
      __syncthreads();
      const u32 header_bits = memory.codes.build_dynamic(shop);
      if (!header_bits) return BAD_CODE;
      position += header_bits;
    }
    // Slices past the block's end are wasted, so guess its length from the last one's.
    u32 done = 0;
    for (Ending ending = GOES_ON; ending == GOES_ON;) {
      const u32 guess = usual_block_bits + usual_block_bits / 8;
      const u64 before = position;
      if (const Fault fault = pass(done < guess ? guess - done : done, ending)) return fault;
      done = min(done + (u32)(position - before), 1u << 30);
    }
    usual_block_bits = max(done, usual_block_bits / 4);
    return SOUND;
  }

  // Decodes about `wanted_bits` of the block, or as much as one pass can.
  __device__ Fault pass(u32 wanted_bits, Ending& ending) {
    const u32 t = threadIdx.x;
    const u32 words = min(max(wanted_bits / (32 * THREADS) + 1, MIN_SLICE_WORDS), MAX_SLICE_WORDS), end = 32 * words;
    const u32 slices = min((wanted_bits / end / 32 + 1) * 32, THREADS);
    u32* column = &memory.slices[0][t];
    if (t < slices) {
      const u64 first = position / 32 + t * words;
      for (u32 i = 0, low = stream.word(first), high; i < words + SLICE_OVERHANG; ++i, low = high)
        column[i * THREADS] = __funnelshift_r(low, high = stream.word(first + i + 1), position);
    }
    u32 start = 0;
    Slice slice = {end, 0, GOES_ON};
    const u32 sound = synchronise(column, end, slices, start, slice);

    // Output starts at a multiple of CELLS, so the bytes from there on that are already known come first.
    const u32 known = written % CELLS, origin = written - known;
    const u32 stop = known + block_running_sum(t < sound ? slice.bytes : 0, memory.by_warp), at = stop - slice.bytes;
    const u32 taken = __syncthreads_count(t < sound && stop <= MAX_HEADS);
    if (t == taken - 1) memory.last = {t * end + slice.bit, stop, slice.ending};
    __syncthreads();
    const Slice all = memory.last;
    position += all.bit, ending = all.ending;
    if (!stream.has(position)) return TOO_LITTLE_DATA;
    if (ending == UNDEFINED_SYMBOL) return BAD_SYMBOL;
    if (all.bytes > out_size - origin) return TOO_MUCH_DATA;

    for (u32 i = t * CELLS; i < all.bytes; i += TILE) *(uint4*)(heads + i) = uint4{};
    __syncthreads();
    HeadWriter writer = {(u64*)heads, origin};
    if (t == 0)
      for (u32 i = 0; i < known; ++i) writer.put(i, LITERAL | out[origin + i], 1);
    if (t < taken) writer.flush(decode_slice(memory.codes, column, start, end, at, writer).bytes);
    if (__syncthreads_or(writer.too_far)) return BAD_DISTANCE;
    memory.backrefs.resolve(heads, all.bytes, out, origin);
    written = origin + all.bytes;
    return SOUND;
  }

  // Finds each slice's true start, and says how many slices belong to the block. The first slice
  // that starts wrongly is put right by each round, so there are at most as many rounds as slices.
  __device__ u32 synchronise(const u32* column, u32 end, u32 slices, u32& start, Slice& slice) {
    const u32 t = threadIdx.x;
    for (bool stale = t < slices;;) {
      NoOutput nowhere;
      if (stale) slice = decode_slice(memory.codes, column, start, end, 0, nowhere);
      memory.overshoot[t] = slice.ending ? 0 : slice.bit - end;
      __syncthreads();
      stale = t && t < slices && memory.overshoot[t - 1] != start;
      if (stale) start = memory.overshoot[t - 1];
      // Which comes first: a stale slice (an even number), or a sound one that ends the block (odd)?
      const u32 events = __ballot_sync(ALL_LANES, stale || slice.ending);
      if (lane() == (events ? __ffs(events) - 1 : 0)) memory.by_warp[warp()] = events ? 2 * t + !stale : ~0u;
      __syncthreads();
      const u32 event = lane() < WARPS ? memory.by_warp[lane()] : ~0u, found = __ballot_sync(ALL_LANES, ~event);
      if (!found) return slices;
      const u32 first = __shfl_sync(ALL_LANES, event, __ffs(found) - 1);
      if (first % 2) return first / 2 + 1;
    }
  }

  __device__ u32 total(u32 value) {
    value = block_running_sum(value, memory.by_warp);
    if (threadIdx.x == THREADS - 1) memory.last.bytes = value;
    __syncthreads();
    return memory.last.bytes;
  }

  // Adler-32 is a sum of the bytes and a sum of each byte times its distance from the end.
  __device__ u32 adler() {
    u64 plain = 0, weighted = 0;
    const u32 whole = out_size / 16 * 16;
    for (u32 at = threadIdx.x * 16; at < whole; at += THREADS * 16) {
      const uint4 loaded = *(const uint4*)(out + at);
      const u32 words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
      u32 sum = 0, inner = 0;
#pragma unroll
      for (u32 i = 0; i < 16; ++i) sum += byte_of(words, i), inner += i * byte_of(words, i);
      plain += sum, weighted += (u64)sum * (out_size - at) - inner;
    }
    if (const u32 at = whole + threadIdx.x; at < out_size) plain += out[at], weighted += out[at] * (out_size - at);
    const u32 low = (1 + total(plain % ADLER_MODULUS)) % ADLER_MODULUS;
    return (out_size + total(weighted % ADLER_MODULUS)) % ADLER_MODULUS << 16 | low;
  }
};

// Waiting dominates, so it pays to fill a multiprocessor with blocks, even at 32 registers a thread.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr u32 RESIDENT_BLOCKS = 4;
#else
constexpr u32 RESIDENT_BLOCKS = 2;
#endif
