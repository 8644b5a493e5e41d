// The exceptions that Oarlock throws. Bad input never aborts the process.
#pragma once

#include <fmt/core.h>

#include <exception>
#include <string>
#include <utility>

namespace oarlock {

class Error : public std::exception {
 public:
  explicit Error(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

  // Appends a line. Catch by reference and rethrow with `throw;` to keep the exception's type.
  void add_context(const std::string& line) { message_ += "\n" + line; }

 private:
  std::string message_;
};

// A disk or a child process failed, or stored bytes are damaged.
class IoError : public Error {
 public:
  using Error::Error;
};

// Another process of the job is dead, silent, or refused the call.
class PeerError : public Error {
 public:
  using Error::Error;
};

template <class E = Error, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  throw E(fmt::vformat(format, fmt::make_format_args(args...)));
}

// The arguments are evaluated even when the condition holds, so on a hot path pass only cheap ones.
template <class E = Error, class... Args>
void require(bool condition, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!condition) [[unlikely]] {
    fail<E, Args...>(format, args...);
  }
}

}  // namespace oarlock

// Lets fmt print a type that has a `to_string` overload. Use it outside any namespace.
#define OARLOCK_PRINTABLE(Type)                                                                 \
  template <>                                                                                   \
  struct fmt::formatter<Type> {                                                                 \
    static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); } \
    static auto format(const Type& value, fmt::format_context& context) {                       \
      auto out = context.out();                                                                 \
      for (const char letter : to_string(value)) *out++ = letter;                               \
      return out;                                                                               \
    }                                                                                           \
  }
