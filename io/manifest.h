// The list of a saved folder's files, with their checksums. docs/checkpoints.md describes its bytes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "framework/state.h"

namespace oarlock {

inline constexpr std::string_view kManifestName = "oarlock-manifest.json";
inline constexpr std::string_view kReservedPrefix = ".oarlock-";
inline constexpr std::string_view kStagingPrefix = ".oarlock-staging-";

struct VariableRecord {
  StateEntry entry;         // Without sequence offsets, which only the file holds.
  std::string fingerprint;  // Of the feeds and ops upstream of it; empty if no forward op reads it.
  // Of a hash table: how much of it is stored, and which optimizer accumulators lie beside each row.
  SnapshotKind content = SnapshotKind::kWhole;
  Names accumulators;
};

struct FileRecord {
  uint64_t size = 0;
  uint64_t checksum = 0;
  std::string staging;                    // The file is in this subfolder until it has been moved into place.
  std::vector<VariableRecord> variables;  // In the file's order. None for a program and the like.
  bool pickle = false;                    // The variables are in a Python pickle, not in Fluid's records.
};

// What makes a folder one of a CheckpointManager's.
struct CheckpointRecord {
  std::string id;
  std::string base;  // For a delta, the name and the id of the sibling folder that it follows.
  std::string base_id;
  bool finite = true;  // No value is NaN or infinite.
};

struct Manifest {
  std::map<std::string, FileRecord> files;
  int64_t step = 0;
  std::optional<CheckpointRecord> checkpoint;
};

std::string serialize(const Manifest& manifest);
// Throws IoError, naming `path`, if the text is damaged or names a file outside its folder. A later format is a plain
// Error, because nobody may take it for damage and fall back on an older checkpoint.
Manifest parse_manifest(std::string_view text, const std::string& path);

// Throws unless the name is a relative path that stays inside a folder and is not one of ours.
void check_file_name(const std::string& name);

}  // namespace oarlock
