// Turns a request's raw column values into a model's feeds, by the rules that `oarlock train` read its files with.
#pragma once

#include "inference/value.h"
#include "io/columns.h"

namespace oarlock::inference {

// Beside a model's program. docs/train.md describes it.
inline constexpr std::string_view kColumnsName = "oarlock-columns.json";

// Thread-safe.
class RawColumns {
 public:
  // Throws Error unless the text holds rules that fill all the feeds.
  RawColumns(std::string_view json, std::span<const Port> feeds);

  // One for each column of a table. A model of name:value, libsvm or libffm text has the single input `line`.
  std::span<const Port> inputs() const { return inputs_; }
  // The values are in the order of `inputs`, and each has a string or a number for each row. Throws BadInput.
  std::vector<Tensor> feeds_from(std::span<const Value> values) const;

 private:
  void read_cells(std::span<const Names* const> cells, size_t& row, data::Samples& samples) const;
  void read_lines(const Names& lines, size_t& row, data::Samples& samples) const;

  std::vector<VarDesc> feeds_;
  data::Layout slots_;
  std::vector<data::Column> columns_;
  data::Spelling spelling_;
  data::Format lines_;  // Empty for a table.
  std::vector<Port> inputs_;
  std::vector<size_t> input_of_column_;
};

}  // namespace oarlock::inference
