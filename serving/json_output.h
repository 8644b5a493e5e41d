// Writes the pieces of a JSON answer.
#pragma once

#include "serving/request.h"

namespace oarlock::serving {

// With its quotes. Bytes that are not UTF-8 are replaced.
std::string json_string(std::string_view text);

// One list of the elements, or lists nested by the tensor's shape. A float has the fewest digits that read back as the
// same value; NaN and the infinities, which JSON lacks, are null.
enum class Nesting { kFlat, kByShape };
void append_json(std::string& json, const Value& output, Nesting nesting);

}  // namespace oarlock::serving
