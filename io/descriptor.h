// Owns a file descriptor.
#pragma once

#include <unistd.h>

#include <utility>

namespace oarlock {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  ~Descriptor() { reset(); }

  int get() const { return number_; }
  bool is_open() const { return number_ >= 0; }
  int release() { return std::exchange(number_, -1); }
  void reset(int number = -1) {
    if (is_open()) ::close(number_);
    number_ = number;
  }

 private:
  int number_;
};

}  // namespace oarlock
