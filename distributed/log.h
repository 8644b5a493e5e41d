#pragma once

#include <cstdio>
#include <string>

namespace oarlock {

// Tells whoever watches the job, in one write so that processes' lines do not mix.
inline void log_line(const std::string& text) { std::fputs(("oarlock: " + text + "\n").c_str(), stderr); }

}  // namespace oarlock
