// What the fuzz targets share. In each, the first byte of the input picks the options and the rest is the text.
#pragma once

#include <cmath>
#include <cstdlib>

#include "framework/error.h"
#include "io/parser.h"

namespace oarlock::data {

inline void check(bool condition) {
  if (!condition) std::abort();
}

inline void check_record(std::span<const uint32_t> record, const Layout& slots) {
  check(record_size(record, slots) == record.size());
  for (const Slot& slot : slots) {
    const size_t words = record[0] * slot.value_words();
    for (size_t i = 1; slot.floating && i <= words; ++i) {
      float value = 0;
      std::memcpy(&value, &record[i], sizeof value);
      check(std::isfinite(value));
    }
    record = record.subspan(1 + words);
  }
}

// A line may be refused, and must then add nothing. Whatever is added must be a whole record of finite values.
inline void parse_lines(const Format& format, const Layout& slots, std::string_view text) {
  const std::unique_ptr<Parser> parser = format(slots);
  Samples samples;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size());
    const std::vector<char> copy(text.begin(), text.begin() + end);  // On its own, so that a read past it is caught.
    const std::string_view line(copy.data(), copy.size());
    text.remove_prefix(std::min(end + 1, text.size()));
    const size_t before = samples.size();
    try {
      parser->wants_header() ? parser->parse_header(line) : parser->parse(line, samples);
      check(samples.size() <= before + 1);
    } catch (const Error&) {
      check(samples.size() == before);
    }
  }
  for (size_t i = 0; i < samples.size(); ++i) check_record(samples[i], slots);
}

}  // namespace oarlock::data
