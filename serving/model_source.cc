#include "serving/model_source.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "io/checkpoint_root.h"
#include "io/commit.h"

namespace oarlock::serving {
namespace {

bool holds_export(const inference::ModelFiles& files, const std::string& folder) {
  FileSystem& fs = local_file_system();
  if (std::error_code error; !std::filesystem::is_directory(folder, error)) return false;
  if (!files.program.empty())
    return fs.kind((std::filesystem::path(folder) / files.program).string()) != FileKind::kAbsent;
  try {
    return inference::holds_model(fs, folder);
  } catch (const Error&) {
    return true;  // Its manifest is damaged, which loading it will say.
  }
}

// The newest `most`, newest first. If there is none, the folder itself, so that loading it says what is missing.
Names export_folders(const inference::ModelFiles& files, size_t most) {
  std::error_code error;
  require<IoError>(std::filesystem::is_directory(files.folder, error), "the folder '{}' does not exist", files.folder);
  if (holds_export(files, files.folder)) return {files.folder};
  Names candidates = local_file_system().list(files.folder);
  std::erase_if(candidates,
                [](const std::string& name) { return name.find_first_not_of("0123456789") != std::string::npos; });
  const auto value = [](std::string_view name) {
    name.remove_prefix(std::min(name.find_first_not_of('0'), name.size()));
    return std::pair(name.size(), name);
  };
  std::ranges::sort(candidates, [&](const std::string& a, const std::string& b) { return value(a) > value(b); });
  candidates.emplace_back("model");
  Names folders;
  for (const std::string& name : candidates) {
    const std::string folder = join_path(files.folder, name);
    if (folders.size() < most && holds_export(files, folder)) folders.push_back(folder);
  }
  return folders.empty() ? Names{files.folder} : folders;
}

Names checkpoint_folders(const std::string& checkpoints) {
  if (checkpoints.empty()) return {""};
  const CheckpointRoot root(local_file_system(), checkpoints);
  Names folders;
  for (const int64_t number : root.numbers()) folders.push_back(root.path(number));
  std::ranges::reverse(folders);
  return folders.empty() ? Names{""} : folders;
}

// A log that lies beside the model must not look like an update each time that it tells of one.
bool is_log(const std::string& name, const struct stat& file) {
  struct stat own {};
  return name.ends_with(".log") ||
         (fstat(STDERR_FILENO, &own) == 0 && own.st_dev == file.st_dev && own.st_ino == file.st_ino);
}

// Weights whose names have slashes lie in subfolders. Hidden ones are saves in progress, and one that may
// not be read, such as the lost+found of a volume, is no part of the model.
void stamp_folder(const std::string& folder, int depth, std::string& stamp) {
  constexpr int kDeepest = 3;
  stamp += folder + "\n";
  for (const std::string& name : local_file_system().list(folder)) {
    const std::string path = join_path(folder, name);
    struct stat status {};
    if (name.starts_with('.') || stat(path.c_str(), &status) != 0 || is_log(name, status)) continue;
    if (!S_ISDIR(status.st_mode)) {
      stamp += fmt::format("{} {} {} {} {}\n", name, status.st_ino, status.st_size, status.st_ctim.tv_sec,
                           status.st_ctim.tv_nsec);
    } else if (depth < kDeepest && access(path.c_str(), R_OK | X_OK) == 0) {
      stamp_folder(path, depth + 1, stamp);
    }
  }
}

}  // namespace

Offer ModelSource::look() const {
  Offer offer{files, checkpoint_folders(checkpoints).front()};
  offer.files.folder = std::filesystem::canonical(export_folders(files, 1).front()).string();
  offer.manifest = read_manifest_text(local_file_system(), offer.files.folder).value_or("");
  offer.export_stamp = offer.manifest;
  stamp_folder(offer.files.folder, 0, offer.export_stamp);
  if (!offer.checkpoint.empty()) stamp_folder(offer.checkpoint, 0, offer.checkpoint_stamp);
  return offer;
}

std::vector<Offer> ModelSource::look_back() const {
  const Offer newest = look();
  std::vector<Offer> offers = {newest};
  const Names folders = newest.checkpoint.empty() ? export_folders(files, SIZE_MAX) : checkpoint_folders(checkpoints);
  for (size_t i = 1; i < folders.size(); ++i) {
    Offer& older = offers.emplace_back(newest.checkpoint.empty() ? Offer{files} : newest);
    (newest.checkpoint.empty() ? older.files.folder : older.checkpoint) = folders[i];
  }
  return offers;
}

}  // namespace oarlock::serving
