#include "io/text.h"

#include <fast_float/fast_float.h>

#include <charconv>
#include <cmath>
#include <limits>

#include "framework/error.h"

namespace oarlock::data {
namespace {

// libsvm files mark their positive labels so, and from_chars takes no plus sign.
std::string_view without_plus(std::string_view text) {
  if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
  return text;
}

template <class T>
bool parse_real(std::string_view text, char decimal, T& value) {
  text = without_plus(text);
  const char* const end = text.data() + text.size();
  const fast_float::parse_options options(fast_float::chars_format::general, decimal);
  const auto result = fast_float::from_chars_advanced(text.data(), end, value, options);
  return result.ec == std::errc() && result.ptr == end && std::abs(value) <= std::numeric_limits<float>::max();
}

template <class T>
bool parse_integer(std::string_view text, T& value) {
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  return result.ec == std::errc() && result.ptr == end;
}

// The length of the UTF-8 sequence that starts the text, or 0 if there is none.
size_t sequence_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t length = lead < 0x80 ? 1 : lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf5 ? 4 : 0;
  if (length > text.size()) return 0;
  for (size_t i = 1; i < length; ++i) {
    if ((static_cast<unsigned char>(text[i]) & 0xc0) != 0x80) return 0;
  }
  return length;
}

}  // namespace

std::string_view without_zero_fraction(std::string_view text, char decimal) {
  size_t end = text.size();
  while (end > 0 && text[end - 1] == '0') --end;
  if (end == text.size() || end < 2 || text[end - 1] != decimal) return text;
  const std::string_view whole = text.substr(0, end - 1);
  const size_t first = whole[0] == '-' && whole.size() > 1 ? 1 : 0;
  return whole.find_first_not_of("0123456789", first) == std::string_view::npos ? whole : text;
}

bool parse_number(std::string_view text, char decimal, double& value) { return parse_real(text, decimal, value); }

bool parse_number(std::string_view text, float& value) { return parse_real(text, '.', value); }

bool parse_id(std::string_view text, char decimal, int64_t& value) {
  uint64_t bits = 0;
  if (!parse_integer(text, bits)) {
    text = without_zero_fraction(without_plus(text), decimal);
    if (text.starts_with('-')) return parse_integer(text, value);
    if (!parse_integer(text, bits)) return false;
  }
  value = static_cast<int64_t>(bits);
  return true;
}

void lower_ascii(std::string& text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

void require_text(std::string_view line) {
  for (size_t at = 0; at < line.size();) {
    const auto byte = static_cast<unsigned char>(line[at]);
    require(byte >= ' ' || byte == '\t',
            "found the control character 0x{:02x} at byte {}, expected text; is the file binary, or UTF-16 without a "
            "byte-order mark?",
            byte, at + 1);
    const size_t length = sequence_length(line.substr(at));
    require(length != 0, "found 0x{:02x} at byte {}, expected UTF-8; save the file as UTF-8, or name its encoding",
            byte, at + 1);
    at += length;
  }
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 40;
  std::string quoted = "'";
  for (const char c : text.substr(0, kLongest)) {
    const auto byte = static_cast<unsigned char>(c);
    quoted += byte >= ' ' && byte < 0x7f ? std::string(1, c) : c == '\t' ? "\\t" : fmt::format("\\x{:02x}", byte);
  }
  return quoted + (text.size() > kLongest ? "'..." : "'");
}

}  // namespace oarlock::data
