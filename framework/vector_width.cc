#include "framework/vector_width.h"

#include <cstdlib>
#include <string_view>

namespace oarlock {

bool use_avx512() {
#if defined(__x86_64__)
  static const bool kUsed = [] {
    const char* choice = std::getenv("OARLOCK_AVX512");
    return (choice == nullptr || std::string_view(choice) != "0") && __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw");
  }();
  return kUsed;
#else
  return false;
#endif
}

}  // namespace oarlock
