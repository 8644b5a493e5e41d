// The types of elements, as the protocols name and carry them.
#pragma once

#include "serving/request.h"

namespace oarlock::serving {

// The Open Inference Protocol's names of types, such as FP32. UINT64 is taken as INT64, bit for bit.
inline constexpr std::string_view kTextType = "BYTES";
std::string_view datatype_of(DType dtype);
inline std::string_view datatype_of(const Port& port) { return port.text ? kTextType : datatype_of(port.meta.dtype); }
DType dtype_of_input(std::string_view name, std::string_view datatype);

// An input in the protocol's binary form: little-endian elements, or strings that each follow their 32-bit length.
Value value_of_bytes(std::string_view name, std::string_view datatype, std::span<const int64_t> sizes,
                     std::string_view bytes);

// Calls visit(T{}) with the C++ type of the elements. False for float16, which has none.
template <class Visit>
bool visit_element_type(DType dtype, const Visit& visit) {
  const auto visit_one_of = [&](auto... zeros) {
    return ((dtype == dtype_of<decltype(zeros)>() && (visit(zeros), true)) || ...);
  };
  return visit_one_of(float{}, double{}, int64_t{}, int32_t{}, int16_t{}, int8_t{}, uint8_t{}, bool{});
}

}  // namespace oarlock::serving
