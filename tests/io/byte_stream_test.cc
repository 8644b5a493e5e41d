#include "io/byte_stream.h"

#include <gtest/gtest.h>
#include <zlib.h>
#include <zstd.h>

#include <random>

#include "framework/error.h"
#include "io/line_reader.h"

namespace oarlock::data {
namespace {

using Lines = std::vector<std::string>;

// Gives a few bytes at a time, as a pipe may.
class Trickle : public ByteStream {
 public:
  Trickle(std::string bytes, size_t step) : bytes_(std::move(bytes)), step_(step) {}

  size_t read(std::span<char> buffer) override {
    const size_t size = bytes_.copy(buffer.data(), std::min(step_, buffer.size()), taken_);
    taken_ += size;
    return size;
  }

 private:
  std::string bytes_;
  size_t step_;
  size_t taken_ = 0;
};

Lines lines_of(const std::string& bytes, size_t step) {
  LineReader reader(decode(decompress(std::make_unique<Trickle>(bytes, step)), ""));
  Lines lines;
  for (std::string_view line; reader.next(line);) lines.emplace_back(line);
  return lines;
}

std::string gzip(std::string text) {
  std::string packed(text.size() + 100, '\0');
  z_stream state{};
  deflateInit2(&state, 6, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  state.next_in = reinterpret_cast<Bytef*>(text.data());
  state.avail_in = text.size();
  state.next_out = reinterpret_cast<Bytef*>(packed.data());
  state.avail_out = packed.size();
  deflate(&state, Z_FINISH);
  deflateEnd(&state);
  return packed.substr(0, state.total_out);
}

std::string zstd(const std::string& text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  return packed.substr(0, ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
}

std::string utf16(const std::string& ascii) {
  std::string text = "\xff\xfe";
  for (const char c : ascii) text += {c, '\0'};
  return text;
}

TEST(ByteStream, LinesAreTheSameHoweverTheBytesArrive) {
  std::mt19937 random(1);
  Lines lines;
  std::string text;
  for (int i = 0; i < 200; ++i) {
    lines.emplace_back(i == 50 ? 300000 : 1 + random() % 9, static_cast<char>('a' + i % 26));
    text += lines.back() + (i == 199 ? "" : Lines{"\n", "\r\n", "\r"}[random() % 3]);
  }
  for (const size_t step : {1, 3, 100000}) {
    for (const std::string& bytes : {text, "\xef\xbb\xbf" + text, gzip(text), zstd(text), gzip(utf16(text))}) {
      EXPECT_TRUE(lines_of(bytes, step) == lines) << step;
    }
  }
}

TEST(ByteStream, NoCutOfAPackedFilePassesForItsEnd) {
  const std::string text = "one\ntwo\nthree three three three\n";
  for (const std::string& packed : {gzip(text), zstd(text)}) {
    for (size_t size = 4; size < packed.size(); ++size) EXPECT_THROW(lines_of(packed.substr(0, size), 5), IoError);
  }
  EXPECT_THROW(lines_of(utf16(text) + "x", 5), IoError);
}

}  // namespace
}  // namespace oarlock::data
