// FLAGS_check_nan_inf: finding the op that makes the first NaN or infinity.
#pragma once

#include <optional>

#include "framework/program.h"
#include "framework/variable.h"

namespace oarlock {

// What a plan is compiled with.
class NonFiniteCheck {
 public:
  enum Level { kStop, kReport, kReportHalfOverflow, kReportAll };

  // What `set_flags` was last given, or else what the environment says. Throws if that makes no sense.
  static NonFiniteCheck current();
  static void set_flags(std::optional<bool> enabled, std::optional<int> level);  // For the whole process.

  bool enabled() const { return enabled_; }
  Level level() const { return level_; }
  bool covers(const OpDesc& op, const std::string& output) const;
  // Throws or reports on stderr, as the level says.
  void inspect(const OpDesc& op, const std::string& output, const Variable& value) const;

 private:
  void read_skip_lists();

  bool enabled_ = false;
  Level level_ = kStop;
  Names skipped_ops_;
  Names skipped_roles_;
  std::vector<std::pair<std::string, std::string>> skipped_variables_;  // An op's type, and part of a name.
};

class NonFiniteError : public Error {
 public:
  using Error::Error;
};

// Such as "2 NaN and 0 Inf among 12 elements". Empty if there are none.
std::string describe_non_finite(const Variable& value);

}  // namespace oarlock
