// Applies a column's rule to a cell.
#pragma once

#include <bitset>

#include "io/columns.h"

namespace oarlock::data {

class CellReader {
 public:
  // `index` is the column's place in the format's list. Throws if the rule cannot fill the slot.
  CellReader(Column column, size_t index, const Slot& slot, Spelling spelling);

  const Column& column() const { return column_; }
  size_t index() const { return index_; }
  // Adds the cell's values to the slot that is being written. The cell has no blanks around it.
  void read(std::string_view cell, Samples& samples);

 private:
  bool is_missing(std::string_view cell) const;
  double number(std::string_view cell) const;
  int64_t bucket(double value) const;
  int64_t category(std::string_view cell);
  bool label(std::string_view cell);
  int64_t hashed(const void* bytes, size_t size) const;
  [[noreturn]] void refuse(std::string_view cell, std::string_view expected) const;

  Column column_;
  size_t index_;
  bool floating_;
  Spelling spelling_;
  std::bitset<256> missing_initials_;
  uint64_t seed_;
  int64_t missing_id_;
  std::string lowered_;
};

// For each slot, the readers of the columns that fill it. Throws if a slot has none.
std::vector<std::vector<CellReader>> cell_readers(const std::vector<Column>& columns, const Layout& slots,
                                                  const Spelling& spelling);

}  // namespace oarlock::data
