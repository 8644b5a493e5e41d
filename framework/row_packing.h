// Embedding rows as float16 or int8. Their bytes lie in a narrower float32 table, which is stored, loaded and looked up
// like any other; the op `unpack_rows` then gives the values. A row of zero bytes is a row of zeros.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "framework/error.h"
#include "framework/host_device.h"

namespace oarlock {

enum class RowPacking {
  kFloat16,
  kInt8,  // The upper two bytes of a float32 scale, then signed multiples of it.
};

inline RowPacking row_packing(std::string_view name) {
  require(name == "float16" || name == "int8", "rows can be packed as float16 or int8, not as '{}'", name);
  return name == "int8" ? RowPacking::kInt8 : RowPacking::kFloat16;
}

// In float32 elements.
inline int64_t packed_width(RowPacking packing, int64_t width) {
  return packing == RowPacking::kInt8 ? width / 4 + (width % 4 + 5) / 4 : width / 2 + width % 2;
}

HOST_DEVICE inline float float_of_bits(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

HOST_DEVICE inline float unpack_value(RowPacking packing, const uint8_t* row, int64_t column) {
  const uint8_t* pair = packing == RowPacking::kInt8 ? row : row + 2 * column;
  const uint32_t bits = pair[0] | uint32_t{pair[1]} << 8;
  if (packing == RowPacking::kInt8) {
    return float_of_bits(bits << 16) * static_cast<float>(static_cast<int8_t>(row[2 + column]));
  }
  // The short way, one product of shifted bits, fails where denormals are flushed. Packed values are finite.
  const uint32_t size = bits & 0x7fff;
  const float value = size < 0x400 ? static_cast<float>(size) * 0x1p-24F : float_of_bits((size << 13) + (112U << 23));
  return bits == size ? value : -value;
}

}  // namespace oarlock
