#include "io/line_reader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "framework/error.h"

namespace oarlock::data {

bool LineReader::next(std::string_view& line) {
  while (true) {
    if (line_feed_ < begin_) line_feed_ = find('\n', begin_);
    if (return_ < begin_) return_ = find('\r', begin_);
    const size_t stop = std::min(line_feed_, return_);
    require(stop - begin_ <= kMostLineBytes, "the line is longer than the limit of {} MiB; is the file binary?",
            kMostLineBytes >> 20);
    // A CR at the end of the buffer may be half of a CRLF.
    if (!ended_ && stop + (stop == return_ ? 1 : 0) >= end_) {
      fill();
      continue;
    }
    if (begin_ == end_) return false;
    const size_t after = std::min(end_, stop + (stop == return_ && line_feed_ == stop + 1 ? 2 : 1));
    line = {buffer_.data() + begin_, stop - begin_};
    offset_ += static_cast<int64_t>(after - begin_);
    begin_ = after;
    return true;
  }
}

void LineReader::fill() {
  const size_t shift = std::exchange(begin_, 0);
  if (shift != 0) std::memmove(buffer_.data(), buffer_.data() + shift, end_ - shift);
  end_ -= shift;
  if (end_ > buffer_.size() / 2) buffer_.resize(2 * buffer_.size());
  const size_t size = input_->read(std::span(buffer_).subspan(end_));
  ended_ = size == 0;
  end_ += size;
  line_feed_ = find('\n', line_feed_ - shift);
  return_ = find('\r', return_ - shift);
}

size_t LineReader::find(char c, size_t from) const {
  return std::min(std::string_view(buffer_.data(), end_).find(c, from), end_);
}

}  // namespace oarlock::data
