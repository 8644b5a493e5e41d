#include "io/columns.h"
#include "tests/fuzz/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace oarlock::data;
  if (size == 0) return 0;
  const auto bit = [&](int index) { return (data[0] >> index & 1) != 0; };
  const std::vector<Column> columns = {
      {.name = "y", .rule = Rule::kLabel, .slot = "label"},
      {.name = "n", .rule = Rule::kNumber, .slot = "dense", .log = bit(7)},
      {.name = "b", .rule = Rule::kBucket, .slot = "ids", .size = 10},
      {.name = "c", .rule = Rule::kCategory, .slot = "ids", .offset = INT64_MAX, .ignore_case = bit(7)},
      {.name = "l", .rule = Rule::kList, .slot = "ids", .size = 1000},
      {.name = "x"},
      {.name = "q", .rule = Rule::kBucket, .slot = "ids", .boundaries = {0, 1.5}},
      {.name = "w", .rule = Rule::kWeight, .slot = "dense"},
      {.name = "i", .rule = Rule::kId, .slot = "id"},
  };
  Layout slots = {{"dense", true, 2}, {"ids", false, 0}};
  if (bit(6)) slots.insert(slots.end(), {{"label", bit(7), 1}, {"id", false, 1}});
  const DelimitedOptions options{(bit(5) ? "\t,;\x01" : "\t,; ")[data[0] & 3], bit(2) ? 1 : 0, bit(3), bit(4)};
  parse_lines(delimited_format(columns, options, {bit(5) ? ',' : '.', {"NA", "\\N"}}), slots, {data + 1, size - 1});
  return 0;
}
