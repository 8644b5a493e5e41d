// The commit protocol: how files join a folder all at once, or not at all. docs/checkpoints.md walks through it.
#pragma once

#include <functional>

#include "io/staging.h"

namespace oarlock {

// Adds the files that `fill` writes to a folder, in place of any of the same names, and leaves all others alone. When
// it returns they are durable. If it throws, the folder loads as it did before, unless the error says otherwise.
void commit_files(FileSystem& fs, const std::string& folder, const std::function<void(Staging&)>& fill);

// The text of a folder's manifest, if it has one.
std::optional<std::string> read_manifest_text(FileSystem& fs, const std::string& folder);
std::optional<Manifest> read_manifest(FileSystem& fs, const std::string& folder);

// Lists files as they now are, after they were replaced or removed on purpose.
void accept_files(FileSystem& fs, const std::string& folder, const Names& files);

}  // namespace oarlock
