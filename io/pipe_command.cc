#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <vector>

#include "framework/error.h"
#include "io/byte_stream.h"
#include "io/descriptor.h"

namespace oarlock::data {
namespace {

constexpr size_t kKeptErrorBytes = 4096;

void make_pipe(Descriptor& read_end, Descriptor& write_end) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("cannot make a pipe");
  read_end.reset(ends[0]);
  write_end.reset(ends[1]);
}

// The child leads a process group of its own, so that a whole pipeline can be ended.
pid_t spawn(const std::string& command, int input, int output, int errors) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, errors, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);  // Python ignores it, and a child would inherit that.
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const std::array<const char*, 6> arguments = {"bash", "-o", "pipefail", "-c", command.c_str(), nullptr};
  pid_t child = 0;
  const int error = posix_spawnp(&child, "bash", &files, &attributes, const_cast<char**>(arguments.data()), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  errno = error;
  if (error != 0) fail_with_errno("cannot start bash for the pipe command");
  return child;
}

// Serves the child's three pipes from the one thread that reads its output.
class PipeStream : public ByteStream {
 public:
  PipeStream(const std::string& command, Stream input, const Watch& watch)
      : name_(fmt::format("the pipe command `{}`", command)), input_(std::move(input)), watch_(watch) {
    std::array<Descriptor, 3> theirs;
    make_pipe(theirs[0], stdin_);
    make_pipe(stdout_, theirs[1]);
    make_pipe(stderr_, theirs[2]);
    if (::fcntl(stdin_.get(), F_SETFL, O_NONBLOCK) != 0) fail_with_errno("cannot set up a pipe");
    child_ = spawn(command, theirs[0].get(), theirs[1].get(), theirs[2].get());
  }

  ~PipeStream() override {
    if (child_ == 0) return;
    ::kill(-child_, SIGKILL);
    while (::waitpid(child_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  size_t read(std::span<char> buffer) override {
    Patience patience(watch_);
    while (stdout_.is_open()) {
      std::array<pollfd, 3> pipes = {
          {{stdin_.get(), POLLOUT, 0}, {stdout_.get(), POLLIN, 0}, {stderr_.get(), POLLIN, 0}}};
      if (::poll(pipes.data(), pipes.size(), Patience::kStepMilliseconds) <= 0 || watch_.stop) {
        patience.spend(name_);
        continue;
      }
      patience.renew();
      if (pipes[0].revents != 0) feed();
      if (pipes[2].revents != 0) relay_errors();
      if (pipes[1].revents == 0) continue;
      if (const size_t size = read_or_close(stdout_, buffer); size != 0) return size;
    }
    if (child_ != 0) await_exit();
    return 0;
  }

 private:
  static size_t read_or_close(Descriptor& pipe, std::span<char> buffer) {
    const ssize_t size = TEMP_FAILURE_RETRY(::read(pipe.get(), buffer.data(), buffer.size()));
    if (size < 0) fail_with_errno("cannot read from the pipe command");
    if (size == 0) pipe.reset();
    return size;
  }

  void feed() {
    if (unsent_.empty()) unsent_ = std::span(chunk_).first(input_->read(chunk_));
    if (unsent_.empty()) return stdin_.reset();
    const ssize_t size = ::write(stdin_.get(), unsent_.data(), unsent_.size());
    if (size >= 0) {
      unsent_ = unsent_.subspan(size);
    } else if (errno == EPIPE) {
      stdin_.reset();  // It wants no more, as `head` does. Its exit status tells whether that is a failure.
    } else if (errno != EAGAIN && errno != EINTR) {
      fail_with_errno("cannot write to the pipe command");
    }
  }

  void relay_errors() {
    std::array<char, kKeptErrorBytes> text{};
    const size_t size = read_or_close(stderr_, text);
    std::fwrite(text.data(), 1, size, stderr);
    errors_.append(text.data(), size);
    errors_.erase(0, errors_.size() - std::min(errors_.size(), kKeptErrorBytes));
  }

  bool relay_errors_within(int milliseconds) {
    pollfd pipe{stderr_.get(), POLLIN, 0};
    if (::poll(&pipe, 1, milliseconds) <= 0) return false;
    relay_errors();
    return true;
  }

  void await_exit() {
    stdin_.reset();
    int status = 0;
    Patience patience(watch_);
    // Nearly always the child is gone within a moment of closing its output, so look often.
    for (int turn = 1;; ++turn) {
      const pid_t ended = ::waitpid(child_, &status, WNOHANG);
      if (ended != 0) child_ = 0;
      if (ended < 0) fail_with_errno("cannot learn the exit status of the pipe command");
      if (ended != 0) break;
      relay_errors_within(1);
      if (turn % Patience::kStepMilliseconds == 0) patience.spend(name_);
    }
    // Bounded, because a process that the command left behind may still be writing.
    for (int i = 0; i < 32 && relay_errors_within(0); ++i) {
    }
    if (status == 0) return;
    errors_.erase(errors_.find_last_not_of('\n') + 1);
    fail<IoError>("{} {}{}{}", name_,
                  WIFSIGNALED(status) ? fmt::format("was killed by signal {}", WTERMSIG(status))
                                      : fmt::format("ended with exit status {}", WEXITSTATUS(status)),
                  errors_.empty() ? "" : ". Its stderr ends:\n", errors_);
  }

  std::string name_;
  Stream input_;
  const Watch& watch_;
  Descriptor stdin_;
  Descriptor stdout_;
  Descriptor stderr_;
  pid_t child_ = 0;
  std::vector<char> chunk_ = std::vector<char>(size_t{64} << 10);
  std::span<char> unsent_;
  std::string errors_;
};

}  // namespace

Stream pipe_through(const std::string& command, Stream input, const Watch& watch) {
  return std::make_unique<PipeStream>(command, std::move(input), watch);
}

}  // namespace oarlock::data
