#include "inference/raw_columns.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>

#include "io/batch_writer.h"
#include "io/cell_reader.h"
#include "io/text.h"

namespace oarlock::inference {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;
constexpr size_t kMostBytes = size_t{64} << 20;
constexpr int kMostNesting = 8;
// Beyond this a float32 has lost digits, so it cannot name the category that was meant.
constexpr float kLargestExactFloat = 0x1p24F;

data::Column read_column(const Json& column) {
  const std::string separator = column.at("separator");
  require(separator.size() == 1, "a separator must be one character");
  return {column.at("name"),   data::rule_named(column.at("rule").get<std::string>()),
          column.at("slot"),   column.at("fill"),
          column.at("log"),    column.at("boundaries"),
          column.at("salt"),   column.at("size"),
          column.at("offset"), column.at("ignore_case"),
          separator[0]};
}

data::PairSyntax syntax_named(const std::string& kind) {
  if (kind == "named_values") return data::PairSyntax::kNamed;
  require(kind == "libsvm" || kind == "libffm", "{} is no kind of format", quoted_name(kind));
  return kind == "libsvm" ? data::PairSyntax::kLibsvm : data::PairSyntax::kLibffm;
}

Port text_port(const std::string& name) { return {.name = name, .meta = {DType::kUInt8, {kUnknown}}, .text = true}; }

template <class T>
Names spelled(const Tensor& tensor) {
  Names cells;
  for (const T number : std::span(tensor.data<T>(), static_cast<size_t>(tensor.count()))) {
    cells.push_back(std::isnan(number) ? "" : fmt::format("{}", number));
  }
  return cells;
}

// Numbers take the way of text, so that they meet exactly the rules that a file's cells did.
Names spelled(const Port& port, const Tensor& tensor, bool names_things) {
  require<BadInput>(tensor.initialized(), "the input '{}' has no value", port.name);
  if (tensor.dtype() == DType::kInt64) return spelled<int64_t>(tensor);
  if (tensor.dtype() == DType::kInt32) return spelled<int32_t>(tensor);
  if (tensor.dtype() == DType::kFloat64) return spelled<double>(tensor);
  require<BadInput>(tensor.dtype() == DType::kFloat32,
                    "the input '{}' is {}, but a column takes strings, int32, int64, float32 or float64", port.name,
                    tensor.meta());
  const std::span numbers(tensor.data<float>(), static_cast<size_t>(tensor.count()));
  require<BadInput>(
      !names_things ||
          std::ranges::none_of(numbers, [](float number) { return std::abs(number) > kLargestExactFloat; }),
      "the input '{}' is a category, and float32 has too few digits for its values; send strings or integers",
      port.name);
  return spelled<float>(tensor);
}

}  // namespace

RawColumns::RawColumns(std::string_view json, std::span<const Port> feeds) {
  for (const Port& feed : feeds) feeds_.push_back({.name = feed.name, .meta = feed.meta});
  try {
    require(json.size() <= kMostBytes, "it has more than {} MiB", kMostBytes >> 20);
    const Json rules = Json::parse(json, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
      require(depth <= kMostNesting, "it is nested more than {} deep", kMostNesting);
      return true;
    });
    const int version = rules.at("format");
    require(version == kVersion, "it has format {}, and this Oarlock reads {}", version, kVersion);
    for (const Json& column : rules.at("columns")) columns_.push_back(read_column(column));
    spelling_.missing = rules.at("missing");
    slots_ = data::layout_of(feeds_);
    require(!slots_.empty(), "the model has no feeds");
    data::cell_readers(columns_, slots_, spelling_);
    if (rules.at("kind") != "delimited") {
      lines_ = data::pair_format(columns_, syntax_named(rules.at("kind")), spelling_);
      lines_(slots_);
      inputs_.push_back(text_port("line"));
      return;
    }
  } catch (const std::exception& error) {
    fail("{} does not describe the model's columns: {}", kColumnsName, error.what());
  }
  for (const data::Column& column : columns_) {
    input_of_column_.push_back(std::ranges::find(inputs_, column.name, &Port::name) - inputs_.begin());
    if (input_of_column_.back() == inputs_.size()) inputs_.push_back(text_port(column.name));
  }
}

std::vector<Tensor> RawColumns::feeds_from(std::span<const Value> values) const {
  std::vector<bool> is_category(inputs_.size());
  for (size_t i = 0; i < input_of_column_.size(); ++i) {
    const data::Rule rule = columns_[i].rule;
    if (rule != data::Rule::kNumber && rule != data::Rule::kBucket) is_category[input_of_column_[i]] = true;
  }
  std::deque<Names> numbers;
  std::vector<const Names*> cells;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Value& value = values[i];
    const std::string& name = inputs_[i].name;
    cells.push_back(value.strings ? &value.strings->items
                                  : &numbers.emplace_back(spelled(inputs_[i], value.tensor, is_category[i])));
    const Shape& shape = value.strings ? value.strings->shape : value.tensor.shape();
    require<BadInput>(
        !cells[i]->empty() && shape.rank() > 0 && shape[0] == std::ssize(*cells[i]) && !value.tensor.lod(),
        "the input '{}' has the shape {}, but the model takes one value for each row, with no LoD", name, shape);
    require<BadInput>(cells[i]->size() == cells[0]->size(), "the input '{}' has {} rows, but '{}' has {}", name,
                      cells[i]->size(), inputs_[0].name, cells[0]->size());
  }

  data::Samples samples;
  size_t row = 0;
  try {
    if (lines_) {
      read_lines(*cells[0], row, samples);
    } else {
      read_cells(cells, row, samples);
    }
  } catch (const Error& error) {
    fail<BadInput>("element {} of the inputs: {}", row, error.what());
  }
  std::vector<data::Record> records;
  for (size_t i = 0; i < samples.size(); ++i) records.push_back(samples[i].data());
  std::vector<Tensor> feeds(feeds_.size());
  std::vector<Tensor*> places;
  for (Tensor& feed : feeds) places.push_back(&feed);
  data::BatchWriter(feeds_).write(records, places);
  return feeds;
}

void RawColumns::read_cells(std::span<const Names* const> cells, size_t& row, data::Samples& samples) const {
  auto readers = data::cell_readers(columns_, slots_, spelling_);
  for (; row < cells[0]->size(); ++row) {
    samples.begin_record();
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      samples.begin_slot();
      for (data::CellReader& reader : readers[slot]) {
        reader.read(data::trim((*cells[input_of_column_[reader.index()]])[row]), samples);
      }
      samples.end_slot(slots_[slot]);
    }
    samples.end_record();
  }
}

void RawColumns::read_lines(const Names& lines, size_t& row, data::Samples& samples) const {
  const std::unique_ptr<data::Parser> parser = lines_(slots_);
  for (; row < lines.size(); ++row) {
    std::string_view line = lines[row];
    while (line.ends_with('\n') || line.ends_with('\r')) line.remove_suffix(1);
    parser->parse(line, samples);
    require(samples.size() > row, "the line is blank");
  }
}

}  // namespace oarlock::inference
