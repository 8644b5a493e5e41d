#include "serving/refusal.h"

#include "inference/value.h"

namespace oarlock::serving {
namespace {

// gRPC carries the message in a header, of which clients accept 8 KiB, at up to three bytes a letter.
constexpr size_t kLongestMessage = 2000;

std::string one_line(std::string_view text) {
  std::string line;
  for (const char letter : text.substr(0, kLongestMessage)) {
    if (letter == '\n') {
      line += "; ";
    } else if (static_cast<unsigned char>(letter) >= ' ' && !(letter == ' ' && line.ends_with(' '))) {
      line += letter;
    }
  }
  return text.size() > kLongestMessage ? line + "..." : line;
}

}  // namespace

Refusal refusal_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Refusal& refusal) {
    return {refusal.status(), one_line(refusal.what())};
  } catch (const inference::BadInput& bad) {
    return {Status::kBadRequest, one_line(bad.what())};
  } catch (const std::bad_alloc&) {
    return {Status::kUnavailable, "the server is out of memory"};
  } catch (const std::exception& other) {
    return {Status::kInternal, one_line(other.what())};
  }
}

}  // namespace oarlock::serving
