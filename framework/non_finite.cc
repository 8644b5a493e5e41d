#include "framework/non_finite.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace oarlock {
namespace {

constexpr int kUnset = -1;
constexpr double kLargestHalf = 65504;

std::atomic<int> enabled_flag = kUnset;
std::atomic<int> level_flag = kUnset;

struct RoleName {
  std::string_view name;
  int64_t bits;
};
constexpr std::array<RoleName, 8> kRoles = {{{"forward", 0},
                                             {"backward", role::kBackward},
                                             {"optimize", role::kOptimize},
                                             {"rpc", role::kRpc},
                                             {"dist", 8},
                                             {"lrsched", role::kSchedule},
                                             {"loss", role::kLoss},
                                             {"default", 0x1000}}};

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Names environment_list(const char* name) {
  std::string text = environment(name);
  std::erase(text, ' ');
  std::istringstream stream(text);
  Names entries;
  for (std::string entry; std::getline(stream, entry, ',');) {
    if (!entry.empty()) entries.push_back(entry);
  }
  return entries;
}

bool enabled_by_environment() {
  std::string text = environment("FLAGS_check_nan_inf");
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const auto is_among = [&](std::initializer_list<std::string_view> words) { return std::ranges::count(words, text); };
  if (is_among({"1", "t", "true", "y", "yes"}) > 0) return true;
  require(is_among({"", "0", "f", "false", "n", "no"}) > 0, "FLAGS_check_nan_inf is '{}'; it must be true or false",
          text);
  return false;
}

int level_by_environment() {
  const std::string text = environment("FLAGS_check_nan_inf_level");
  if (text.empty()) return 0;
  require(text.size() == 1 && text[0] >= '0' && text[0] <= '3',
          "FLAGS_check_nan_inf_level is '{}'; it must be 0, 1, 2 or 3", text);
  return text[0] - '0';
}

struct Census {
  int64_t elements = 0;
  int64_t nans = 0;
  int64_t infinities = 0;
  int64_t first = 0;  // The place of the first that is either.
  double least = HUGE_VAL;
  double most = -HUGE_VAL;

  bool is_finite() const { return nans + infinities == 0; }
  std::string counts() const { return fmt::format("{} NaN and {} Inf among {} elements", nans, infinities, elements); }
};

template <class T>
Census count(const Tensor& tensor) {
  Census census{.elements = tensor.count()};
  const T* values = tensor.data<T>();
  for (int64_t i = 0; i < census.elements; ++i) {
    if (std::isfinite(values[i])) {
      census.least = std::min<double>(census.least, values[i]);
      census.most = std::max<double>(census.most, values[i]);
    } else {
      if (census.is_finite()) census.first = i;
      ++(std::isnan(values[i]) ? census.nans : census.infinities);
    }
  }
  return census;
}

// An array's items were looked at when they were made.
Census count(const Variable& value) {
  if (!value.initialized() || (value.kind() != VarKind::kTensor && value.kind() != VarKind::kRows)) return {};
  const Tensor& tensor = value.tensor();
  if (tensor.dtype() == DType::kFloat32) return count<float>(tensor);
  return tensor.dtype() == DType::kFloat64 ? count<double>(tensor) : Census{};
}

// The type under which the program has the op.
const std::string& program_type(const OpDesc& op) {
  const auto* origin = op.find<std::string>("op_origin");
  return origin != nullptr ? *origin : op.type;
}

}  // namespace

NonFiniteCheck NonFiniteCheck::current() {
  NonFiniteCheck check;
  const int enabled = enabled_flag;
  const int level = level_flag;
  check.enabled_ = enabled != kUnset ? enabled != 0 : enabled_by_environment();
  check.level_ = static_cast<Level>(level != kUnset ? level : level_by_environment());
  if (check.enabled_) check.read_skip_lists();
  return check;
}

void NonFiniteCheck::set_flags(std::optional<bool> enabled, std::optional<int> level) {
  require(!level || (*level >= kStop && *level <= kReportAll), "FLAGS_check_nan_inf_level must be 0, 1, 2 or 3");
  if (enabled) enabled_flag = *enabled ? 1 : 0;
  if (level) level_flag = *level;
}

void NonFiniteCheck::read_skip_lists() {
  skipped_ops_ = environment_list("PADDLE_INF_NAN_SKIP_OP");
  skipped_roles_ = environment_list("PADDLE_INF_NAN_SKIP_ROLE");
  for (const std::string& name : skipped_roles_) {
    require(std::ranges::count(kRoles, name, &RoleName::name) > 0,
            "PADDLE_INF_NAN_SKIP_ROLE lists '{}', which is none of forward, backward, optimize, rpc, dist, lrsched, "
            "loss and default",
            name);
  }
  for (const std::string& entry : environment_list("PADDLE_INF_NAN_SKIP_VAR")) {
    const size_t colon = entry.find(':');
    require(colon != std::string::npos, "PADDLE_INF_NAN_SKIP_VAR lists '{}', which is not of the form op:variable",
            entry);
    skipped_variables_.emplace_back(entry.substr(0, colon), entry.substr(colon + 1));
  }
}

bool NonFiniteCheck::covers(const OpDesc& op, const std::string& output) const {
  // What happens inside a gradient rule matters only if it reaches the result.
  if (!enabled_ || output == kEmptyName || output.find("@TEMP@") != std::string::npos) return false;
  const auto has_role = [&](const std::string& name) {
    const int64_t bits = std::ranges::find(kRoles, name, &RoleName::name)->bits;
    return bits == 0 ? (op.role() & ~role::kLoss) == 0 : (op.role() & bits) != 0;
  };
  const auto is_this = [&](const auto& entry) {
    return entry.first == program_type(op) && output.find(entry.second) != std::string::npos;
  };
  return std::ranges::count(skipped_ops_, program_type(op)) == 0 && std::ranges::none_of(skipped_roles_, has_role) &&
         std::ranges::none_of(skipped_variables_, is_this);
}

void NonFiniteCheck::inspect(const OpDesc& op, const std::string& output, const Variable& value) const {
  const Census census = count(value);
  const bool overflows = std::max(-census.least, census.most) > kLargestHalf;
  const bool notable = !census.is_finite() || (level_ == kReportHalfOverflow && overflows) || level_ == kReportAll;
  if (!notable || census.elements == 0) return;
  std::string text =
      fmt::format("the op {} gave '{}' ({}) {}", program_type(op), output, value.meta(), census.counts());
  if (!census.is_finite()) text += fmt::format("; the first is element {}", census.first);
  if (census.least <= census.most) text += fmt::format("; finite ones lie in [{:g}, {:g}]", census.least, census.most);
  if (level_ == kStop) throw NonFiniteError(text);
  if (level_ >= kReportHalfOverflow && overflows) text += ", beyond float16";
  if (const auto* frames = op.find<Names>("op_callstack"); frames != nullptr && !frames->empty()) {
    text += "\n" + frames->front();
  }
  // In one call, so that threads do not mix their lines.
  (void)std::fputs(fmt::format("[check_nan_inf] {}\n", text).c_str(), stderr);
}

std::string describe_non_finite(const Variable& value) {
  const Census census = count(value);
  return census.is_finite() ? "" : census.counts();
}

}  // namespace oarlock
