// Python's bytes. Whatever need not be UTF-8, such as a path, crosses as these.
#pragma once

#include <string>
#include <string_view>

#include "python/bindings/module.h"

namespace oarlock::python {

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline std::string string_of(const nb::bytes& bytes) { return std::string(view_of(bytes)); }
inline nb::bytes to_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

}  // namespace oarlock::python
