// The memory behind a tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "framework/nonzero_rows.h"

namespace oarlock {

class GpuMemory;

// Told before bytes of a buffer change, so that a snapshot can set the old ones aside. Hogwild threads call it
// at the same time, and it may make them wait.
class WriteWatcher {
 public:
  virtual ~WriteWatcher() = default;
  virtual void before_write(size_t offset, size_t size) = 0;
  virtual void before_write_rows(std::span<const int64_t> rows, size_t row_bytes) = 0;
};

// Uninitialised bytes, aligned for any vector instruction. Large ones are mapped, on huge pages if the system has them.
class Buffer {
 public:
  // On the host, unless a GPU is given. Throws Error if the memory cannot be had.
  explicit Buffer(size_t size, GpuMemory* gpu = nullptr);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  GpuMemory* gpu() const { return gpu_; }

  // Set it only between steps. It stays until it is replaced, so one that is done must make itself cheap.
  void set_watcher(std::shared_ptr<WriteWatcher> watcher) { watcher_ = std::move(watcher); }
  WriteWatcher* watcher() const { return watcher_.get(); }
  NonzeroRows& nonzero_rows() { return nonzero_rows_; }

 private:
  std::byte* data_ = nullptr;
  size_t size_;
  GpuMemory* gpu_;
  std::shared_ptr<WriteWatcher> watcher_;
  NonzeroRows nonzero_rows_;
};

}  // namespace oarlock
