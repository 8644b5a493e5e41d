// The bytes of an input on their way to a parser: read, decompressed, decoded, or sent through a command.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace oarlock::data {

// Failures throw IoError, so the end of a stream is always the true end of its data. The caller adds the file's name.
class ByteStream {
 public:
  virtual ~ByteStream() = default;
  // Fills some of the buffer, which holds at least 4 bytes. Returns 0 only at the end.
  virtual size_t read(std::span<char> buffer) = 0;
};

using Stream = std::unique_ptr<ByteStream>;

// What the streams of one reader share. A stream that waits gives up soon after `stop` is set.
struct Watch {
  std::atomic<bool> stop = false;
  double timeout_seconds = 600;  // The longest that a pipe or a command may neither take nor give a byte.
};

// Also a named pipe, or /dev/stdin.
Stream open_file(const std::string& path, int64_t offset, const Watch& watch);
// Unpacks gzip and zstd, known by their first bytes. Anything else passes unchanged.
Stream decompress(Stream input);
// Gives UTF-8 without a byte-order mark. With no encoding named, it is that of the mark, or else UTF-8.
Stream decode(Stream input, const std::string& encoding);
// True if bytes that start so are neither compressed nor marked as UTF-16 or UTF-32.
bool is_plain_text(std::string_view start);

// What `bash -c command` prints when it is given the input. What it prints to stderr goes to ours. Use the stream on a
// thread that blocks SIGPIPE. Destroying it ends the command and its children.
Stream pipe_through(const std::string& command, Stream input, const Watch& watch);

// Waits in short steps, so that a Watch is heeded.
class Patience {
 public:
  static constexpr int kStepMilliseconds = 50;

  explicit Patience(const Watch& watch) : watch_(watch) {}
  // Call it after each step in which nothing happened. Throws once it is time to give up.
  void spend(std::string_view awaited);
  void renew() { steps_ = 0; }

 private:
  const Watch& watch_;
  int64_t steps_ = 0;
};

// Throws IoError with the system's words for errno.
[[noreturn]] void fail_with_errno(std::string_view action);

}  // namespace oarlock::data
