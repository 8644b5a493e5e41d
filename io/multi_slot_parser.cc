#include "framework/error.h"
#include "io/parser.h"
#include "io/text.h"

namespace oarlock::data {
namespace {

std::string describe(std::string_view token) { return token.empty() ? "the end of the line" : excerpt(token); }

class MultiSlotParser : public Parser {
 public:
  explicit MultiSlotParser(Layout slots) : slots_(std::move(slots)) {}

  void parse(std::string_view line, Samples& samples) override {
    line = trim(line);
    if (line.empty()) return;
    samples.begin_record();
    for (const Slot& slot : slots_) {
      const int64_t count = take_count(line, slot);
      samples.begin_slot();
      for (int64_t i = 0; i < count; ++i) {
        if (slot.floating) {
          samples.add(take_number(line, slot, i, count));
        } else {
          samples.add(take_id(line, slot, i, count));
        }
      }
      samples.end_slot(slot);
    }
    if (!line.empty()) {
      fail("found {} after the last slot, expected the end of the line; is a count wrong, or a variable left out?",
           excerpt(trim(line)));
    }
    samples.end_record();
  }

 private:
  static int64_t take_count(std::string_view& rest, const Slot& slot) {
    int64_t count = 0;
    if (!take_digits(rest, count)) {
      const std::string_view token = next_token(rest);
      std::string_view digits = token;
      if (!take_digits(digits, count)) {
        fail("slot '{}': found {}, expected the number of its values", slot.name, describe(token));
      }
    }
    const auto size = static_cast<uint64_t>(count);
    if (slot.width != 0 ? size != slot.width : size > kMostSlotValues) Samples::refuse_count(slot, size);
    return count;
  }

  static float take_number(std::string_view& rest, const Slot& slot, int64_t index, int64_t count) {
    const std::string_view token = next_token(rest);
    float value = 0;
    if (!parse_number(token, value)) {
      fail("slot '{}', value {} of {}: found {}, expected a finite float32 number", slot.name, index + 1, count,
           describe(token));
    }
    return value;
  }

  static int64_t take_id(std::string_view& rest, const Slot& slot, int64_t index, int64_t count) {
    int64_t value = 0;
    if (take_digits(rest, value)) return value;
    const std::string_view token = next_token(rest);
    if (!parse_id(token, '.', value)) {
      fail("slot '{}', value {} of {}: found {}, expected a whole number that fits 64 bits", slot.name, index + 1,
           count, describe(token));
    }
    return value;
  }

  Layout slots_;
};

}  // namespace

Format multi_slot_format() {
  return [](const Layout& slots) { return std::make_unique<MultiSlotParser>(slots); };
}

}  // namespace oarlock::data
