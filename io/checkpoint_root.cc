#include "io/checkpoint_root.h"

#include <algorithm>
#include <charconv>

#include "io/commit.h"

namespace oarlock {
namespace {

constexpr std::string_view kFolderPrefix = "checkpoint-";

std::optional<int64_t> number_of(const std::string& name) {
  if (!name.starts_with(kFolderPrefix)) return std::nullopt;
  int64_t number = 0;
  std::from_chars(name.data() + kFolderPrefix.size(), name.data() + name.size(), number);
  return number > 0 && CheckpointRoot::name(number) == name ? std::optional(number) : std::nullopt;
}

std::optional<CheckpointRecord> read_record(FileSystem& fs, const std::string& folder) {
  try {
    const std::optional<Manifest> manifest = read_manifest(fs, folder);
    return manifest ? manifest->checkpoint : std::nullopt;
  } catch (const IoError&) {
    return std::nullopt;
  }
}

// Call it under the lock. A dead writer may have renamed a checkpoint to one of these names and not synced that.
void remove_leftovers(FileSystem& fs, const std::string& root) {
  for (const std::string& name : fs.list(root)) {
    if (!name.starts_with(kStagingPrefix)) continue;
    fs.sync_folder(root);
    remove_tree(fs, join_path(root, name));
  }
}

}  // namespace

std::string CheckpointRoot::name(int64_t number) { return fmt::format("{}{:06}", kFolderPrefix, number); }

std::string CheckpointRoot::path(int64_t number) const { return join_path(root_, name(number)); }

std::vector<int64_t> CheckpointRoot::numbers() const {
  std::vector<int64_t> found;
  for (const std::string& entry : fs_.list(root_)) {
    const std::optional<int64_t> number = number_of(entry);
    if (!number) continue;
    // On a disk a folder without a manifest is damaged; on an object store it is an upload that has not ended.
    if (fs_.is_object_store() && fs_.kind(join_path(path(*number), kManifestName)) == FileKind::kAbsent) continue;
    found.push_back(*number);
  }
  std::sort(found.begin(), found.end());
  return found;
}

void CheckpointRoot::add(int64_t number, const std::function<void(Staging&)>& fill) {
  const auto require_newest = [&] {
    const std::vector<int64_t> found = numbers();
    if (found.empty() || found.back() < number) return;
    fail<IoError>("another job has written {}; give each job a folder of its own", path(found.back()));
  };
  if (fs_.is_object_store()) {
    return commit_files(fs_, path(number), [&](Staging& staging) {
      require_newest();
      fill(staging);
      require_newest();  // During a long upload, another job may have written this number and removed it again.
    });
  }
  fs_.make_folders(root_);
  const auto lock = fs_.lock(root_);
  require_newest();
  require(!read_manifest_text(fs_, root_), "{} holds a saved model; checkpoints need a folder of their own", root_);
  remove_leftovers(fs_, root_);

  Staging staging(fs_, root_, {});
  fill(staging);
  staging.seal();
  fs_.rename(staging.path(), path(number));
  staging.keep();
  try {
    fs_.sync_folder(root_);
    for (const std::string& parent : fs_.parents(root_)) fs_.sync_folder(parent);
  } catch (Error& error) {
    try {
      fs_.rename(path(number), staging.path());
    } catch (const Error&) {
      error.add_context("The save could not be taken back: the folder loads either it or the one before, whole.");
    }
    throw;
  }
}

void CheckpointRoot::clean(int64_t keep) {
  const auto lock = fs_.lock(root_);
  const std::vector<int64_t> all = numbers();
  std::set<int64_t> bases;
  std::vector<int64_t> unwanted;
  int64_t kept = 0;
  bool finite = false;
  for (auto at = all.rbegin(); at != all.rend(); ++at) {
    const std::optional<CheckpointRecord> record = read_record(fs_, path(*at));
    const bool wanted = kept < keep || bases.contains(*at) || (!finite && (!record || record->finite));
    if (!wanted) {
      unwanted.push_back(*at);
    } else if (!record) {
      break;  // It may be whole after all, and need any of the older ones.
    } else {
      ++kept;
      finite = finite || record->finite;
      if (const auto base = number_of(record->base)) bases.insert(*base);
    }
  }
  for (const int64_t number : unwanted) remove(number);  // Newest first, so that no delta outlasts its base.
  if (!fs_.is_object_store() || all.empty()) return;
  for (const std::string& entry : fs_.list(root_)) {
    const std::optional<int64_t> number = number_of(entry);
    const bool abandoned = number && *number < all.back() && !std::binary_search(all.begin(), all.end(), *number);
    if (abandoned) remove_tree(fs_, path(*number));
  }
}

void CheckpointRoot::remove(int64_t number) {
  if (fs_.is_object_store()) {
    fs_.remove(join_path(path(number), kManifestName));
    return remove_tree(fs_, path(number));
  }
  const std::string hidden = join_path(root_, std::string(kStagingPrefix) + name(number));
  fs_.rename(path(number), hidden);
  fs_.sync_folder(root_);
  remove_tree(fs_, hidden);
}

SavedState CheckpointRoot::open(int64_t number) const {
  SavedState saved(fs_, path(number));
  const std::optional<Manifest>& manifest = saved.manifest();
  require<IoError>(manifest && manifest->checkpoint, "{} is missing, or is not a checkpoint's",
                   join_path(path(number), kManifestName));
  std::string report;
  for (const std::string& problem : saved.verify()) report += (report.empty() ? "" : "\n") + problem;
  require<IoError>(report.empty(), "{}", report);
  return saved;
}

void commit_save(FileSystem& fs, const std::string& folder, const std::function<void(Staging&)>& fill) {
  commit_files(fs, folder, [&](Staging& staging) {
    const CheckpointRoot root(fs, folder);
    const auto is_checkpoint = [&](int64_t number) { return read_record(fs, root.path(number)).has_value(); };
    require(!staging.manifest().checkpoint && std::ranges::none_of(root.numbers(), is_checkpoint),
            "{} belongs to a CheckpointManager; save into another folder", folder);
    fill(staging);
  });
}

SavedState open_saved(FileSystem& fs, const std::string& path,
                      const std::function<void(const std::string&)>& announce) {
  require<IoError>(fs.kind(path) != FileKind::kAbsent, "the folder {} does not exist", path);
  require<IoError>(fs.kind(path) != FileKind::kFile, "{} is a file, not a folder", path);
  SavedState saved(fs, path);
  if (saved.manifest()) return saved;
  const CheckpointRoot root(fs, path);
  const std::vector<int64_t> numbers = root.numbers();
  if (numbers.empty()) {
    require<IoError>(fs.kind(join_path(path, kCheckpointDetailsName)) == FileKind::kAbsent, "{} is missing",
                     join_path(path, kManifestName));
    return saved;
  }
  std::string report;
  for (auto at = numbers.rbegin(); at != numbers.rend(); ++at) {
    try {
      SavedState found = root.open(*at);
      if (!report.empty())
        announce(fmt::format("Loading {}, because later ones are damaged:{}", found.folder(), report));
      return found;
    } catch (const IoError& error) {
      report += fmt::format("\n{}", error.what());
    }
  }
  fail<IoError>("none of the checkpoints in {} is whole:{}", path, report);
}

}  // namespace oarlock
