#include <algorithm>
#include <unordered_map>

#include "framework/error.h"
#include "io/cell_reader.h"
#include "io/text.h"

namespace oarlock::data {
namespace {

// Sorts the tokens of a line into the columns that are read, then applies the rules slot by slot.
class PairParser : public Parser {
 public:
  PairParser(const std::vector<Column>& columns, PairSyntax syntax, const Spelling& spelling, const Layout& slots)
      : syntax_(syntax), slots_(slots), readers_(cell_readers(columns, slots, spelling)), cells_of_(columns.size()) {
    for (const std::vector<CellReader>& readers : readers_) {
      for (const CellReader& reader : readers) {
        check_name(reader.column().name);
        cells_of_[reader.index()] = &cells_[reader.column().name];
      }
    }
    label_ = find("label");
    field_ = find("field");
    index_ = find("index");
    value_ = find("value");
  }

  void parse(std::string_view line, Samples& samples) override {
    require_text(line);
    line = trim(syntax_ == PairSyntax::kNamed ? line : line.substr(0, line.find('#')));
    if (line.empty()) return;
    for (auto& [name, cells] : cells_) cells.clear();
    for (size_t number = 1; !line.empty(); ++number) sort_token(next_token(line), number);

    samples.begin_record();
    for (size_t i = 0; i < slots_.size(); ++i) {
      samples.begin_slot();
      for (CellReader& reader : readers_[i]) {
        const Cells& cells = *cells_of_[reader.index()];
        for (const std::string_view cell : cells) reader.read(cell, samples);
        // A slot of any length simply stays empty. Elsewhere an absent name is an empty cell.
        if (cells.empty() && (slots_[i].width != 0 || reader.column().rule == Rule::kLabel)) reader.read({}, samples);
      }
      samples.end_slot(slots_[i]);
    }
    samples.end_record();
  }

 private:
  using Cells = std::vector<std::string_view>;

  void check_name(std::string_view name) const {
    if (syntax_ == PairSyntax::kNamed || name == "label" || name == "index" || name == "value") return;
    if (syntax_ == PairSyntax::kLibsvm) {
      return require(name == "qid", "libsvm text has the columns label, qid, index and value, but no '{}'", name);
    }
    require(name == "field" || is_index(name.substr(0, name.size() - (name.ends_with(".value") ? 6 : 0))),
            "libffm text has the columns label, field, index and value, and such as 7 and 7.value, but no '{}'", name);
  }

  static bool is_index(std::string_view text) {
    return !text.empty() && std::all_of(text.begin(), text.end(), is_digit);
  }

  // Takes the text before the next colon off the front.
  static bool take_part(std::string_view& rest, std::string_view& part) {
    const size_t colon = rest.find(':');
    if (colon == std::string_view::npos || colon == 0) return false;
    part = rest.substr(0, colon);
    rest.remove_prefix(colon + 1);
    return true;
  }

  Cells* find(std::string_view name, std::string_view suffix = {}) {
    const auto found = cells_.find(key_.assign(name).append(suffix));
    return found == cells_.end() ? nullptr : &found->second;
  }

  static void add(Cells* cells, std::string_view cell) {
    if (cells != nullptr) cells->push_back(cell);
  }

  void sort_token(std::string_view token, size_t number) {
    std::string_view value = token;
    std::string_view name;
    const bool paired = take_part(value, name);
    if (syntax_ == PairSyntax::kNamed) {
      if (!paired) refuse(token, number, "name:value");
      return add(find(name), value);
    }
    if (!paired && number == 1) return add(label_, token);
    std::string_view index = name;
    if (syntax_ == PairSyntax::kLibsvm) {
      if (name == "qid") return add(find(name), value);
      if (!is_index(index) || !is_value(value)) refuse(token, number, "index:value");
    } else {
      if (!is_index(name) || !take_part(value, index) || !is_index(index) || !is_value(value)) {
        refuse(token, number, "field:index:value");
      }
      add(field_, name);
      add(find(name), index);
      add(find(name, ".value"), value);
    }
    add(index_, index);
    add(value_, value);
  }

  static bool is_value(std::string_view text) { return !text.empty() && text.find(':') == std::string_view::npos; }

  [[noreturn]] static void refuse(std::string_view token, size_t number, std::string_view expected) {
    fail("item {}: found {}, expected {}", number, excerpt(token), expected);
  }

  PairSyntax syntax_;
  Layout slots_;
  std::vector<std::vector<CellReader>> readers_;
  std::unordered_map<std::string, Cells> cells_;  // The current line's, by name.
  std::vector<Cells*> cells_of_;                  // By column.
  Cells* label_ = nullptr;
  Cells* field_ = nullptr;
  Cells* index_ = nullptr;
  Cells* value_ = nullptr;
  std::string key_;
};

}  // namespace

Format pair_format(std::vector<Column> columns, PairSyntax syntax, const Spelling& spelling) {
  return [columns = std::move(columns), syntax, spelling](const Layout& slots) {
    return std::make_unique<PairParser>(columns, syntax, spelling, slots);
  };
}

}  // namespace oarlock::data
