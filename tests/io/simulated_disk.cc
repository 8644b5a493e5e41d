#include "tests/io/simulated_disk.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "framework/error.h"

namespace oarlock {
namespace {

std::string parent_of(const std::string& path) { return path.substr(0, std::max<size_t>(1, path.rfind('/'))); }

// All subsets of a few things. Of many: none, all, each alone, all but each, and some at random.
std::vector<std::vector<bool>> subsets(size_t count) {
  std::vector<std::vector<bool>> found;
  if (count <= 5) {
    for (size_t bits = 0; bits < size_t{1} << count; ++bits) {
      found.emplace_back(count);
      for (size_t i = 0; i < count; ++i) found.back()[i] = (bits >> i & 1) != 0;
    }
    return found;
  }
  for (const bool most : {false, true}) {
    found.emplace_back(count, most);
    for (size_t i = 0; i < count; ++i) found.emplace_back(count, most)[i] = !most;
  }
  std::mt19937 random(count);
  for (int draw = 0; draw < 8; ++draw) {
    found.emplace_back(count);
    for (size_t i = 0; i < count; ++i) found.back()[i] = random() % 2 != 0;
  }
  return found;
}

}  // namespace

class SimulatedDisk::Reader : public FileReader {
 public:
  Reader(SimulatedDisk& disk, Id node) : disk_(disk), node_(node) {}
  uint64_t size() const override { return disk_.nodes_[node_].bytes.size(); }
  void read(uint64_t offset, std::span<std::byte> bytes) override {
    disk_.call("read");
    require<IoError>(offset + bytes.size() <= size(), "a read past the end");
    if (!bytes.empty()) std::memcpy(bytes.data(), disk_.nodes_[node_].bytes.data() + offset, bytes.size());
  }

 private:
  SimulatedDisk& disk_;
  Id node_;
};

class SimulatedDisk::Writer : public FileWriter {
 public:
  Writer(SimulatedDisk& disk, Id node, std::string path) : disk_(disk), node_(node), path_(std::move(path)) {}
  void write(std::span<const std::byte> bytes) override {
    disk_.call("write " + path_);
    disk_.nodes_[node_].bytes.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  void sync() override {
    Node& node = disk_.nodes_[node_];
    const bool lost_before = std::exchange(node.lost, true);
    disk_.call("sync " + path_);
    node.lost = lost_before;
    if (disk_.counts_as_sync(path_) && !node.lost) node.synced = node.bytes.size();
  }
  void close() override { disk_.call("close " + path_); }

 private:
  SimulatedDisk& disk_;
  Id node_;
  std::string path_;
};

void SimulatedDisk::call(const std::string& what) {
  const std::lock_guard lock(mutex_);
  const int number = calls_++;
  require<IoError>(!fails || !fails(number, what), "the disk failed to {}", what);
}

bool SimulatedDisk::counts_as_sync(const std::string& path) {
  syncs_.push_back(path);
  return static_cast<int>(syncs_.size()) - 1 != skipped_sync;
}

SimulatedDisk::Id SimulatedDisk::find(const std::string& path) const {
  if (path == "/") return 0;
  const Id folder = find(parent_of(path));
  if (folder == kNone) return kNone;
  const auto found = nodes_[folder].names.find(path.substr(path.rfind('/') + 1));
  return found == nodes_[folder].names.end() ? kNone : found->second;
}

SimulatedDisk::Name SimulatedDisk::name_of(const std::string& path) const {
  const Id folder = find(parent_of(path));
  require<IoError>(folder != kNone && nodes_[folder].folder, "{} is in no folder", path);
  return {folder, path.substr(path.rfind('/') + 1)};
}

SimulatedDisk::Id SimulatedDisk::add(const std::string& path, bool folder) {
  require<IoError>(find(path) == kNone, "{} exists", path);
  nodes_.push_back({folder});
  change({nodes_.size() - 1, {}, name_of(path)});
  return nodes_.size() - 1;
}

void SimulatedDisk::change(const Change& change) {
  changes_.push_back(change);
  apply(change);
}

void SimulatedDisk::apply(const Change& change) {
  if (change.from.folder != kNone) nodes_[change.from.folder].names.erase(change.from.name);
  if (change.to.folder != kNone) nodes_[change.to.folder].names[change.to.name] = change.node;
}

FileKind SimulatedDisk::kind(const std::string& path) {
  call("examine " + path);
  const Id node = find(path);
  if (node == kNone) return FileKind::kAbsent;
  return nodes_[node].folder ? FileKind::kFolder : FileKind::kFile;
}

std::vector<std::string> SimulatedDisk::list(const std::string& folder) {
  call("list " + folder);
  std::vector<std::string> names;
  if (const Id node = find(folder); node != kNone) {
    for (const auto& [name, child] : nodes_[node].names) names.push_back(name);
  }
  return names;
}

std::unique_ptr<FileReader> SimulatedDisk::open(const std::string& file) {
  call("open " + file);
  const Id node = find(file);
  return node == kNone || nodes_[node].folder ? nullptr : std::make_unique<Reader>(*this, node);
}

std::unique_ptr<FileWriter> SimulatedDisk::create(const std::string& file) {
  call("create " + file);
  return std::make_unique<Writer>(*this, add(file, false), file);
}

void SimulatedDisk::make_folders(const std::string& folder) {
  if (find(folder) != kNone) return;
  make_folders(parent_of(folder));
  call("make " + folder);
  add(folder, true);
}

void SimulatedDisk::rename(const std::string& from, const std::string& to) {
  call("rename to " + to);
  require<IoError>(find(from) != kNone, "{} does not exist", from);
  change({find(from), name_of(from), name_of(to)});
}

void SimulatedDisk::remove(const std::string& path) {
  call("remove " + path);
  const Id node = find(path);
  if (node == kNone) return;
  require<IoError>(nodes_[node].names.empty(), "{} is not empty", path);
  change({node, name_of(path), {}});
}

void SimulatedDisk::sync_folder(const std::string& folder) {
  call("sync " + folder);
  const Id node = find(folder);
  require<IoError>(node != kNone, "{} does not exist", folder);
  if (!counts_as_sync(folder)) return;
  for (Change& change : changes_) {
    if ((change.to.folder != kNone ? change.to : change.from).folder == node) change.durable = true;
  }
}

std::vector<std::string> SimulatedDisk::parents(const std::string& folder) {
  std::vector<std::string> found;
  for (std::string path = folder; path != "/";) found.push_back(path = parent_of(path));
  return found;
}

std::unique_ptr<FolderLock> SimulatedDisk::lock(const std::string& folder) {
  call("lock " + folder);
  return std::make_unique<FolderLock>();
}

SimulatedDisk SimulatedDisk::survivor(const std::vector<bool>& kept, Bytes bytes) const {
  SimulatedDisk disk;
  disk.nodes_ = nodes_;
  for (Id id = 0; id < nodes_.size(); ++id) {
    Node& node = disk.nodes_[id];
    node.names = start_.contains(id) ? start_.at(id) : std::map<std::string, Id>();
    if (bytes == Bytes::kLost || node.lost) {
      node.bytes.resize(node.synced);
    } else if (bytes == Bytes::kTorn) {
      std::fill_n(node.bytes.data() + node.synced, (node.bytes.size() - node.synced + 1) / 2, '\xee');
    }
    node.synced = node.bytes.size();
    node.lost = false;
  }
  size_t pending = 0;
  for (const Change& change : changes_) {
    if (change.durable || kept[pending++]) disk.apply(change);
  }
  for (Id id = 0; id < nodes_.size(); ++id) disk.start_[id] = disk.nodes_[id].names;
  return disk;
}

bool SimulatedDisk::all_survivors(const std::function<bool(SimulatedDisk&)>& visit) const {
  const bool unsynced = std::ranges::any_of(nodes_, [](const Node& node) { return node.synced < node.bytes.size(); });
  for (const auto& kept : subsets(std::ranges::count(changes_, false, &Change::durable))) {
    for (const Bytes bytes : {Bytes::kLost, Bytes::kTorn, Bytes::kKept}) {
      if (bytes != Bytes::kLost && !unsynced) continue;
      if (SimulatedDisk disk = survivor(kept, bytes); !visit(disk)) return false;
    }
  }
  return true;
}

}  // namespace oarlock
