#include "inference/model_files.h"

#include <algorithm>
#include <filesystem>

namespace oarlock::inference {
namespace {

namespace paths = std::filesystem;

// The one file with a usual name, or else nothing. It opens no other, since it may not be allowed to.
std::string usual_file(FileSystem& fs, const SavedState& saved, const std::string& stem, std::string_view suffix) {
  // A file that a save has committed may not have been moved into place yet, so the manifest counts too.
  std::set<std::string> listed;
  if (const std::optional<Manifest>& manifest = saved.manifest()) {
    for (const auto& [name, record] : manifest->files) listed.insert(name);
  }
  const auto is_file = [&](const std::string& name) {
    return listed.contains(name) || fs.open(join_path(saved.folder(), name)) != nullptr;
  };
  for (const std::string& name : {"__" + stem + "__", stem}) {
    if (is_file(name)) return name;
  }
  std::set<std::string> names = listed;
  for (const std::string& name : fs.list(saved.folder())) names.insert(name);
  std::erase_if(names, [&](const std::string& name) { return !name.ends_with(suffix) || !is_file(name); });
  return names.size() == 1 ? *names.begin() : "";
}

std::string usual_program(FileSystem& fs, const SavedState& saved) {
  return usual_file(fs, saved, "model", ".pdmodel");
}

// A combined file of any name is known by its manifest, unless each weight has a file of its own.
std::string usual_weights(FileSystem& fs, const SavedState& saved, const ModelProgram& program) {
  const auto dense =
      std::ranges::find(program.weights, VarKind::kTensor, [](const VarDesc& var) { return var.meta.kind; });
  if (dense == program.weights.end()) return "";
  std::string usual = usual_file(fs, saved, "params", ".pdiparams");
  if (!usual.empty() && usual != dense->name) return usual;
  const std::optional<Manifest>& manifest = saved.manifest();
  if (!manifest || manifest->files.contains(dense->name)) return "";
  const auto is_dense = [&](const VariableRecord& variable) { return variable.entry.name == dense->name; };
  for (const auto& [name, record] : manifest->files) {
    if (!record.pickle && std::ranges::any_of(record.variables, is_dense)) return name;
  }
  return "";
}

paths::path path_of(const ModelFiles& files, const std::string& file) { return paths::path(files.folder) / file; }
std::string folder_of(const paths::path& file) { return file.has_parent_path() ? file.parent_path().string() : "."; }

std::string weights_folder(FileSystem& fs, const ModelFiles& files) {
  const std::string& file = files.weights.empty() ? files.program : files.weights;
  std::string folder = file.empty() ? files.folder : folder_of(path_of(files, file));
  require<IoError>(fs.kind(folder) != FileKind::kAbsent, "the folder '{}' does not exist", folder);
  require<IoError>(fs.kind(folder) != FileKind::kFile, "{} is a file, not a folder", folder);
  return folder;
}

std::shared_ptr<const ModelProgram> read_program(SavedState& saved, const std::string& name) {
  const std::string path = join_path(saved.folder(), name);
  const std::optional<std::string> bytes = saved.read_file(name);
  if (!bytes) fail<IoError>("{} does not exist", path);
  try {
    return std::make_shared<const ModelProgram>(*bytes, saved.read_file(std::string(kColumnsName)));
  } catch (const Error& error) {
    fail<IoError>("{} cannot be used as an inference model: {}", path, error.what());
  }
}

}  // namespace

bool holds_model(FileSystem& fs, const std::string& folder) {
  return !usual_program(fs, SavedState(fs, folder)).empty();
}

OpenModel::OpenModel(FileSystem& fs, const ModelFiles& files) : saved(fs, weights_folder(fs, files)) {
  combined = paths::path(files.weights).filename().string();
  if (files.program.empty()) {
    const std::string name = usual_program(fs, saved);
    require<IoError>(!name.empty(), "{} holds no __model__, model or single *.pdmodel", saved.folder());
    program = read_program(saved, name);
    if (combined.empty()) combined = usual_weights(fs, saved, *program);
  } else if (const paths::path path = path_of(files, files.program); folder_of(path) == saved.folder()) {
    program = read_program(saved, path.filename().string());
  } else {
    SavedState other(fs, folder_of(path));
    program = read_program(other, path.filename().string());
  }
}

}  // namespace oarlock::inference
