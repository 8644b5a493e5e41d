// Reads and parses files on threads of its own, a bounded distance ahead of whoever takes the samples.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "io/byte_stream.h"
#include "io/parser.h"
#include "io/position.h"

namespace oarlock::data {

// Plain files are read in pieces of this size. Saved positions depend on it.
inline constexpr int64_t kPieceBytes = int64_t{4} << 20;

struct Source {
  std::string name;  // In messages and positions. No two sources share one.
  std::string path;
  Format format = multi_slot_format();
  std::string encoding;
  std::function<Stream()> open;  // If set, it gives the bytes, and the path is not opened.
  int64_t size = -1;             // The bytes of a path, or those that `open` gives, if that is known.
};

// A source for a local path. Throws if it cannot be read.
Source local_source(const std::string& path);

struct Input {
  Layout layout;
  std::vector<Source> sources;
  std::string pipe_command;  // Empty for none.
  int threads = 1;
  double timeout_seconds = 600;
  int64_t max_bad_lines = 0;
  // Of the samples whose first value in the slot `label` is 0, only this share is kept.
  double negative_rate = 1;
  size_t label = 0;
  uint64_t seed = 0;
};

// Samples that follow one another in a file.
struct Block {
  size_t source = 0;
  uint64_t first = 0;  // The place of the first sample.
  uint64_t last = 0;   // That of the last, or, if this is the end of a piece, the last that the piece could have.
  double share = 0;    // Roughly, its part of all the input.
  Samples samples;
};

struct BadLines {
  int64_t count = 0;
  std::string first;  // Why one of them was skipped.
};

class Scan {
 public:
  // Says that all these places of a source need not be read.
  using Skip = std::function<bool(const Source& source, uint64_t first, uint64_t last)>;

  // Reads on until `ahead` blocks wait to be taken. With one thread they come in the order of the input.
  Scan(Input input, size_t ahead, const Skip& skip = {});
  ~Scan() { stop(); }

  const Input& input() const { return input_; }
  // Null if none is ready. Once all that was read before a failure has been taken, throws that.
  std::shared_ptr<Block> take();
  bool finished() const;
  // Returns when there is news, or after a moment.
  void wait() const;
  // Ends the threads and their commands.
  void stop();

  BadLines bad_lines() const;
  double skipped_share() const { return skipped_share_; }

 private:
  struct Piece {
    size_t source = 0;
    int64_t index = 0;
    int64_t count = 1;
    double share = 0;

    uint64_t first() const { return static_cast<uint64_t>(index) << Origin::kPieceShift; }
    uint64_t last() const {
      return index + 1 == count ? UINT64_MAX : first() + (uint64_t{1} << Origin::kPieceShift) - 1;
    }
  };
  class PieceReader;

  int64_t count_pieces(const Source& source) const;
  void work();
  void put(std::shared_ptr<Block> block);
  // Counts a bad line. False if it is one too many.
  bool tolerate(const std::function<std::string()>& describe);

  const Input input_;
  const size_t ahead_;
  std::vector<Piece> pieces_;
  double skipped_share_ = 0;
  std::atomic<size_t> next_piece_ = 0;
  Watch watch_;

  mutable std::mutex mutex_;
  mutable std::condition_variable news_;
  std::condition_variable room_;
  std::deque<std::shared_ptr<Block>> blocks_;
  size_t working_ = 0;
  std::exception_ptr failure_;
  BadLines bad_lines_;
  std::vector<std::thread> threads_;
};

// Up to `count` lines from the top of a source, as a parser would get them.
std::vector<std::string> first_lines(const Source& source, size_t count);

}  // namespace oarlock::data
