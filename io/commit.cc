#include "io/commit.h"

#include <algorithm>

#include "io/variable_file.h"

namespace oarlock {
namespace {

constexpr uint64_t kMostManifestBytes = uint64_t{256} << 20;

Names stagings_in(FileSystem& fs, const std::string& folder) {
  Names names = fs.list(folder);
  std::erase_if(names, [](const std::string& name) { return !name.starts_with(kStagingPrefix); });
  return names;
}

std::set<std::string> files_staged_in(const Manifest& manifest, const std::string& staging) {
  std::set<std::string> names;
  for (const auto& [name, file] : manifest.files) {
    if (file.staging == staging) names.insert(name);
  }
  return names;
}

// Refuses what would stop a file from being moved into place, or would move it out of the folder.
void check_destinations(FileSystem& fs, const std::string& folder, const std::set<std::string>& names) {
  for (const std::string& subfolder : subfolders_of(names)) {
    const std::string path = join_path(folder, subfolder);
    const FileKind kind = fs.kind(path);
    require<IoError>(kind == FileKind::kAbsent || kind == FileKind::kFolder,
                     "cannot save under {}: it is a file or a link, not a folder", path);
  }
  for (const std::string& name : names) {
    const std::string path = join_path(folder, name);
    require<IoError>(fs.kind(path) != FileKind::kFolder, "cannot save {}: a folder has that name", path);
  }
}

// Call it only once the manifest is durable, because it overwrites the files of the one before.
void move_into_place(FileSystem& fs, const std::string& folder, const std::string& staging,
                     const std::set<std::string>& names) {
  const std::set<std::string> subfolders = subfolders_of(names);
  for (const std::string& subfolder : subfolders) {
    // A file must not durably leave the staging folder for one whose own name may yet be lost.
    const size_t slash = subfolder.rfind('/');
    fs.make_folders(join_path(folder, subfolder));
    fs.sync_folder(slash == std::string::npos ? folder : join_path(folder, subfolder.substr(0, slash)));
  }
  std::set<std::string> destinations;
  for (const std::string& name : names) {
    const std::string staged = join_path(staging, name);
    if (fs.kind(staged) == FileKind::kFile) fs.rename(staged, join_path(folder, name));
    const size_t slash = name.rfind('/');
    destinations.insert(slash == std::string::npos ? folder : join_path(folder, name.substr(0, slash)));
  }
  for (const std::string& destination : destinations) fs.sync_folder(destination);
  remove_tree(fs, staging);
}

// Finishes the moves of a writer that died after its commit, and removes the files of one that died before it.
void settle(FileSystem& fs, const std::string& folder, const Manifest& manifest) {
  const Names stagings = stagings_in(fs, folder);
  if (stagings.empty()) return;
  fs.sync_folder(folder);  // It may have died between renaming the manifest and syncing it.
  for (const std::string& name : stagings) {
    const std::string staging = join_path(folder, name);
    const std::set<std::string> names = files_staged_in(manifest, name);
    check_destinations(fs, folder, names);
    for (const std::string& subfolder : subfolders_of(names)) {
      require<IoError>(fs.kind(join_path(staging, subfolder)) != FileKind::kLink, "{} holds a link", staging);
    }
    if (fs.kind(staging) == FileKind::kFolder) move_into_place(fs, folder, staging, names);
  }
}

// The new manifest is visible, but may never reach the disk. Whether this works or not, both saves' files are whole.
void take_back(FileSystem& fs, const std::string& folder, Staging& staging, const std::optional<std::string>& before) {
  const std::string manifest = join_path(folder, kManifestName);
  if (before) {
    const std::string staged = join_path(staging.path(), kManifestName);
    const auto file = fs.create(staged);
    file->write(bytes_of(*before));
    file->sync();
    file->close();
    fs.rename(staged, manifest);
  } else {
    fs.remove(manifest);
  }
}

void commit_on_disk(FileSystem& fs, const std::string& folder, Staging& staging,
                    const std::optional<std::string>& before) {
  check_destinations(fs, folder, staging.files());
  staging.seal();
  fs.sync_folder(folder);
  staging.keep();  // Even a rename that reports failure may have happened, as on NFS.
  fs.rename(join_path(staging.path(), kManifestName), join_path(folder, kManifestName));
  try {
    fs.sync_folder(folder);
    for (const std::string& parent : fs.parents(folder)) fs.sync_folder(parent);
  } catch (Error& error) {
    try {
      take_back(fs, folder, staging, before);
    } catch (const Error&) {
      error.add_context("The save could not be taken back: the folder loads either it or the one before, whole.");
    }
    throw;
  }
  try {
    move_into_place(fs, folder, staging.path(), staging.files());
  } catch (Error& error) {
    error.add_context("The save is committed and Oarlock loads it, whole. Other tools may not until the next save.");
    throw;
  }
}

// Objects stay under their unique keys. A writer that began before us can no longer commit, so its objects may go.
void commit_on_store(FileSystem& fs, const std::string& folder, Staging& staging, const Manifest& before,
                     const Names& older_stagings) {
  staging.seal();
  staging.keep();
  fs.rename(join_path(staging.path(), kManifestName), join_path(folder, kManifestName));
  try {
    for (const auto& [name, file] : before.files) {
      if (staging.files().contains(name)) fs.remove(join_path(join_path(folder, file.staging), name));
    }
    for (const std::string& name : older_stagings) {
      if (files_staged_in(staging.manifest(), name).empty()) remove_tree(fs, join_path(folder, name));
    }
  } catch (Error& error) {
    error.add_context("The save is committed and Oarlock loads it, whole. Only the removal of older objects failed.");
    throw;
  }
}

// Describes the variables of a replaced file anew, so that a tensor may have changed its shape.
std::vector<VariableRecord> reread(FileReader& file, const std::string& path, std::vector<VariableRecord> records) {
  uint64_t offset = 0;
  for (VariableRecord& record : records) {
    const VariableLayout layout = read_layout(file, path, offset, record.entry.meta.kind);
    offset = layout.end;
    record = layout.record(record.entry.name, record.fingerprint);
  }
  return records;
}

}  // namespace

std::optional<std::string> read_manifest_text(FileSystem& fs, const std::string& folder) {
  const std::string path = join_path(folder, kManifestName);
  const auto file = fs.open(path);
  if (!file) return std::nullopt;
  require<IoError>(file->size() <= kMostManifestBytes, "{} is damaged: it is larger than 256 MiB", path);
  return read_all(*file);
}

std::optional<Manifest> read_manifest(FileSystem& fs, const std::string& folder) {
  const std::optional<std::string> text = read_manifest_text(fs, folder);
  if (!text) return std::nullopt;
  return parse_manifest(*text, join_path(folder, kManifestName));
}

void commit_files(FileSystem& fs, const std::string& folder, const std::function<void(Staging&)>& fill) {
  fs.make_folders(folder);
  const auto lock = fs.lock(folder);
  const Names older_stagings = fs.is_object_store() ? stagings_in(fs, folder) : Names();
  const std::optional<std::string> text = read_manifest_text(fs, folder);
  Manifest before;
  try {
    if (text) before = parse_manifest(*text, join_path(folder, kManifestName));
  } catch (IoError& error) {
    error.add_context("Nothing was saved. Remove the manifest, or save into another folder.");
    throw;
  }
  if (!fs.is_object_store()) settle(fs, folder, before);

  Staging staging(fs, folder, before);
  fill(staging);
  if (fs.is_object_store()) {
    commit_on_store(fs, folder, staging, before, older_stagings);
  } else {
    commit_on_disk(fs, folder, staging, text);
  }
}

void accept_files(FileSystem& fs, const std::string& folder, const Names& files) {
  require<IoError>(read_manifest(fs, folder).has_value(), "{} has no {}", folder, kManifestName);
  commit_files(fs, folder, [&](Staging& staging) {
    auto& listed = staging.manifest().files;
    for (const std::string& name : files) {
      const auto found = listed.find(name);
      require(found != listed.end(), "the manifest of {} does not list '{}'", folder, name);
      FileRecord& record = found->second;
      const std::string path = join_path(fs.is_object_store() ? join_path(folder, record.staging) : folder, name);
      if (const auto file = fs.open(path)) {
        record.size = file->size();
        record.checksum = checksum_of(*file);
        if (record.pickle) record.variables.clear();
        record.variables = reread(*file, path, std::move(record.variables));
      } else {
        listed.erase(found);
      }
    }
  });
}

}  // namespace oarlock
