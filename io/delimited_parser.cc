#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <bit>

#include "framework/error.h"
#include "io/cell_reader.h"
#include "io/text.h"

namespace oarlock::data {
namespace {

constexpr size_t kMostCells = size_t{1} << 20;
constexpr size_t kStride = 64;

// A bit for each of up to kStride bytes.
struct Marks {
  uint64_t delimiters = 0;
  uint64_t special = 0;  // Quotes, blanks, control characters, and what is not ASCII.
};

Marks marks_of(std::string_view text, char delimiter) {
  Marks marks;
  size_t at = 0;
#ifdef __SSE2__
  for (; at < text.size() && text.size() >= 16; at += 16) {
    const size_t first = std::min(at, text.size() - 16);  // The last 16 bytes may overlap those before.
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(text.data() + first));
    const auto bits = [&](__m128i matches) { return static_cast<uint64_t>(_mm_movemask_epi8(matches)) << first; };
    marks.delimiters |= bits(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(delimiter)));
    marks.special |= bits(_mm_cmplt_epi8(bytes, _mm_set1_epi8('"' + 1)));
  }
#endif
  for (; at < text.size(); ++at) {
    marks.delimiters |= static_cast<uint64_t>(text[at] == delimiter) << at;
    marks.special |= static_cast<uint64_t>(static_cast<signed char>(text[at]) <= '"') << at;
  }
  return marks;
}

// Cuts lines into cells, without their quotes or the blanks around them.
class Splitter {
 public:
  explicit Splitter(char delimiter) : delimiter_(delimiter) {}

  // The cells last until the next call.
  std::span<const std::string_view> split(std::string_view line) {
    count_ = 0;
    if (!split_plain(line)) {
      count_ = 0;
      require_text(with_tabs(line));
      split_carefully(line);
    }
    return {cells_.data(), count_};
  }

 private:
  [[gnu::always_inline]] void add(std::string_view cell) {
    if (count_ == cells_.size()) [[unlikely]] {
      require(count_ < kMostCells, "found more cells than the limit of {}", kMostCells);
      cells_.resize(std::max<size_t>(64, 2 * count_));
    }
    cells_[count_++] = cell;
  }

  // The delimiter may be a control character, as in Hive's files.
  std::string_view with_tabs(std::string_view line) {
    if (delimiter_ >= ' ' || delimiter_ == '\t') return line;
    std::ranges::replace(unquoted_.assign(line), delimiter_, '\t');
    return unquoted_;
  }

  // Gives up at a quote, a blank, or anything but printable ASCII.
  bool split_plain(std::string_view line) {
    const char* const text = line.data();
    size_t start = 0;
    for (size_t at = 0; at < line.size(); at += kStride) {
      Marks marks = marks_of(line.substr(at, kStride), delimiter_);
      if ((marks.special & ~marks.delimiters) != 0) return false;
      for (; marks.delimiters != 0; marks.delimiters &= marks.delimiters - 1) {
        const size_t end = at + std::countr_zero(marks.delimiters);
        add({text + start, end - start});
        start = end + 1;
      }
    }
    add(line.substr(start));
    return true;
  }

  void split_carefully(std::string_view rest) {
    unquoted_.clear();
    unquoted_.reserve(rest.size());  // Cells point into it, so it must not move.
    while (true) {
      skip_blanks(rest);
      if (rest.starts_with('"')) {
        add(trim(take_quoted(rest)));
        skip_blanks(rest);
        if (!rest.empty() && rest[0] != delimiter_) {
          fail(
              "cell {}: found {} after the closing quote, expected the delimiter; a quote inside a cell is written "
              "twice",
              count_, excerpt(rest));
        }
      } else {
        const size_t end = std::min(rest.find(delimiter_), rest.size());
        add(trim(rest.substr(0, end)));
        rest.remove_prefix(end);
      }
      if (rest.empty()) return;
      rest.remove_prefix(1);
    }
  }

  void skip_blanks(std::string_view& rest) const {
    while (!rest.empty() && is_blank(rest[0]) && rest[0] != delimiter_) rest.remove_prefix(1);
  }

  std::string_view take_quoted(std::string_view& rest) {
    const size_t start = unquoted_.size();
    while (true) {
      const size_t quote = rest.find('"', 1);
      require(quote != std::string_view::npos,
              "cell {}: found the end of the line, expected a closing quote; a cell cannot hold a line break",
              count_ + 1);
      unquoted_ += rest.substr(1, quote - 1);
      rest.remove_prefix(quote + 1);
      if (!rest.starts_with('"')) return std::string_view(unquoted_).substr(start);
      unquoted_ += '"';
    }
  }

  char delimiter_;
  std::vector<std::string_view> cells_;
  size_t count_ = 0;
  std::string unquoted_;
};

bool all_empty(std::span<const std::string_view> cells) {
  return std::all_of(cells.begin(), cells.end(), [](std::string_view cell) { return cell.empty(); });
}

std::string lowered(std::string_view name) {
  std::string text(trim(name));
  lower_ascii(text);
  return text;
}

class DelimitedParser : public Parser {
 public:
  DelimitedParser(const std::vector<Column>& columns, const DelimitedOptions& options, const Spelling& spelling,
                  const Layout& slots)
      : options_(options),
        slots_(slots),
        readers_(cell_readers(columns, slots, spelling)),
        splitter_(options.delimiter),
        places_(columns.size()),
        titles_left_(options.skip_lines),
        header_left_(options.header) {
    require(options.delimiter != '"', "the delimiter cannot be the quote");
    for (size_t i = 0; i < columns.size(); ++i) {
      const bool same_cell = i > 0 && !columns[i].name.empty() && columns[i].name == columns[i - 1].name;
      places_[i] = same_cell ? width_ - 1 : width_++;
    }
  }

  bool wants_header() const override { return titles_left_ > 0 || header_left_; }

  void parse_header(std::string_view line) override {
    if (titles_left_ > 0) {
      --titles_left_;
      return;
    }
    std::span<const std::string_view> cells = splitter_.split(line);
    while (!cells.empty() && cells.back().empty()) cells = cells.first(cells.size() - 1);
    if (cells.empty()) return;
    std::vector<std::string> names;
    for (const std::string_view cell : cells) names.push_back(lowered(cell));
    for (const std::vector<CellReader>& readers : readers_) {
      for (const CellReader& reader : readers) places_[reader.index()] = find(names, reader.column().name, line);
    }
    width_ = names.size();
    header_left_ = false;
  }

  void parse(std::string_view line, Samples& samples) override {
    const std::span<const std::string_view> cells = splitter_.split(line);
    if (all_empty(cells)) return;
    if (cells.size() != width_) [[unlikely]] {
      check_width(cells);
    }
    samples.begin_record();
    for (size_t i = 0; i < slots_.size(); ++i) {
      samples.begin_slot();
      for (CellReader& reader : readers_[i]) {
        const size_t place = places_[reader.index()];
        reader.read(place < cells.size() ? cells[place] : std::string_view(), samples);
      }
      samples.end_slot(slots_[i]);
    }
    samples.end_record();
  }

 private:
  size_t find(const std::vector<std::string>& names, const std::string& name, std::string_view line) const {
    const std::string wanted = lowered(name);
    const auto found = std::find(names.begin(), names.end(), wanted);
    if (found == names.end()) {
      fail("found no column '{}' in the header {}, split at {} into {}; if that is wrong, set delimiter or skip_lines",
           name, excerpt(line), delimiter_name(), names.size());
    }
    require(std::find(found + 1, names.end(), wanted) == names.end(), "the header names column '{}' twice", name);
    return found - names.begin();
  }

  void check_width(std::span<const std::string_view> cells) const {
    const bool longer = cells.size() > width_;
    if (longer ? all_empty(cells.subspan(width_)) : options_.ragged) return;
    fail("found {} cells between {}, expected {}; {}", cells.size(), delimiter_name(), width_,
         longer ? "a cell that holds the delimiter needs quotes"
                : "the row is cut short, or the format must be ragged to allow that");
  }

  std::string delimiter_name() const { return options_.delimiter == '\t' ? "tabs" : excerpt({&options_.delimiter, 1}); }

  DelimitedOptions options_;
  Layout slots_;
  std::vector<std::vector<CellReader>> readers_;
  Splitter splitter_;
  std::vector<size_t> places_;  // Where each column stands in a row.
  size_t width_ = 0;
  int titles_left_;
  bool header_left_;
};

}  // namespace

Format delimited_format(std::vector<Column> columns, const DelimitedOptions& options, const Spelling& spelling) {
  return [columns = std::move(columns), options, spelling](const Layout& slots) {
    return std::make_unique<DelimitedParser>(columns, options, spelling, slots);
  };
}

}  // namespace oarlock::data
