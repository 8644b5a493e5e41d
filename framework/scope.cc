#include "framework/scope.h"

#include <random>

namespace oarlock {

Scope::Scope() {
  std::random_device system;
  seed_ = uint64_t{system()} << 32 | system();
}

Variable& Scope::var(const std::string& name) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Variable>& variable = variables_[name];
  if (!variable) variable = std::make_unique<Variable>();
  return *variable;
}

Variable* Scope::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = variables_.find(name);
  return found == variables_.end() ? nullptr : found->second.get();
}

std::vector<std::string> Scope::names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, variable] : variables_) names.push_back(name);
  return names;
}

void Scope::set_progress(const Progress& progress) {
  steps_ = progress.steps;
  draws_ = progress.draws;
  seed_ = progress.seed;
}

void Scope::set_damaged(std::string reason) {
  const std::lock_guard lock(mutex_);
  damage_ = std::move(reason);
}

void Scope::require_whole() const {
  const std::lock_guard lock(mutex_);
  require(damage_.empty(), "{}", damage_);
}

}  // namespace oarlock
