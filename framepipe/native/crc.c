#include "crc.h"

// Entry [n][b] is the CRC of byte b with n zeros after it, so that 16 bytes are looked up at once.
EXPORT void fill_crc_tables(CrcTable tables[16]) {
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (int n = 0; n < 16; tables[n++][byte] = crc)
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
  }
}

static uint32_t by_tables(const CrcTable* tables, uint32_t crc, const uint8_t* data, int64_t size) {
  for (; size >= 16; size -= 16, data += 16) {
    uint32_t next = 0;
    for (int i = 15; i >= 4; --i) next ^= tables[15 - i][data[i]];
    for (int i = 0; i < 4; ++i) next ^= tables[15 - i][data[i] ^ (uint8_t)(crc >> 8 * i)];
    crc = next;
  }
  while (size--) crc = crc >> 8 ^ tables[0][(uint8_t)crc ^ *data++];
  return crc;
}

#ifdef __x86_64__
#include <cpuid.h>

typedef long long Pair __attribute__((vector_size(16)));
enum { FOLDED = 4 * sizeof(Pair) };

static int can_multiply(void) {
  static int known;  // a virtual machine is slow to answer
  unsigned a, b, c, d;
  int answer = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (!answer) answer = __get_cpuid(1, &a, &b, &c, &d) && c & bit_PCLMUL ? 1 : -1;
  __atomic_store_n(&known, answer, __ATOMIC_RELAXED);
  return answer > 0;
}

// Carry-less products move 64 bytes on to the next 64, which leaves the remainder as it is.
__attribute__((target("pclmul"))) static uint32_t by_folding(const CrcTable* tables, const uint8_t* data, int64_t size) {
  const Pair powers = {0x154442BD4, 0x1C6E41596};  // x^544 and x^480 modulo the polynomial, reflected
  Pair sums[4], next;
  __builtin_memcpy(sums, data, FOLDED);
  sums[0][0] ^= 0xFFFFFFFF;
  for (data += FOLDED, size -= FOLDED; size >= FOLDED; size -= FOLDED)
    for (int i = 0; i < 4; ++i, data += sizeof next) {
      __builtin_memcpy(&next, data, sizeof next);
      sums[i] = next ^ __builtin_ia32_pclmulqdq128(sums[i], powers, 0) ^ __builtin_ia32_pclmulqdq128(sums[i], powers, 17);
    }
  return by_tables(tables, by_tables(tables, 0, (const uint8_t*)sums, FOLDED), data, size);
}
#endif

uint32_t crc_of(const CrcTable* tables, const uint8_t* data, int64_t size) {
#ifdef __x86_64__
  if (size >= 2 * FOLDED && can_multiply()) return ~by_folding(tables, data, size);
#endif
  return ~by_tables(tables, ~0u, data, size);
}

// The CRC of each file of a buffer. libdeflate's Python binding would keep the GIL.
EXPORT void crc_files(const CrcTable* tables, const uint8_t* buffer, const int64_t* offsets, const int64_t* sizes,
                      int64_t count, uint32_t* crcs) {
  for (int64_t i = 0; i < count; ++i) crcs[i] = crc_of(tables, buffer + offsets[i], sizes[i]);
}
