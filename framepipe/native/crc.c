#include "crc.h"

// Entry [n][b] is the CRC of byte b with n zeros after it, so that 16 bytes are looked up at once.
EXPORT void fill_crc_tables(CrcTable tables[16]) {
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (int n = 0; n < 16; tables[n++][byte] = crc)
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
  }
}

uint32_t crc_of(const CrcTable* tables, const uint8_t* data, int64_t size) {
  uint32_t crc = ~0u;
  for (; size >= 16; size -= 16, data += 16) {
    uint32_t next = 0;
    for (int i = 15; i >= 4; --i) next ^= tables[15 - i][data[i]];
    for (int i = 0; i < 4; ++i) next ^= tables[15 - i][data[i] ^ (uint8_t)(crc >> 8 * i)];
    crc = next;
  }
  while (size--) crc = crc >> 8 ^ tables[0][(uint8_t)crc ^ *data++];
  return ~crc;
}

// The CRC of each file of a buffer. libdeflate's is faster, but its Python binding keeps the GIL.
EXPORT void crc_files(const CrcTable* tables, const uint8_t* buffer, const int64_t* offsets, const int64_t* sizes,
                      int64_t count, uint32_t* crcs) {
  for (int64_t i = 0; i < count; ++i) crcs[i] = crc_of(tables, buffer + offsets[i], sizes[i]);
}
