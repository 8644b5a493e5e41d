#include "serving/request.h"

namespace oarlock::serving {

void require_few_tensors(size_t count) {
  constexpr size_t kMost = 4096;
  require<BadInput>(count <= kMost, "a request may list {} inputs, and as many outputs, at most", kMost);
}

void require_supported(std::string_view parameter) {
  require<BadInput>(parameter != "shared_memory_region" && parameter != "classification",
                    "the parameter {} is not supported", parameter);
}

}  // namespace oarlock::serving
