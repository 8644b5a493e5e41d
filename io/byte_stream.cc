#include "io/byte_stream.h"

#include <fcntl.h>
#include <iconv.h>
#include <poll.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <system_error>
#include <utility>
#include <vector>

#include "framework/error.h"
#include "io/descriptor.h"

namespace oarlock::data {
namespace {

using namespace std::string_view_literals;

class FileStream : public ByteStream {
 public:
  // Without O_NONBLOCK, opening a named pipe would wait for its writer beyond any deadline.
  FileStream(const std::string& path, int64_t offset, const Watch& watch)
      : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)), watch_(watch) {
    if (!file_.is_open()) fail_with_errno("cannot open it");
    if (offset != 0 && ::lseek(file_.get(), offset, SEEK_SET) < 0) fail_with_errno("cannot seek in it");
  }

  size_t read(std::span<char> buffer) override {
    for (Patience patience(watch_);; patience.spend("its writer")) {
      pollfd ready{file_.get(), POLLIN, 0};
      if (::poll(&ready, 1, Patience::kStepMilliseconds) <= 0) continue;
      const ssize_t size = ::read(file_.get(), buffer.data(), buffer.size());
      if (size >= 0) return size;
      if (errno != EINTR && errno != EAGAIN) fail_with_errno("cannot read it");
    }
  }

 private:
  Descriptor file_;
  const Watch& watch_;
};

// A stream whose next bytes can be looked at before they are taken.
class Lookahead : public ByteStream {
 public:
  explicit Lookahead(Stream input) : input_(std::move(input)), buffer_(size_t{64} << 10) {}

  // At least `wanted` bytes, which must be few, unless the input ends first.
  std::string_view peek(size_t wanted) {
    if (end_ - begin_ < wanted) {
      std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
      end_ -= std::exchange(begin_, 0);
      while (end_ < wanted && !ended_) {
        const size_t size = input_->read(std::span(buffer_).subspan(end_));
        end_ += size;
        ended_ = size == 0;
      }
    }
    return {buffer_.data() + begin_, end_ - begin_};
  }
  void take(size_t size) { begin_ += size; }

  size_t read(std::span<char> buffer) override {
    if (begin_ == end_) return ended_ ? 0 : input_->read(buffer);
    const size_t size = peek(0).copy(buffer.data(), buffer.size());
    take(size);
    return size;
  }

 private:
  Stream input_;
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool ended_ = false;
};

class GzipStream : public ByteStream {
 public:
  explicit GzipStream(std::unique_ptr<Lookahead> input) : input_(std::move(input)) {
    require<IoError>(inflateInit2(&state_, MAX_WBITS + 16) == Z_OK, "zlib cannot start");
  }
  ~GzipStream() override { inflateEnd(&state_); }

  size_t read(std::span<char> buffer) override {
    state_.next_out = reinterpret_cast<Bytef*>(buffer.data());
    state_.avail_out = static_cast<uInt>(buffer.size());
    while (state_.avail_out == buffer.size()) {
      const std::string_view packed = input_->peek(1);
      if (packed.empty() && between_members_) return 0;
      state_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
      state_.avail_in = static_cast<uInt>(packed.size());
      const int status = inflate(&state_, Z_NO_FLUSH);
      input_->take(packed.size() - state_.avail_in);
      require<IoError>(status != Z_BUF_ERROR, "the gzip data ends early: the file is cut short");
      require<IoError>(status == Z_OK || status == Z_STREAM_END, "the gzip data is damaged: {}",
                       state_.msg != nullptr ? state_.msg : zError(status));
      between_members_ = status == Z_STREAM_END;
      if (between_members_) inflateReset(&state_);
    }
    return buffer.size() - state_.avail_out;
  }

 private:
  std::unique_ptr<Lookahead> input_;
  z_stream state_{};
  bool between_members_ = false;
};

class ZstdStream : public ByteStream {
 public:
  explicit ZstdStream(std::unique_ptr<Lookahead> input) : input_(std::move(input)) {
    require<IoError>(state_ != nullptr, "zstd cannot start");
  }
  ~ZstdStream() override { ZSTD_freeDStream(state_); }

  size_t read(std::span<char> buffer) override {
    ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
    while (out.pos == 0) {
      const std::string_view packed = input_->peek(1);
      if (packed.empty() && between_frames_) return 0;
      ZSTD_inBuffer in{packed.data(), packed.size(), 0};
      const size_t status = ZSTD_decompressStream(state_, &out, &in);
      input_->take(in.pos);
      require<IoError>(ZSTD_isError(status) == 0, "cannot unpack the zstd data: {}", ZSTD_getErrorName(status));
      between_frames_ = status == 0;
      require<IoError>(!packed.empty() || out.pos != 0 || between_frames_,
                       "the zstd data ends early: the file is cut short");
    }
    return out.pos;
  }

 private:
  std::unique_ptr<Lookahead> input_;
  ZSTD_DStream* state_ = ZSTD_createDStream();
  bool between_frames_ = false;
};

class IconvStream : public ByteStream {
 public:
  IconvStream(std::unique_ptr<Lookahead> input, const std::string& encoding)
      : input_(std::move(input)), encoding_(encoding), state_(iconv_open("UTF-8", encoding.c_str())) {
    require(reinterpret_cast<intptr_t>(state_) != -1, "the encoding '{}' is unknown; `iconv -l` lists them", encoding);
  }
  ~IconvStream() override { iconv_close(state_); }

  size_t read(std::span<char> buffer) override {
    constexpr size_t kLongestCharacter = 8;
    char* out = buffer.data();
    size_t room = buffer.size();
    while (room == buffer.size()) {
      const std::string_view text = input_->peek(kLongestCharacter);
      if (text.empty()) return 0;
      char* in = const_cast<char*>(text.data());
      size_t left = text.size();
      iconv(state_, &in, &left, &out, &room);
      require<IoError>(left < text.size(), "the text at byte {} is not {}, or is cut short", offset_ + 1, encoding_);
      input_->take(text.size() - left);
      offset_ += text.size() - left;
    }
    return buffer.size() - room;
  }

 private:
  std::unique_ptr<Lookahead> input_;
  std::string encoding_;
  iconv_t state_;
  size_t offset_ = 0;
};

bool is_gzip(std::string_view start) { return start.starts_with("\x1f\x8b"); }

// The second is a frame to skip, with which pzstd starts its files.
bool is_zstd(std::string_view start) { return start.starts_with("\x28\xb5\x2f\xfd") || start.starts_with("P*M\x18"); }

std::string marked_encoding(std::string_view start) {
  if (start.starts_with("\xff\xfe\0\0"sv) || start.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  return start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") ? "UTF-16" : "";
}

}  // namespace

Stream open_file(const std::string& path, int64_t offset, const Watch& watch) {
  return std::make_unique<FileStream>(path, offset, watch);
}

Stream decompress(Stream input) {
  auto ahead = std::make_unique<Lookahead>(std::move(input));
  const std::string_view start = ahead->peek(4);
  if (is_gzip(start)) return std::make_unique<GzipStream>(std::move(ahead));
  if (is_zstd(start)) return std::make_unique<ZstdStream>(std::move(ahead));
  return ahead;
}

Stream decode(Stream input, const std::string& encoding) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  auto ahead = std::make_unique<Lookahead>(std::move(input));
  if (const std::string from = encoding.empty() ? marked_encoding(ahead->peek(4)) : encoding; !from.empty()) {
    ahead = std::make_unique<Lookahead>(std::make_unique<IconvStream>(std::move(ahead), from));
  }
  if (ahead->peek(kMark.size()).starts_with(kMark)) ahead->take(kMark.size());
  return ahead;
}

bool is_plain_text(std::string_view start) {
  return !is_gzip(start) && !is_zstd(start) && marked_encoding(start).empty();
}

void Patience::spend(std::string_view awaited) {
  require<IoError>(!watch_.stop, "reading was stopped");
  require<IoError>(static_cast<double>(++steps_ * kStepMilliseconds) < watch_.timeout_seconds * 1000,
                   "gave up on {}, which was silent for {} s; set_read_timeout allows longer", awaited,
                   watch_.timeout_seconds);
}

void fail_with_errno(std::string_view action) {
  fail<IoError>("{}: {}", action, std::generic_category().message(errno));
}

}  // namespace oarlock::data
