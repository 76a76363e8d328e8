// One deflate block for a strip in shared memory: literals, runs of one byte, and a Huffman code of its own.
#include "huffman.cuh"

constexpr u32 THREADS = 512, SPAN = 64, STRIP_BYTES = THREADS * SPAN;  // a thread encodes a span
constexpr u32 SHORTEST_RUN = 5, LONGEST_RUN = 258;  // a shorter run costs more than its literals
constexpr u32 END_OF_BLOCK = 256, LITERALS_AND_LENGTHS = 286, DISTANCES = 2, LENGTH_SYMBOLS = 19;

struct DeflateMemory {
  u8 spans[THREADS][SPAN + 4];  // the spare word puts neighbours in different banks
  u64 repeats[THREADS];         // a bit for each byte that equals the one before it
  u32 code[MOST_SYMBOLS], length_code[LENGTH_SYMBOLS];
  Tree tree;

  __device__ u8& byte(u32 at) { return spans[at / SPAN][at % SPAN]; }
};

// A symbol, and the plain bits that follow its code.
struct Token {
  u32 symbol, extra, extra_bits;
};

struct BitWriter {
  u32* word;
  u32 count;
  u64 bits = 0;

  __device__ BitWriter(u32* words, u32 bit) : word(words + bit / 32), count(bit % 32) {}
  __device__ void put(u32 value, u32 size) {
    bits |= (u64)value << count, count += size;
    if (count >= 32) atomicOr(word++, (u32)bits), bits >>= 32, count -= 32;
  }
  __device__ void put(const u32* code, Token token) {
    const u32 entry = code[token.symbol], length = entry & 15;
    put(entry >> 4 | token.extra << length, length + token.extra_bits);
  }
  __device__ void flush() {
    if (bits) atomicOr(word, (u32)bits);
  }
};

__device__ inline u32 bits_of(const u32* code, Token token) { return (code[token.symbol] & 15) + token.extra_bits; }

// The last extra bit, a zero, is the code of distance 1.
__device__ inline Token run_token(u32 length) {
  if (length == LONGEST_RUN) return {285, 0, 1};
  const u32 above = length - 3, bits = above < 8 ? 0 : 29 - __clz(above);
  return {257 + 4 * bits + (above >> bits), low_bits(above, bits), bits + 1};
}

// This thread's bytes. A run belongs to the span where it starts, and may reach into later ones.
class Span {
  const u8* bytes;
  u64 breaks;
  u32 first = 0, size, run_after = 0;
  bool ends_block;

  __device__ u32 run_at(u32 at) const { return breaks >> at ? __ffsll(breaks >> at) - 1 : SPAN - at + run_after; }

 public:
  __device__ Span(DeflateMemory& memory, u32 strip_size) : bytes(memory.spans[threadIdx.x]) {
    const u32 start = threadIdx.x * SPAN;
    size = start < strip_size ? min(strip_size - start, SPAN) : 0, ends_block = threadIdx.x == THREADS - 1;
    u64 repeats = 0;
    int last = size && start ? memory.byte(start - 1) : -1;
    for (u32 at = 0; at < size; last = bytes[at++]) repeats |= (u64)(bytes[at] == last) << at;
    memory.repeats[threadIdx.x] = repeats, breaks = ~repeats;
    __syncthreads();
    for (u32 next = threadIdx.x + 1; next < THREADS && run_after < LONGEST_RUN; ++next) {
      const u64 others = ~memory.repeats[next];
      run_after += others ? __ffsll(others) - 1 : SPAN;
      if (others) break;
    }
    if (!(repeats & 1)) return;
    u32 before = 0, earlier = threadIdx.x - 1;  // the strip's first byte repeats nothing, which ends this loop
    for (; !~memory.repeats[earlier]; --earlier) before += SPAN;
    before = (before + __clzll(~memory.repeats[earlier])) % LONGEST_RUN;
    const u32 length = min(before + run_at(0), LONGEST_RUN);
    if (before && length >= SHORTEST_RUN) first = length - before;
  }

  template <class Visit>
  __device__ void for_each_token(Visit visit) const {
    for (u32 at = first; at < size;) {
      const u32 run = min(run_at(at), LONGEST_RUN);
      visit(run < SHORTEST_RUN ? Token{bytes[at], 0, 0} : run_token(run));
      at += run < SHORTEST_RUN ? 1 : run;
    }
    if (ends_block) visit(Token{END_OF_BLOCK, 0, 0});
  }
};

// The token, if any, with which the block's header gives the length of this thread's symbol's code.
__device__ inline bool length_token(const u32* code, Token& token) {
  const u32 symbol = threadIdx.x;
  if (symbol >= MOST_SYMBOLS) return false;
  const u32 length = code[symbol] & 15, longest = length ? 6 : 138;
  u32 start = symbol, end = symbol + 1;
  while (start && (code[start - 1] & 15) == length) --start;
  while (end < MOST_SYMBOLS && (code[end] & 15) == length) ++end;
  token = {length, 0, 0};
  if (length && symbol == start++) return true;  // only zeros can be repeated without being given once
  start = symbol - (symbol - start) % longest;
  const u32 run = min(end - start, longest);
  if (run < 3) return true;
  token = length ? Token{16, run - 3, 2} : run < 11 ? Token{17, run - 3, 3} : Token{18, run - 11, 7};
  return symbol == start;
}

// Writes a stored block after `start` bytes of `words`. Gives the byte after it.
__device__ inline u32 store(DeflateMemory& memory, u32 size, bool last, u32* words, u32 start) {
  u8* block = (u8*)words + start;
  if (threadIdx.x < 5) block[threadIdx.x] = (last | (u64)(size | ~size << 16) << 8) >> 8 * threadIdx.x;
  for (u32 at = threadIdx.x; at < size; at += THREADS) block[5 + at] = memory.byte(at);
  return start + 5 + size;
}

// As `store`, but compressed if that is shorter. It ends on a whole byte too, so that strips can be joined.
__device__ inline u32 deflate(DeflateMemory& memory, u32 size, bool last, u32* words, u32 start) {
  u32 *code = memory.code, *length_code = memory.length_code;
  if (threadIdx.x < MOST_SYMBOLS) code[threadIdx.x] = threadIdx.x >= LITERALS_AND_LENGTHS;  // distances take a bit
  if (threadIdx.x < LENGTH_SYMBOLS) length_code[threadIdx.x] = 0;
  __syncthreads();
  const Span span(memory, size);
  span.for_each_token([&](Token token) { atomicAdd(&code[token.symbol], 1u); });
  make_code(memory.tree, code, LITERALS_AND_LENGTHS, LONGEST_CODE);
  Token length;
  const bool gives_length = length_token(code, length);
  if (gives_length) atomicAdd(&length_code[length.symbol], 1u);
  make_code(memory.tree, length_code, LENGTH_SYMBOLS, 7);

  u32 bits = 0;
  span.for_each_token([&](Token token) { bits += bits_of(code, token); });
  const Sums lengths = block_sums(gives_length ? bits_of(length_code, length) : 0), tokens = block_sums(bits);
  const u32 lengths_bit = 8 * start + 17 + 3 * LENGTH_SYMBOLS, tokens_bit = lengths_bit + lengths.total;
  // An empty stored block leads to the next whole byte: three zero bits, and its size twice.
  const u32 end_bit = tokens_bit + tokens.total, end = last ? (end_bit + 7) / 8 : (end_bit + 3 + 7) / 8 + 4;
  if (end >= start + 5 + size) return store(memory, size, last, words, start);

  clear(words, end);
  if (threadIdx.x == 0) {
    BitWriter header(words, 8 * start);
    header.put(last | 2 << 1 | (LITERALS_AND_LENGTHS - 257) << 3 | (DISTANCES - 1) << 8 | (LENGTH_SYMBOLS - 4) << 13, 17);
    const u8 order[LENGTH_SYMBOLS] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
#pragma unroll
    for (u32 at = 0; at < LENGTH_SYMBOLS; ++at) header.put(length_code[order[at]] & 15, 3);
    header.flush();
    BitWriter empty(words, 8 * (end - 2));
    if (!last) empty.put(0xffff, 16), empty.flush();
  }
  BitWriter header(words, lengths_bit + lengths.before), body(words, tokens_bit + tokens.before);
  if (gives_length) header.put(length_code, length), header.flush();
  span.for_each_token([&](Token token) { body.put(code, token); });
  body.flush();
  return end;
}
