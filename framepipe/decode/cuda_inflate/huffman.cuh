// Deflate's Huffman codes (RFC 1951) as lookup tables, built by the whole thread block.

constexpr u32 THREADS = 512, WARPS = THREADS / 32;
constexpr u32 LITERAL_SYMBOLS = 288, DISTANCE_SYMBOLS = 32;

// A table entry has the code's length in bits 0 to 3. Above that, an alphabet keeps what its decoder needs.
__device__ inline u32 code_length(u32 entry) { return entry & 15; }

// Bits 4 to 6: how many extra bits follow. Bit 7: not a literal. Bits 8 to 15: the literal, or the length less 3.
struct Literals {
  static constexpr u32 MATCH = 0x80, END = MATCH | 7 << 4, INVALID = MATCH | 6 << 4;
  __device__ static u32 entry(u32 symbol) {
    if (symbol <= 256) return symbol < 256 ? symbol << 8 : END;
    u32 k = symbol - 257, extra = k / 4 - 1;
    if (k >= 28) return k == 28 ? MATCH | 255 << 8 : INVALID;
    return MATCH | (k < 8 ? k << 8 : extra << 4 | (4 + k % 4) << extra << 8);
  }
};

// Bits 4 to 7: how many extra bits follow. Bits 8 and 9: the bits of the distance less 1 that lie above those.
struct Distances {
  static constexpr u32 INVALID = 15 << 4;
  __device__ static u32 entry(u32 symbol) {
    return symbol < 4 ? symbol << 8 : symbol < 30 ? (symbol / 2 - 1) << 4 | (2 + symbol % 2) << 8 : INVALID;
  }
};

// The code in which a block's header gives the other two. Bits 8 to 12: the symbol.
struct CodeLengths {
  static constexpr u32 INVALID = 0;  // never met, as this code must be complete
  __device__ static u32 entry(u32 symbol) { return symbol << 8; }
};

template <class Alphabet, u32 SYMBOLS, u32 FAST_BITS>
struct Code {
  u16 fast[1 << FAST_BITS];  // by the next bits of the stream; 0 where the code is longer
  u16 sorted[SYMBOLS];       // in the order of their codes
  u32 limit[16];             // by length: the first code that is longer, padded to 15 bits
  int shift[16];             // by length: from a code to its place in `sorted`

  __device__ u32 search(u32 bits, u32 shortest, u32 longest, u32 otherwise) const {
    u32 code = __brev(bits) >> 17;
    for (u32 length = shortest; length <= longest; ++length)
      if (code < limit[length]) return sorted[shift[length] + (int)(code >> (15 - length))];
    return otherwise;
  }

  __device__ u32 decode(u32 bits) const {
    u32 entry = fast[low_bits(bits, FAST_BITS)];
    return entry ? entry : search(bits, FAST_BITS + 1, 15, Alphabet::INVALID);
  }

  __device__ bool complete() const { return limit[15] == 1 << 15; }

  // False if the lengths make no code. As in zlib, only a code of at most one 1-bit symbol may have gaps.
  __device__ bool build(const u8* lengths, u32 count, u16 (*places)[16]) {
    const u32 t = threadIdx.x, mine = t < count ? lengths[t] : 0, warps = (count + 31) / 32;
    u32 rank = 0;  // among this warp's symbols of the same length
    if (warp() < warps) {
      for (u32 length = 1; length < 16; ++length) {
        u32 alike = __ballot_sync(ALL_LANES, mine == length);
        if (mine == length) rank = __popc(alike & lanes_before());
        if (lane() == length) places[warp()][length] = __popc(alike);
      }
    }
    __syncthreads();
    if (warp() == 0) {
      const bool is_length = t > 0 && t < 16;
      u32 total = 0;
      for (u32 w = 0; is_length && w < warps; ++w) total += places[w][t];
      u32 place = warp_running_sum(total) - total, end = warp_running_sum(is_length ? total << (15 - t) : 0);
      if (is_length) limit[t] = end, shift[t] = (int)(place + total) - (int)(end >> (15 - t));
      for (u32 w = 0; is_length && w < warps; ++w) {
        u32 here = places[w][t];
        places[w][t] = place, place += here;
      }
    }
    __syncthreads();
    if (!complete() && (limit[15] != limit[1] || limit[15] > 1 << 15)) return false;
    if (mine) sorted[places[warp()][mine] + rank] = Alphabet::entry(t) | mine;
    __syncthreads();
    for (u32 bits = t; bits < 1 << FAST_BITS; bits += THREADS) fast[bits] = search(bits, 1, FAST_BITS, 0);
    __syncthreads();
    return true;
  }
};

struct Codes {
  Code<Literals, LITERAL_SYMBOLS, 11> literals;
  Code<Distances, DISTANCE_SYMBOLS, 9> distances;
  // By the next RUN_BITS bits: how many whole literals they start with (the high half), in how many bits.
  static constexpr u32 RUN_BITS = 10;
  u8 runs[1 << RUN_BITS];

  // What only the building needs.
  struct Workshop {
    u32 header[80];  // the longest possible is 72 words
    Code<CodeLengths, 20, 7> code_lengths;
    u16 places[LITERAL_SYMBOLS / 32][16];
    u8 lengths[LITERAL_SYMBOLS + DISTANCE_SYMBOLS];
    u32 header_bits;
  };

  __device__ void build_fixed(Workshop& shop) {
    const u32 t = threadIdx.x;
    if (t < sizeof shop.lengths) shop.lengths[t] = t < 144 ? 8 : t < 256 ? 9 : t < 280 ? 7 : t < 288 ? 8 : 5;
    __syncthreads();
    build(shop, LITERAL_SYMBOLS, DISTANCE_SYMBOLS);
  }

  // From the header that `shop` holds. Gives its length in bits, or 0 if it is damaged.
  __device__ u32 build_dynamic(Workshop& shop) {
    const u32 t = threadIdx.x, counts = shop.header[0];
    const u32 n_literals = (counts & 31) + 257, n_distances = (counts >> 5 & 31) + 1, n_small = (counts >> 10 & 15) + 4;
    if (n_literals > 286 || n_distances > 30) return 0;
    // The header's order is 16, 17, 18, 0, and then outwards from 8: 8, 7, 9, 6 ...
    const u32 symbol = t < 3 ? 16 + t : t == 3 ? 0 : t % 2 ? 8 - (t - 3) / 2 : 6 + t / 2;
    if (t < 19) shop.lengths[symbol] = t < n_small ? bits_at(shop.header, 14 + 3 * t) & 7 : 0;
    __syncthreads();
    if (!shop.code_lengths.build(shop.lengths, 19, shop.places) || !shop.code_lengths.complete()) return 0;
    if (t < sizeof shop.lengths) shop.lengths[t] = 0;
    __syncthreads();
    if (t == 0) shop.header_bits = read_lengths(shop, 14 + 3 * n_small, n_literals + n_distances);
    __syncthreads();
    const u32 header_bits = shop.header_bits;
    return header_bits && shop.lengths[256] && build(shop, n_literals, n_distances) ? header_bits : 0;
  }

 private:
  __device__ bool build(Workshop& shop, u32 n_literals, u32 n_distances) {
    if (!literals.build(shop.lengths, n_literals, shop.places)) return false;
    for (u32 bits = threadIdx.x; bits < 1 << RUN_BITS; bits += THREADS) {
      u32 run = 0;
      for (u32 entry; (entry = literals.fast[bits >> run % 16]) && !(entry & Literals::MATCH) &&
                      run % 16 + code_length(entry) <= RUN_BITS;)
        run += 16 + code_length(entry);
      runs[bits] = run;
    }
    return distances.build(shop.lengths + n_literals, n_distances, shop.places);
  }

  // Gives the bit after the last length, or 0 if a run has nothing to repeat or goes too far.
  __device__ static u32 read_lengths(Workshop& shop, u32 bit, u32 count) {
    for (u32 i = 0, previous = 0; i < count;) {
      const u32 bits = bits_at(shop.header, bit), entry = shop.code_lengths.fast[bits & 127], symbol = entry >> 8;
      bit += code_length(entry);
      if (symbol < 16) {
        shop.lengths[i++] = previous = symbol;
        continue;
      }
      const u32 extra = symbol == 16 ? 2 : symbol == 17 ? 3 : 7;
      const u32 end = i + (symbol == 18 ? 11 : 3) + low_bits(bits >> code_length(entry), extra);
      if (end > count || (symbol == 16 && i == 0)) return 0;
      if (symbol > 16) previous = 0, i = end;
      while (i < end) shop.lengths[i++] = previous;
      bit += extra;
    }
    return bit;
  }
};
