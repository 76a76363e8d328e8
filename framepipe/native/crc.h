// The CRC-32 of PNG and zip.
#pragma once

#include "native.h"

typedef uint32_t CrcTable[256];

// `tables` are from fill_crc_tables.
uint32_t crc_of(const CrcTable* tables, const uint8_t* data, int64_t size);
