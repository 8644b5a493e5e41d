#include "io/scan.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <optional>
#include <utility>

#include "framework/error.h"
#include "io/line_reader.h"

namespace oarlock::data {
namespace {

constexpr size_t kBlockWords = size_t{64} << 10;

class CountedStream : public ByteStream {
 public:
  CountedStream(Stream input, int64_t& count) : input_(std::move(input)), count_(count) {}

  size_t read(std::span<char> buffer) override {
    const size_t size = input_->read(buffer);
    count_ += static_cast<int64_t>(size);
    return size;
  }

 private:
  Stream input_;
  int64_t& count_;
};

Stream open_bytes(const Source& source, const Watch& watch) {
  return source.open ? source.open() : open_file(source.path, 0, watch);
}

// Puts the file's name before the message of the exception that is being handled, and keeps its type.
[[noreturn]] void rethrow_from(const std::string& where) {
  try {
    throw;
  } catch (const IoError& error) {
    fail<IoError>("{}: {}", where, error.what());
  } catch (const Error& error) {
    fail("{}: {}", where, error.what());
  }
}

bool is_negative(std::span<const uint32_t> record, const Layout& layout, size_t label) {
  for (size_t i = 0; i < label; ++i) record = record.subspan(1 + record[0] * layout[i].value_words());
  const auto value = record.subspan(1, record[0] == 0 ? 0 : layout[label].value_words());
  return !value.empty() && value.front() == 0 && value.back() == 0;
}

}  // namespace

// A piece has the lines that start in its range of bytes.
class Scan::PieceReader {
 public:
  PieceReader(Scan& scan, const Piece& piece)
      : scan_(scan), input_(scan.input_), piece_(piece), source_(input_.sources[piece.source]) {}

  void read() try {
    parser_ = source_.format(input_.layout);
    open();
    start_block(piece_.first());
    std::string_view line;
    while (!scan_.watch_.stop && offset() < end_ && next_line(line)) {
      parse(line);
      if (block_->samples.words() >= kBlockWords) send_block(false);
    }
    if (!scan_.watch_.stop) send_block(true);
  } catch (const IoError&) {
    rethrow_from(source_.name);
  } catch (const Error&) {
    rethrow_from(where());
  }

 private:
  int64_t offset() const { return base_ + lines_->offset(); }

  bool next_line(std::string_view& line) {
    ++line_number_;
    return lines_->next(line);
  }

  void open() {
    Stream stream = std::make_unique<CountedStream>(open_bytes(source_, scan_.watch_), bytes_read_);
    // As in Fluid, a command gets a .gz file unpacked and any other as it is, since it may do its own unpacking.
    if (input_.pipe_command.empty() || source_.path.ends_with(".gz")) stream = decompress(std::move(stream));
    if (!input_.pipe_command.empty()) stream = pipe_through(input_.pipe_command, std::move(stream), scan_.watch_);
    lines_.emplace(decode(std::move(stream), source_.encoding));
    std::string_view line;
    while (parser_->wants_header() && next_line(line)) parser_->parse_header(line);
    if (piece_.count == 1) return;

    base_ = mark_size();
    if (piece_.index + 1 < piece_.count) end_ = (piece_.index + 1) * kPieceBytes;
    if (const int64_t begin = piece_.index * kPieceBytes; offset() < begin) {
      base_ = begin - 1;
      lines_.emplace(open_file(source_.path, base_, scan_.watch_));
      lines_before_.reset();
      line_number_ = 0;
      next_line(line);  // The rest of a line that started earlier, if only its end.
    }
  }

  // Decoding drops a byte-order mark, but pieces are cut by the offsets in the file.
  int64_t mark_size() const {
    std::array<char, 4> start{};
    open_file(source_.path, 0, scan_.watch_)->read(start);
    return std::string_view(start.data(), 3) == "\xef\xbb\xbf" ? 3 : 0;
  }

  void parse(std::string_view line) {
    Samples& samples = block_->samples;
    const size_t before = samples.size();
    try {
      parser_->parse(line, samples);
    } catch (const Error& error) {
      if (input_.max_bad_lines == 0) throw;
      if (!scan_.tolerate([&] { return fmt::format("{}: {}", where(), error.what()); })) {
        fail("{}\nThat is one more bad line than the {} that may be skipped.", error.what(), input_.max_bad_lines);
      }
    }
    if (input_.negative_rate == 1 || samples.size() == before) return;
    const uint64_t luck = draw(~input_.seed, piece_.first() + parsed_++, samples[before]);
    if (static_cast<double>(luck) * 0x1p-64 >= input_.negative_rate &&
        is_negative(samples[before], input_.layout, input_.label)) {
      samples.pop_back();
    }
  }

  void start_block(uint64_t first) {
    block_ = std::make_shared<Block>(Block{piece_.source, first});
    block_->samples.reserve(kBlockWords + kBlockWords / 32);
  }

  void send_block(bool last) {
    const uint64_t next = block_->first + block_->samples.size();
    double progress = 1;
    if (!last && piece_.count > 1) {
      progress = static_cast<double>(offset() - piece_.index * kPieceBytes) / kPieceBytes;
    } else if (!last) {
      progress = source_.size > 0 ? static_cast<double>(bytes_read_) / static_cast<double>(source_.size) : 0;
    }
    progress = std::min(progress, 1.0);
    block_->share = piece_.share * (progress - std::exchange(progress_, progress));
    block_->last = last ? piece_.last() : next - 1;
    if (last) block_->samples.shrink_to_fit();
    scan_.put(std::move(block_));
    if (!last) start_block(next);
  }

  std::string where() {
    if (line_number_ == 0) return source_.name;
    if (!input_.pipe_command.empty()) {
      return fmt::format("{}, line {} of the output of `{}`", source_.name, line_number_, input_.pipe_command);
    }
    if (!lines_before_) lines_before_ = count_lines_before();
    return fmt::format("{}, line {}", source_.name, *lines_before_ + line_number_);
  }

  // The lines that end before base_. Counted only when a message needs them.
  int64_t count_lines_before() const {
    LineReader lines(open_file(source_.path, 0, scan_.watch_));
    int64_t count = 0;
    try {
      for (std::string_view line; lines.next(line) && lines.offset() <= base_;) ++count;
    } catch (const Error&) {
      // A line over the limit, which is then the one to name.
    }
    return count;
  }

  Scan& scan_;
  const Input& input_;
  const Piece& piece_;
  const Source& source_;
  std::unique_ptr<Parser> parser_;
  int64_t bytes_read_ = 0;
  std::optional<LineReader> lines_;
  int64_t base_ = 0;  // Where in the file lines_ starts.
  int64_t end_ = INT64_MAX;
  std::optional<int64_t> lines_before_ = 0;
  int64_t line_number_ = 0;
  uint64_t parsed_ = 0;
  double progress_ = 0;
  std::shared_ptr<Block> block_;
};

Source local_source(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || ::access(path.c_str(), R_OK) != 0) {
    fail_with_errno(path + ": cannot open it");
  }
  require<IoError>(!S_ISDIR(status.st_mode), "{}: it is a folder; list the files in it", path);
  return {.name = path, .path = path, .size = S_ISREG(status.st_mode) ? status.st_size : -1};
}

Scan::Scan(Input input, size_t ahead, const Skip& skip) : input_(std::move(input)), ahead_(ahead) {
  watch_.timeout_seconds = input_.timeout_seconds;
  require(input_.negative_rate == 1 || input_.label < input_.layout.size(), "the label is not one of the slots");
  const auto weight = [](const Source& source) { return static_cast<double>(std::max<int64_t>(source.size, 1)); };
  double total = 0;
  for (const Source& source : input_.sources) total += weight(source);
  for (size_t i = 0; i < input_.sources.size(); ++i) {
    const Source& source = input_.sources[i];
    const int64_t count = count_pieces(source);
    for (int64_t index = 0; index < count; ++index) {
      const Piece piece{i, index, count, weight(source) / total / static_cast<double>(count)};
      if (skip && skip(source, piece.first(), piece.last())) {
        skipped_share_ += piece.share;
      } else {
        pieces_.push_back(piece);
      }
    }
  }
  working_ = std::min<size_t>(std::max(input_.threads, 1), pieces_.size());
  try {
    for (size_t i = working_; i > 0; --i) threads_.emplace_back(&Scan::work, this);
  } catch (...) {
    stop();
    throw;
  }
}

// A command may count on seeing a whole file, as one that drops a header does.
int64_t Scan::count_pieces(const Source& source) const try {
  if (source.size <= kPieceBytes || source.open || !source.encoding.empty() || !input_.pipe_command.empty()) return 1;
  std::array<char, 4> start{};
  const size_t size = open_file(source.path, 0, watch_)->read(start);
  return is_plain_text({start.data(), size}) ? (source.size + kPieceBytes - 1) / kPieceBytes : 1;
} catch (const Error&) {
  rethrow_from(source.name);
}

void Scan::work() {
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
  std::exception_ptr failure;
  try {
    for (size_t i = next_piece_++; i < pieces_.size() && !watch_.stop; i = next_piece_++) {
      PieceReader(*this, pieces_[i]).read();
    }
  } catch (...) {
    failure = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  if (failure && !watch_.stop.exchange(true)) failure_ = failure;
  --working_;
  news_.notify_all();
  room_.notify_all();
}

void Scan::put(std::shared_ptr<Block> block) {
  std::unique_lock lock(mutex_);
  room_.wait(lock, [&] { return blocks_.size() < ahead_ || watch_.stop; });
  if (watch_.stop) return;
  blocks_.push_back(std::move(block));
  news_.notify_all();
}

bool Scan::tolerate(const std::function<std::string()>& describe) {
  std::unique_lock lock(mutex_);
  if (bad_lines_.count == input_.max_bad_lines) return false;
  if (++bad_lines_.count > 1) return true;
  lock.unlock();
  std::string first = describe();
  lock.lock();
  bad_lines_.first = std::move(first);
  return true;
}

std::shared_ptr<Block> Scan::take() {
  const std::lock_guard lock(mutex_);
  if (blocks_.empty()) {
    if (failure_) std::rethrow_exception(failure_);
    return nullptr;
  }
  std::shared_ptr<Block> block = std::move(blocks_.front());
  blocks_.pop_front();
  room_.notify_one();
  return block;
}

bool Scan::finished() const {
  const std::lock_guard lock(mutex_);
  return working_ == 0 && blocks_.empty() && !failure_;
}

void Scan::wait() const {
  std::unique_lock lock(mutex_);
  news_.wait_for(lock, std::chrono::milliseconds(Patience::kStepMilliseconds),
                 [&] { return !blocks_.empty() || working_ == 0 || failure_; });
}

void Scan::stop() {
  {
    const std::lock_guard lock(mutex_);
    // Whoever still takes blocks must not mistake this for the end of the data.
    if (!watch_.stop.exchange(true) && working_ != 0) failure_ = std::make_exception_ptr(Error("reading was stopped"));
    room_.notify_all();
  }
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

BadLines Scan::bad_lines() const {
  const std::lock_guard lock(mutex_);
  return bad_lines_;
}

std::vector<std::string> first_lines(const Source& source, size_t count) try {
  const Watch watch;
  LineReader reader(decode(decompress(open_bytes(source, watch)), source.encoding));
  std::vector<std::string> lines;
  for (std::string_view line; lines.size() < count && reader.next(line);) lines.emplace_back(line);
  return lines;
} catch (const Error&) {
  rethrow_from(source.name);
}

}  // namespace oarlock::data
