// Formats whose values have names, and the rules that turn each named value into a slot's. docs/data.md defines the
// hashes and buckets, which saved models depend on.
#pragma once

#include <string>
#include <vector>

#include "io/parser.h"

namespace oarlock::data {

enum class Rule { kIgnore, kNumber, kBucket, kCategory, kList, kId, kLabel, kWeight };
Rule rule_named(std::string_view name);  // As Python spells it. Throws if there is none.

struct Column {
  std::string name;
  Rule rule = Rule::kIgnore;
  std::string slot;  // Columns of one slot fill it in their order here. If no such slot is read, the column is not.

  // kNumber.
  double fill = 0;   // Stands for a missing cell.
  bool log = false;  // Gives sign(x) * ln(1 + |x|).
  // kBucket: ascending. Without them, buckets grow with the square of the logarithm.
  std::vector<double> boundaries;
  // kBucket, kCategory and kList give offset + hash % size, or offset + hash if size is 0.
  std::string salt;
  uint64_t size = 0;
  int64_t offset = 0;
  bool ignore_case = false;
  char separator = '|';  // kList.
};

// How the cells of a file are spelled.
struct Spelling {
  char decimal = '.';
  std::vector<std::string> missing;  // Words that mean the same as an empty cell.
};

struct DelimitedOptions {
  char delimiter = '\t';
  int skip_lines = 0;   // A title above the header, or above the first row.
  bool header = false;  // With one, columns are found by name, in any letter case. Without, by position.
  bool ragged = false;  // Rows may lack cells at their ends, which are then empty.
};

// Neighbouring columns with the same name, unless it is empty, read the same cell.
// CSV and its kin, with quoting as in RFC 4180, except that a cell cannot hold a line break.
Format delimited_format(std::vector<Column> columns, const DelimitedOptions& options, const Spelling& spelling);

enum class PairSyntax {
  kNamed,   // name:value ... The names are the columns, and may repeat.
  kLibsvm,  // label index:value ... The columns are "label", "qid", "index" and "value".
  kLibffm,  // label field:index:value ... Also "field", and for one field's share such as "7" and "7.value".
};

Format pair_format(std::vector<Column> columns, PairSyntax syntax, const Spelling& spelling);

}  // namespace oarlock::data
