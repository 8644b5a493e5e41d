#include "io/staging.h"

#include <random>

namespace oarlock {
namespace {

// Syncs lag behind the writing, so that the disk has the next files to work on, and one journal commit serves many.
constexpr size_t kMostUnsyncedFiles = 64;

std::string unique_name() {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}", kStagingPrefix, random(), random());
}

}  // namespace

Staging::Staging(FileSystem& fs, const std::string& parent, Manifest manifest)
    : fs_(fs), name_(unique_name()), path_(join_path(parent, name_)), manifest_(std::move(manifest)) {
  fs_.make_folders(path_);
}

Staging::~Staging() {
  unsynced_.clear();
  try {
    if (!kept_) remove_tree(fs_, path_);
  } catch (const std::exception&) {
    // The error that brought us here is the one to report, and the next writer removes what is left.
  }
}

void Staging::begin_file(const std::string& name) {
  check_file_name(name);
  require(files_.insert(name).second, "two things are to be saved under the one name '{}'", name);
  if (const size_t slash = name.rfind('/'); slash != std::string::npos) {
    fs_.make_folders(join_path(path_, name.substr(0, slash)));
  }
  // An upload holds a large buffer until it ends.
  if (unsynced_.size() == (fs_.is_object_store() ? 1 : kMostUnsyncedFiles)) sync_oldest();
  unsynced_.push_back(fs_.create(join_path(path_, name)));
  current_ = name;
  size_ = 0;
  checksum_ = Checksum();
}

void Staging::write(std::span<const std::byte> bytes) {
  checksum_.add(bytes);
  unsynced_.back()->write(bytes);
  size_ += bytes.size();
}

void Staging::end_file(std::vector<VariableRecord> variables, bool pickle) {
  manifest_.files[current_] = {size_, checksum_.value(), name_, std::move(variables), pickle};
}

void Staging::seal() {
  unsynced_.push_back(fs_.create(join_path(path_, kManifestName)));
  unsynced_.back()->write(bytes_of(serialize(manifest_)));
  while (!unsynced_.empty()) sync_oldest();
  for (const std::string& subfolder : subfolders_of(files_)) fs_.sync_folder(join_path(path_, subfolder));
  fs_.sync_folder(path_);
}

void Staging::sync_oldest() {
  unsynced_.front()->sync();
  unsynced_.front()->close();
  unsynced_.pop_front();
}

std::set<std::string> subfolders_of(const std::set<std::string>& names) {
  std::set<std::string> subfolders;
  for (const std::string& name : names) {
    for (size_t slash = name.find('/'); slash != std::string::npos; slash = name.find('/', slash + 1)) {
      subfolders.insert(name.substr(0, slash));
    }
  }
  return subfolders;
}

}  // namespace oarlock
