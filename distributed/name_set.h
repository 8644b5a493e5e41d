// Sets of variables, for the passes that split a program.
#pragma once

#include <algorithm>
#include <set>

#include "framework/program.h"

namespace oarlock {

using NameSet = std::set<std::string, std::less<>>;

inline void insert(NameSet& set, const Names& names) { set.insert(names.begin(), names.end()); }

inline bool any_in(const NameSet& set, const Names& names) {
  return std::ranges::any_of(names, [&](const std::string& name) { return set.contains(name); });
}

}  // namespace oarlock
