#include "framework/random.h"

#include <xxhash.h>

namespace oarlock {

uint64_t hash_name(std::string_view name) { return XXH3_64bits(name.data(), name.size()); }

}  // namespace oarlock
