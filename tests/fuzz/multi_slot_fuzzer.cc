#include "tests/fuzz/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace oarlock::data;
  if (size == 0) return 0;
  Layout slots;
  for (int i = 0; i <= (data[0] & 3) % 3; ++i) {
    slots.push_back({"slot", (data[0] >> (2 + 2 * i) & 1) != 0, (data[0] >> (3 + 2 * i) & 1) != 0 ? 2U : 0U});
  }
  parse_lines(multi_slot_format(), slots, {data + 1, size - 1});
  return 0;
}
