#include "io/cell_reader.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "framework/error.h"
#include "io/text.h"

namespace oarlock::data {

static_assert(std::endian::native == std::endian::little, "buckets are hashed as little-endian bytes");

namespace {

// Most numbers in click logs are small counts, whose logarithms are kept.
double logarithm(double x) {
  static const auto known = [] {
    std::array<double, 1024> logs{};
    for (size_t i = 1; i < logs.size(); ++i) logs[i] = std::log(static_cast<double>(i));
    return logs;
  }();
  const auto whole = static_cast<int>(std::min(x, known.size() - 1.0));
  return whole == x ? known[whole] : std::log(x);
}

}  // namespace

Rule rule_named(std::string_view name) {
  constexpr std::array<std::string_view, 8> kNames = {"ignore", "number", "bucket", "category",
                                                      "list",   "id",     "label",  "weight"};
  const auto* found = std::ranges::find(kNames, name);
  require(found != kNames.end(), "{} is no rule for a column", excerpt(name));
  return static_cast<Rule>(found - kNames.begin());
}

CellReader::CellReader(Column column, size_t index, const Slot& slot, Spelling spelling)
    : column_(std::move(column)),
      index_(index),
      floating_(slot.floating),
      spelling_(std::move(spelling)),
      seed_(XXH3_64bits(column_.salt.data(), column_.salt.size())),
      missing_id_(hashed("", 0)) {
  const bool gives_floats = column_.rule == Rule::kNumber || column_.rule == Rule::kWeight;
  require(column_.rule == Rule::kLabel || gives_floats == slot.floating,
          "column '{}' gives {} values, but the variable '{}' is {}", column_.name, gives_floats ? "float32" : "int64",
          slot.name, slot.floating ? "float32" : "int64");
  require(std::is_sorted(column_.boundaries.begin(), column_.boundaries.end()),
          "the boundaries of column '{}' must ascend", column_.name);
  require(std::abs(column_.fill) <= std::numeric_limits<float>::max(),
          "the value for the missing cells of column '{}' must be finite", column_.name);
  for (const std::string& word : spelling_.missing) missing_initials_.set(static_cast<unsigned char>(word.c_str()[0]));
}

void CellReader::read(std::string_view cell, Samples& samples) {
  const bool missing = is_missing(cell);
  switch (column_.rule) {
    case Rule::kIgnore:
      return;
    case Rule::kNumber: {
      const double value = missing ? column_.fill : number(cell);
      return samples.add(
          static_cast<float>(column_.log ? std::copysign(logarithm(1 + std::abs(value)), value) : value));
    }
    case Rule::kBucket: {
      if (missing) return samples.add(missing_id_);
      const int64_t key = bucket(number(cell));
      return samples.add(hashed(&key, sizeof key));
    }
    case Rule::kCategory:
      return samples.add(missing ? missing_id_ : category(cell));
    case Rule::kList:
      while (!missing && !cell.empty()) {
        const size_t end = std::min(cell.find(column_.separator), cell.size());
        if (const std::string_view item = trim(cell.substr(0, end)); !item.empty()) samples.add(category(item));
        cell.remove_prefix(std::min(end + 1, cell.size()));
      }
      return;
    case Rule::kId: {
      int64_t id = 0;
      if (!parse_id(cell, spelling_.decimal, id)) refuse(cell, "a whole number that fits 64 bits");
      return samples.add(id);
    }
    case Rule::kLabel:
      return floating_ ? samples.add(label(cell) ? 1.0F : 0.0F) : samples.add(int64_t{label(cell) ? 1 : 0});
    case Rule::kWeight: {
      const double weight = missing ? 1 : number(cell);
      if (weight < 0) refuse(cell, "a weight of 0 or more");
      return samples.add(static_cast<float>(weight));
    }
  }
}

[[gnu::always_inline]] inline bool CellReader::is_missing(std::string_view cell) const {
  return cell.empty() ||
         (missing_initials_[static_cast<unsigned char>(cell[0])] &&
          std::find(spelling_.missing.begin(), spelling_.missing.end(), cell) != spelling_.missing.end());
}

double CellReader::number(std::string_view cell) const {
  int64_t whole = 0;
  if (std::string_view rest = cell; take_digits(rest, whole) && rest.empty()) return static_cast<double>(whole);
  double value = 0;
  if (!parse_number(cell, spelling_.decimal, value)) [[unlikely]] {
    refuse(cell, fmt::format("a finite float32 number, with '{}' as its decimal mark and no other", spelling_.decimal));
  }
  return value;
}

int64_t CellReader::bucket(double value) const {
  const std::vector<double>& bounds = column_.boundaries;
  if (!bounds.empty()) return std::upper_bound(bounds.begin(), bounds.end(), value) - bounds.begin();
  if (std::abs(value) <= 2) return static_cast<int64_t>(std::floor(value));
  const double log = logarithm(std::abs(value));
  const int64_t step = 2 + static_cast<int64_t>(log * log);
  return value < 0 ? -step : step;
}

[[gnu::always_inline]] inline int64_t CellReader::category(std::string_view cell) {
  if (cell.back() == '0') cell = without_zero_fraction(cell, spelling_.decimal);
  if (column_.ignore_case) {
    // Letters with this bit clear are capitals. Most cells have none, and need no copy.
    unsigned capitals = 0;
    for (const char c : cell) capitals |= static_cast<unsigned>(c) & ~(static_cast<unsigned>(c) << 1U);
    if ((capitals & 0x40U) != 0) {
      lower_ascii(lowered_.assign(cell));
      cell = lowered_;
    }
  }
  return hashed(cell.data(), cell.size());
}

bool CellReader::label(std::string_view cell) {
  if (cell == "0" || cell == "1") return cell == "1";
  double value = 0;
  if (parse_number(cell, spelling_.decimal, value) && (value == 0 || std::abs(value) == 1)) return value == 1;
  lower_ascii(lowered_.assign(cell));
  if (lowered_ == "true" || lowered_ == "yes") return true;
  if (lowered_ == "false" || lowered_ == "no") return false;
  refuse(cell, "a label: 1, true or yes, or else 0, -1, false or no");
}

[[gnu::flatten]] int64_t CellReader::hashed(const void* bytes, size_t size) const {
  const uint64_t hash = XXH3_64bits_withSeed(bytes, size, seed_);
  return static_cast<int64_t>(static_cast<uint64_t>(column_.offset) + (column_.size == 0 ? hash : hash % column_.size));
}

void CellReader::refuse(std::string_view cell, std::string_view expected) const {
  fail("column '{}': found {}, expected {}", column_.name, cell.empty() ? "nothing" : excerpt(cell), expected);
}

std::vector<std::vector<CellReader>> cell_readers(const std::vector<Column>& columns, const Layout& slots,
                                                  const Spelling& spelling) {
  std::vector<std::vector<CellReader>> readers;
  for (const Slot& slot : slots) {
    std::vector<CellReader>& own = readers.emplace_back();
    for (size_t i = 0; i < columns.size(); ++i) {
      if (columns[i].rule != Rule::kIgnore && columns[i].slot == slot.name)
        own.emplace_back(columns[i], i, slot, spelling);
    }
    require(!own.empty(), "no column fills the variable '{}'; name it as the slot of one", slot.name);
  }
  return readers;
}

}  // namespace oarlock::data
