#include "io/saved_state.h"

#include <algorithm>

#include "io/commit.h"
#include "io/variable_file.h"

namespace oarlock {
namespace {

constexpr int kMostChainLength = 1000;
constexpr int kMostOpenAttempts = 100;

std::string sibling(std::string folder, const std::string& name) {
  while (folder.size() > 1 && folder.back() == '/') folder.pop_back();
  const size_t slash = folder.rfind('/');
  const std::string last = folder.substr(slash + 1);
  if (last == "." || last == "..") return join_path(folder, "../" + name);
  return folder.substr(0, slash + 1) + name;
}

bool fits(const Meta& stored, const Meta& wanted) {
  if (stored.kind != wanted.kind || stored.dtype != wanted.dtype || stored.rank() != wanted.rank()) return false;
  const int first = wanted.kind == VarKind::kTensor ? 0 : 1;  // The height of a table is only a hint.
  return compatible(stored.shape.slice(first, stored.rank()), wanted.shape.slice(first, wanted.rank()));
}

// Of a base, only these are of use. A long chain would otherwise need more descriptors than a process may have.
bool holds_table(const FileRecord& file) {
  return !file.variables.empty() && file.variables[0].entry.meta.kind == VarKind::kResource;
}

}  // namespace

SavedState::SavedState(FileSystem& fs, std::string folder) : SavedState(fs, std::move(folder), 0) {}

SavedState::SavedState(FileSystem& fs, std::string folder, int depth) : fs_(&fs), folder_(std::move(folder)) {
  open_listed(depth > 0);
  open_base(depth);
}

// Files are overwritten only after the manifest is, so if it is still the same, those that we opened are its own.
void SavedState::open_listed(bool tables_only) {
  std::optional<std::string> text = read_manifest_text(*fs_, folder_);
  for (int attempt = 0; attempt < kMostOpenAttempts; ++attempt) {
    manifest_.reset();
    readers_.clear();
    if (!text) return;
    manifest_ = parse_manifest(*text, join_path(folder_, kManifestName));
    for (const auto& [name, record] : manifest_->files) {
      if (tables_only && !holds_table(record)) continue;
      auto file = fs_->open(join_path(join_path(folder_, record.staging), name));
      readers_[name] = file ? std::move(file) : fs_->open(join_path(folder_, name));
    }
    std::optional<std::string> now = read_manifest_text(*fs_, folder_);
    if (now == text) return;
    text = std::move(now);
  }
  fail<IoError>("{} is being overwritten faster than it can be opened", folder_);
}

void SavedState::open_base(int depth) {
  if (!manifest_ || !manifest_->checkpoint || manifest_->checkpoint->base.empty()) return;
  const CheckpointRecord& record = *manifest_->checkpoint;
  require<IoError>(depth < kMostChainLength, "{} lies in a chain of more than {} deltas", folder_, kMostChainLength);
  std::string path = sibling(folder_, record.base);
  // Through a link such as "latest", the siblings are those of its target.
  if (fs_->kind(path) == FileKind::kAbsent && !fs_->is_object_store()) {
    if (std::string behind = join_path(folder_, "../" + record.base); fs_->kind(behind) != FileKind::kAbsent) {
      path = std::move(behind);
    }
  }
  base_.reset(new SavedState(*fs_, path, depth + 1));
  const std::optional<Manifest>& found = base_->manifest_;
  require<IoError>(found.has_value(), "{} is a delta, and its base {} is missing", folder_, path);
  require<IoError>(found && found->checkpoint && found->checkpoint->id == record.base_id,
                   "{} is a delta, and {} is not the checkpoint that it was taken after", folder_, path);
}

const FileRecord* SavedState::listed(const std::string& file) const {
  if (!manifest_) return nullptr;
  const auto found = manifest_->files.find(file);
  return found == manifest_->files.end() ? nullptr : &found->second;
}

FileReader* SavedState::reader(const std::string& file) {
  if (const auto found = readers_.find(file); found != readers_.end()) return found->second.get();
  check_file_name(file);
  if (manifest_ && manifest_->checkpoint) return nullptr;  // All of a checkpoint is listed.
  auto opened = fs_->open(join_path(folder_, file));
  if (opened) {
    // A save that was committed after we read the manifest must not pass for plain files.
    const std::optional<Manifest> now = read_manifest(*fs_, folder_);
    require<IoError>(!now || !now->files.contains(file), "{} was saved to while it was being read; load it again",
                     folder_);
  }
  return (readers_[file] = std::move(opened)).get();
}

std::string SavedState::damage(const std::string& file, const std::string& problem) const {
  return fmt::format("{} {}. If it was changed on purpose, run: oarlock checkpoint accept '{}' '{}'",
                     join_path(folder_, file), problem, folder_, file);
}

std::string SavedState::check_size(const std::string& file) {
  const FileReader* in = reader(file);
  if (in == nullptr) return damage(file, "is missing");
  const FileRecord* record = listed(file);
  if (record == nullptr || in->size() == record->size) return "";
  return damage(file, fmt::format("is damaged: it has {} bytes, and was saved with {}", in->size(), record->size));
}

std::string SavedState::check(const std::string& file) {
  if (verified_.contains(file)) return "";
  const FileRecord* record = listed(file);
  if (std::string problem = check_size(file); !problem.empty() || record == nullptr) return problem;
  return checksum_of(*reader(file)) == record->checksum ? "" : damage(file, "is damaged: its checksum is wrong");
}

std::optional<StoredVariable> SavedState::find(const std::string& file, VarKind kind) {
  if (const FileRecord* record = listed(file)) {
    if (record->pickle || record->variables.size() != 1) return std::nullopt;
    return StoredVariable{record->variables.front(), file};
  }
  FileReader* in = reader(file);
  if (in == nullptr) return std::nullopt;
  return StoredVariable{read_layout(*in, join_path(folder_, file), 0, kind).record(file, ""), file};
}

std::optional<StoredVariable> SavedState::find_plain(const std::string& file) {
  FileReader* in = reader(file);
  const std::optional<VarKind> kind = in != nullptr ? kind_by_start(*in) : std::nullopt;
  if (!kind) return std::nullopt;
  try {
    return find(file, *kind);
  } catch (const IoError& first_error) {
    try {
      return find(file, VarKind::kRows);
    } catch (const IoError&) {
      throw first_error;
    }
  }
}

std::vector<StoredVariable> SavedState::find_combined(const std::string& file) {
  std::vector<StoredVariable> variables;
  if (const FileRecord* record = listed(file)) {
    require(!record->pickle, "{} is a pickle; fluid.load reads it", join_path(folder_, file));
    for (const VariableRecord& variable : record->variables) variables.push_back({variable, file, variables.size()});
    return variables;
  }
  const std::string path = join_path(folder_, file);
  FileReader* in = reader(file);
  if (in == nullptr) fail<IoError>("{} does not exist", path);
  for (uint64_t offset = 0; offset < in->size();) {
    const VariableLayout layout = read_layout(*in, path, offset, VarKind::kTensor);
    variables.push_back({{{"", layout.meta.without_lod()}}, file, variables.size()});
    offset = layout.end;
  }
  return variables;
}

std::optional<std::string> SavedState::read_file(const std::string& file) {
  const FileRecord* record = listed(file);
  if (record == nullptr && reader(file) == nullptr) return std::nullopt;
  const std::string problem = check_size(file);
  require<IoError>(problem.empty(), "{}", problem);
  std::string bytes = read_all(*reader(file));
  if (record != nullptr && checksum_of(bytes_of(bytes)) != record->checksum) {
    fail<IoError>("{}", damage(file, "is damaged: its checksum is wrong"));
  }
  return bytes;
}

void SavedState::copy_file(const std::string& file, Staging& destination) {
  const FileRecord* record = listed(file);
  if (record == nullptr) fail("the manifest of {} does not list '{}'", folder_, file);
  const std::string problem = check_size(file);
  require<IoError>(problem.empty(), "{}", problem);
  std::vector<std::byte> buffer(std::min<uint64_t>(record->size, kPieceBytes));
  destination.begin_file(file);
  for (uint64_t offset = 0; offset < record->size; offset += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min<uint64_t>(buffer.size(), record->size - offset));
    reader(file)->read(offset, piece);
    destination.write(piece);
  }
  destination.end_file(record->variables, record->pickle);
  if (destination.manifest().files.at(file).checksum != record->checksum) {
    fail<IoError>("{}", damage(file, "is damaged: its checksum is wrong"));
  }
}

void SavedState::restore_exactly(StateHolder& holder, const std::vector<StateEntry>& wanted) {
  std::vector<Transfer> transfers;
  std::string differences;
  for (const StateEntry& entry : wanted) {
    const std::optional<StoredVariable> found = find(entry.name, entry.meta.kind);
    if (!found) {
      differences += fmt::format("\n  {} is missing", entry.name);
    } else if (const Meta& stored = found->record.entry.meta; !fits(stored, entry.meta)) {
      differences += fmt::format("\n  {} is {} there, and must be {}", entry.name, stored, entry.meta);
    } else {
      transfers.push_back({*found, entry.name});
    }
  }
  require(differences.empty(), "{} does not hold this model, and nothing was loaded:{}", folder_, differences);
  restore(holder, transfers);
}

std::vector<std::string> SavedState::verify(bool with_bases) {
  std::vector<std::string> problems;
  for (SavedState* state = this; state != nullptr && state->manifest_; state = state->base_.get()) {
    for (const auto& [name, record] : state->manifest_->files) {
      if (state != this && !(with_bases && holds_table(record))) continue;
      try {
        if (std::string problem = state->check(name); problem.empty()) {
          state->verified_.insert(name);
        } else {
          problems.push_back(std::move(problem));
        }
      } catch (const IoError& error) {
        problems.emplace_back(error.what());
      }
    }
  }
  return problems;
}

}  // namespace oarlock
