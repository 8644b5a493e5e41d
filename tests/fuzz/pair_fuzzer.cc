#include "io/columns.h"
#include "tests/fuzz/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace oarlock::data;
  if (size == 0) return 0;
  const auto bit = [&](int index) { return (data[0] >> index & 1) != 0; };
  const auto syntax = static_cast<PairSyntax>((data[0] & 3) % 3);
  std::vector<Column> columns = {
      {.name = "label", .rule = Rule::kLabel, .slot = "label"},
      {.name = "index", .rule = bit(2) ? Rule::kId : Rule::kCategory, .slot = "ids", .size = 100},
      {.name = "value", .rule = Rule::kNumber, .slot = "values", .log = bit(3)},
  };
  if (syntax == PairSyntax::kLibsvm) {
    columns.push_back({.name = "qid", .rule = Rule::kId, .slot = "ids"});
  } else {
    columns.push_back({.name = "field", .rule = Rule::kBucket, .slot = "ids"});
    columns.push_back({.name = "7", .rule = Rule::kList, .slot = "ids", .ignore_case = true});
    columns.push_back({.name = "7.value", .rule = Rule::kWeight, .slot = "values"});
  }
  Layout slots = {{"ids", false, 0}, {"values", true, bit(4) ? 2U : 0U}};
  if (bit(5)) slots.push_back({"label", bit(6), 1});
  parse_lines(pair_format(columns, syntax, {'.', {"NA"}}), slots, {data + 1, size - 1});
  return 0;
}
