// Turns literals and back-references into bytes, a tile at a time, in shared memory.
//
// The input is a "head" for each byte: LITERAL | the byte, the distance of a match that starts
// there, or 0 where a match goes on. A match repeats its head at each multiple of WARP_CELLS, so
// that a warp never has to look beyond its own cells.

constexpr u32 LITERAL = 0xff00;
constexpr u32 HISTORY = 32768;
constexpr u32 CELLS = 8, WARP_CELLS = 32 * CELLS, TILE = THREADS * CELLS;

// Writes one thread's heads into zeroed memory. Scattered stores are dear, so it gathers four at a
// time, and merges them in, since a neighbouring thread may have some of the same four.
struct HeadWriter {
  static constexpr bool ONLY_COUNTS = false;
  u64* fours;
  u32 origin;  // how many bytes precede the first head
  u64 gathered = 0;
  bool too_far = false;

  __device__ void put(u32 at, u32 head, u32 length) {
    too_far |= head < LITERAL && head > origin + at;
    gathered |= (u64)head << at % 4 * 16;
    if (at % 4 + length < 4) return;
    flush(at);
#pragma unroll 1
    for (u32 again = (at | (WARP_CELLS - 1)) + 1; again < at + length; again += WARP_CELLS)
      atomicOr(fours + again / 4, (u64)head);
  }

  __device__ void flush(u32 at) {
    if (gathered) atomicOr(fours + at / 4, gathered);
    gathered = 0;
  }
};

struct Backrefs {
  alignas(16) u16 cells[TILE];       // LITERAL | a byte, or the number of an earlier cell with the same byte
  alignas(16) u8 history[HISTORY];  // a ring of the bytes before the tile

  // Writes `count` bytes, rounded up to CELLS, from `origin`, which is a multiple of CELLS.
  __device__ void resolve(const u16* heads, u32 count, u8* out, u32 origin) {
    const u32 first = threadIdx.x * CELLS;
    for (u32 back = first + CELLS; back <= min(origin, HISTORY); back += TILE)
      *(uint2*)(history + (origin - back) % HISTORY) = *(const uint2*)(out + origin - back);
    uint4 ahead = load(heads, first, count);
    for (u32 tile = 0; tile < count; tile += TILE) {
      const uint4 packed = ahead;
      ahead = load(heads, tile + TILE + first, count);
      __syncthreads();
      u32 cell[CELLS];
      spread(packed, origin + tile, cell);
      follow(cell);
      if (tile + first < count) {
        const uint2 bytes = {low_bytes(cell), low_bytes(cell + 4)};
        *(uint2*)(history + (origin + tile + first) % HISTORY) = *(uint2*)(out + origin + tile + first) = bytes;
      }
    }
    __syncthreads();
  }

 private:
  __device__ static uint4 load(const u16* heads, u32 at, u32 count) {
    constexpr u32 PAIR = LITERAL << 16 | LITERAL;
    return at < count ? *(const uint4*)(heads + at) : uint4{PAIR, PAIR, PAIR, PAIR};
  }

  __device__ static u32 low_bytes(const u32* cell) {
    return __byte_perm(__byte_perm(cell[0], cell[1], 0x40), __byte_perm(cell[2], cell[3], 0x40), 0x5410);
  }

  // Gives every cell its head, and fetches at once the bytes that lie before the tile.
  __device__ void spread(uint4 packed, u32 tile_start, u32* cell) const {
    const u32 pairs[] = {packed.x, packed.y, packed.z, packed.w};
    u32 head = 0;
#pragma unroll
    for (u32 k = 0; k < CELLS; ++k) {
      cell[k] = k % 2 ? pairs[k / 2] >> 16 : pairs[k / 2] & 0xffff;
      if (cell[k]) head = cell[k];
    }
    const u32 earlier = __ballot_sync(ALL_LANES, head) & lanes_before();
    head = __shfl_sync(ALL_LANES, head, 31 - __clz(earlier | 1));
#pragma unroll
    for (u32 k = 0; k < CELLS; ++k) {
      if (cell[k]) head = cell[k];
      const int source = (int)(threadIdx.x * CELLS + k) - (int)head;
      cell[k] = head >= LITERAL ? head : source >= 0 ? source : LITERAL | history[(tile_start + source) % HISTORY];
    }
  }

  // Pointer jumping: each round halves every chain, and chains only lead backwards.
  __device__ void follow(u32* cell) {
    for (bool pending = true;;) {
      if (pending) {
        const uint4 packed = {cell[0] | cell[1] << 16, cell[2] | cell[3] << 16, cell[4] | cell[5] << 16,
                              cell[6] | cell[7] << 16};
        *(uint4*)(cells + threadIdx.x * CELLS) = packed;
        pending = ~(packed.x & packed.y & packed.z & packed.w) & 0x80008000u;
      }
      if (!__syncthreads_or(pending)) return;
      if (pending) {
#pragma unroll
        for (u32 k = 0; k < CELLS; ++k)
          if (cell[k] < LITERAL) cell[k] = cells[cell[k]];
      }
      __syncthreads();
    }
  }
};
