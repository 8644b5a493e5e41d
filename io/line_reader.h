// Cuts a stream into lines.
#pragma once

#include <vector>

#include "io/byte_stream.h"

namespace oarlock::data {

inline constexpr size_t kMostLineBytes = size_t{16} << 20;

// Lines end with LF, CRLF or CR, and the last may have no end.
class LineReader {
 public:
  explicit LineReader(Stream input) : input_(std::move(input)), buffer_(size_t{128} << 10) {}

  // The line lasts until the next call. False at the end of the stream. Throws on a line over the limit.
  bool next(std::string_view& line);
  // The bytes of the lines given so far, with their ends.
  int64_t offset() const { return offset_; }

 private:
  void fill();
  size_t find(char c, size_t from) const;

  Stream input_;
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  // The next of each in the buffer, or end_. Kept so that the one that a file never uses is not sought for each line.
  size_t line_feed_ = 0;
  size_t return_ = 0;
  int64_t offset_ = 0;
  bool ended_ = false;
};

}  // namespace oarlock::data
