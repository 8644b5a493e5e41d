// The pieces of text handling that the parsers share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace oarlock::data {

inline bool is_blank(char c) { return c == ' ' || c == '\t'; }
inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

inline std::string_view trim(std::string_view text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

// Takes the next run of characters that are not blank off the front of `rest`. Empty at the end.
inline std::string_view next_token(std::string_view& rest) {
  const char* at = rest.data();
  const char* const end = at + rest.size();
  while (at != end && is_blank(*at)) ++at;
  const char* const start = at;
  while (at != end && !is_blank(*at)) ++at;
  rest = {at, static_cast<size_t>(end - at)};
  return {start, static_cast<size_t>(at - start)};
}

// Takes a token that is a short run of digits, as nearly all counts and ids are, in one pass over its bytes.
inline bool take_digits(std::string_view& rest, int64_t& value) {
  constexpr size_t kSafeLength = 18;
  const size_t first = !rest.empty() && rest[0] == ' ' ? 1 : 0;
  const size_t limit = rest.size() < kSafeLength ? rest.size() : kSafeLength;
  size_t at = first;
  int64_t number = 0;
  for (; at < limit && is_digit(rest[at]); ++at) number = number * 10 + (rest[at] - '0');
  if (at == first || (at != rest.size() && rest[at] != ' ')) return false;
  rest.remove_prefix(at);
  value = number;
  return true;
}

// "12.0" gives "12": data frames write whole numbers so in any column that has gaps. Other text is unchanged.
std::string_view without_zero_fraction(std::string_view text, char decimal);

// Each is false unless the whole text is such a value. A number must be finite as a float32.
bool parse_number(std::string_view text, char decimal, double& value);
bool parse_number(std::string_view text, float& value);
// From -2^63 to 2^64 - 1. Those from 2^63 up keep their bits, and so come out negative.
bool parse_id(std::string_view text, char decimal, int64_t& value);

void lower_ascii(std::string& text);
// Throws if the line holds control characters or is not UTF-8.
void require_text(std::string_view line);
// Quotes text for a message: cut short, with all but printable ASCII escaped.
std::string excerpt(std::string_view text);

}  // namespace oarlock::data
