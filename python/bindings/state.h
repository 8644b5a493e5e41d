// A snapshot as Python holds it.
#pragma once

#include <chrono>
#include <map>

#include "framework/state.h"
#include "python/bindings/module.h"

namespace oarlock::python {

// It can be closed at a definite time, since updates and other trainers' saves wait on it, and it lets Ctrl-C through.
class ClosableSnapshot : public Snapshot {
 public:
  ClosableSnapshot(std::unique_ptr<Snapshot> snapshot, SnapshotKind kind)
      : snapshot_(std::move(snapshot)), kind_(kind) {}

  const std::vector<StateEntry>& entries() const override { return get().entries(); }
  std::span<const std::byte> next(size_t entry) override;
  void mark_saved() override { get().mark_saved(); }

  SnapshotKind kind() const { return kind_; }
  void pack(const std::string& packing, const std::map<std::string, std::string>& new_names);
  void close() { snapshot_.reset(); }

 private:
  Snapshot& get() const {
    require(snapshot_ != nullptr, "the snapshot is closed");
    return *snapshot_;
  }

  std::unique_ptr<Snapshot> snapshot_;
  SnapshotKind kind_;
  std::chrono::steady_clock::time_point polled_ = std::chrono::steady_clock::now();
};

}  // namespace oarlock::python
