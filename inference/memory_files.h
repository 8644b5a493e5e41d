// A folder of files in memory, for a model that was decrypted or downloaded. It can only be read.
#pragma once

#include <map>

#include "io/file_system.h"

namespace oarlock::inference {

inline constexpr auto kMemoryFolder = "(memory)";

// The files are in kMemoryFolder. Their bytes must outlive the result.
std::unique_ptr<FileSystem> memory_files(const std::map<std::string, std::string_view>& files);

}  // namespace oarlock::inference
