// A program's command line. It is inline so that only programs link gflags.
#pragma once

#include <fmt/format.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock {

// Lists those that `file` defines. gflags takes hyphens too, but its own help would print underscores.
inline void print_flags(std::string_view file) {
  std::vector<gflags::CommandLineFlagInfo> flags;
  gflags::GetAllFlags(&flags);
  for (gflags::CommandLineFlagInfo& flag : flags) {
    if (flag.filename != file) continue;
    std::ranges::replace(flag.name, '_', '-');
    const std::string& fallback = flag.default_value;
    const bool is_switch = flag.type == "bool";
    const bool has_default = !is_switch && !fallback.empty() && fallback != "0" && fallback != "-1";
    fmt::print("  --{:23}{}.{}\n", is_switch ? flag.name : flag.name + " VALUE", flag.description,
               has_default ? " Default: " + fallback + "." : "");
  }
}

// Takes the flags out of the arguments. False if help is asked for instead. Exits after --version or a bad flag.
inline bool parse_flags(int& argc, char**& argv, const std::string& version) {
  const auto is_help = [](std::string_view word) { return word == "-h" || word == "--help"; };
  if (std::any_of(argv + 1, argv + argc, is_help)) return false;
  gflags::SetVersionString(version);
  gflags::ParseCommandLineFlags(&argc, &argv, true);
  return true;
}

}  // namespace oarlock
