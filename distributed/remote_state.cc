#include "distributed/remote_state.h"

#include "framework/random.h"
#include "framework/table_block.h"

namespace oarlock {
namespace {

constexpr size_t kMostPieceBytes = size_t{2} << 20;

// Holds the job's turn to save or load, from a cut until it is released or dropped.
class RemoteTurn {
 public:
  RemoteTurn(const Job& job, std::shared_ptr<Lane> lane) : job_(job), lane_(std::move(lane)) {}
  ~RemoteTurn() {
    try {
      release({});
    } catch (...) {  // The job has failed, and the servers let go by themselves.
    }
  }

  Lane& lane() const { return *lane_; }
  const JobVariable& variable(size_t entry) const { return *variables_.at(entry); }

  std::vector<Reply> begin(const Names& names, wire::Cut cut) {
    for (const std::string& name : names) {
      const JobVariable* variable = job_.find(name);
      require(variable != nullptr && variable->is_held(), "the servers do not hold {}", name);
      variables_.push_back(variable);
      cut.add_variables(static_cast<int>(variable - job_.variables.data()));
    }
    Request request;
    request.header.mutable_freeze();
    lane_->settle();
    held_ = true;
    // Server 0 alone decides whose turn it is.
    lane_->send(0, request);
    std::vector<Reply> frozen{lane_->receive(0)};
    for (int server = 1; server < job_.servers; ++server) lane_->send(server, request);
    for (int server = 1; server < job_.servers; ++server) frozen.push_back(lane_->receive(server));

    std::map<std::pair<uint64_t, int>, wire::Mark> furthest;
    for (const Reply& reply : frozen) {
      for (const wire::Mark& mark : reply.header.marks()) {
        wire::Mark& kept = furthest[{mark.incarnation(), mark.lane()}];
        if (mark.number() >= kept.number()) kept = mark;
      }
    }
    for (const auto& [lane, mark] : furthest) *cut.add_marks() = mark;
    *request.header.mutable_cut() = std::move(cut);
    return lane_->broadcast(request);
  }

  void release(wire::Release release) {
    if (!std::exchange(held_, false)) return;
    Request request;
    *request.header.mutable_release() = std::move(release);
    for (int server = 0; server < job_.servers; ++server) lane_->send(server, request);
    for (int server = 0; server < job_.servers; ++server) lane_->receive(server);
  }

 private:
  const Job& job_;
  std::shared_ptr<Lane> lane_;
  std::vector<const JobVariable*> variables_;
  bool held_ = false;
};

class RemoteSnapshot : public Snapshot {
 public:
  RemoteSnapshot(const Job& job, std::shared_ptr<Lane> lane) : turn_(job, std::move(lane)), parts_(job.servers) {}

  std::vector<Reply> take(const Names& names, SnapshotKind kind) {
    wire::Cut cut;
    cut.set_snapshot_kind(static_cast<int>(kind));
    std::vector<Reply> replies = turn_.begin(names, std::move(cut));
    for (int i = 0; i < std::ssize(names); ++i) {
      StateEntry& entry = entries_.emplace_back(StateEntry{names[i], turn_.variable(i).meta});
      for (const Reply& reply : replies) {
        require<PeerError>(i < reply.header.row_counts_size(), "a server's answer to a cut is malformed");
        entry.row_count += reply.header.row_counts(i);
      }
    }
    return replies;
  }

  const std::vector<StateEntry>& entries() const override { return entries_; }

  std::span<const std::byte> next(size_t entry) override {
    const Layout& layout = turn_.variable(entry).layout;
    if (entry != entry_) {
      turn_.lane().settle();
      entry_ = entry;
      offset_ = 0;
      last_server_ = -1;
      for (int server = 0; server < std::ssize(parts_); ++server) {
        parts_[server] = {};
        if (layout.is_read_from(server)) ask(server);
      }
    }
    if (layout.is_hashed()) return next_block();
    piece_.resize(std::min(kMostPieceBytes, layout.bytes() - offset_));
    layout.for_each_run(offset_, piece_.size(),
                        [&](const Layout::Run& run) { read(run.server, &piece_[run.offset - offset_], run.size); });
    offset_ += piece_.size();
    return piece_;
  }

  void mark_saved() override {
    wire::Release release;
    release.set_complete(true);
    turn_.release(std::move(release));
  }

 private:
  // What has come from one server, and is not yet read.
  struct Part {
    Bytes bytes;
    BytesReader reader{bytes};
  };

  void ask(int server) {
    Request request;
    request.header.mutable_read()->set_entry(static_cast<int>(entry_));
    turn_.lane().send(server, std::move(request));
  }

  // The servers take turns, so that each lets go of its rows at the same pace. One that is not asked has ended.
  std::span<const std::byte> next_block() {
    piece_.clear();
    for (size_t tried = 0; tried < parts_.size() && piece_.empty(); ++tried) {
      last_server_ = (last_server_ + 1) % static_cast<int>(parts_.size());
      if (!turn_.lane().is_waiting(last_server_)) continue;
      const Bytes block = turn_.lane().receive(last_server_).payload;
      if (block.size() > 0) ask(last_server_);
      BytesReader(block).read(piece_, static_cast<int64_t>(block.size()));
    }
    return piece_;
  }

  // The server makes its next piece while this one is written.
  void read(int server, std::byte* out, size_t size) {
    Part& part = parts_[server];
    while (size > 0) {
      if (part.reader.left() == 0) {
        part.bytes = turn_.lane().receive(server).payload;
        require<PeerError>(part.bytes.size() > 0, "server {} sent too little of {}", server, entries_[entry_].name);
        part.reader = BytesReader(part.bytes);
        ask(server);
      }
      const size_t length = std::min(size, part.reader.left());
      part.reader.read(out, length);
      out += length;
      size -= length;
    }
  }

  RemoteTurn turn_;
  std::vector<StateEntry> entries_;
  std::vector<Part> parts_;
  size_t entry_ = std::numeric_limits<size_t>::max();
  size_t offset_ = 0;
  int last_server_ = -1;
  std::vector<std::byte> piece_;
};

class RemoteRestore : public Restore {
 public:
  RemoteRestore(const Job& job, std::shared_ptr<Lane> lane, std::function<void()> on_finish)
      : job_(job), turn_(job, std::move(lane)), on_finish_(std::move(on_finish)) {}

  void begin(const std::vector<StateEntry>& entries) {
    Names names;
    for (const StateEntry& entry : entries) {
      names.push_back(entry.name);
      const JobVariable* held = job_.find(entry.name);
      if (held == nullptr) continue;
      require(entry.meta.kind == held->meta.kind && entry.meta.dtype == held->meta.dtype &&
                  entry.meta.shape == held->meta.shape,
              "the servers hold {} as {}, so it cannot become {}", entry.name, held->meta, entry.meta);
    }
    wire::Cut cut;
    cut.set_load(true);
    turn_.begin(names, std::move(cut));
    digests_.resize(entries.size());
  }

  void write(size_t entry, uint64_t offset, std::span<const std::byte> bytes) override {
    const JobVariable& variable = turn_.variable(entry);
    require(offset <= variable.layout.bytes() && bytes.size() <= variable.layout.bytes() - offset,
            "a write goes past the end of {}", variable.name);
    for (size_t first = 0; first < bytes.size(); first += kMostPieceBytes) {
      const std::span<const std::byte> piece = bytes.subspan(first, std::min(kMostPieceBytes, bytes.size() - first));
      add_to_digest(entry, offset + first, piece);
      for (int server = 0; server < job_.servers; ++server) {
        Request request;
        variable.layout.cut(server, offset + first, piece, [&](size_t part_offset, size_t size) {
          request.header.mutable_write()->set_offset(part_offset);
          return request.payload.allocate(size);
        });
        if (request.header.has_write()) send(server, entry, std::move(request));
      }
    }
  }

  void apply_block(size_t entry, std::span<const std::byte> bytes) override {
    const JobVariable& variable = turn_.variable(entry);
    if (!variable.hash_table) fail("{} is not a hash table", variable.name);
    const TableBlock block(bytes);
    std::vector<bool> concerned(job_.servers);
    const auto [first, last] = block.shard_range(variable.hash_table->shards());
    for (int shard = first; shard < last; ++shard) concerned[variable.layout.server_of_shard(shard)] = true;
    add_to_digest(entry, digests_[entry], bytes);  // A table's blocks come in order, and the order counts.
    Request request;
    request.payload.append_copy(bytes);
    for (int server = 0; server < job_.servers; ++server) {
      const bool opens = block.head.content == BlockHead::kOpening && variable.layout.is_on(server);
      if (opens || concerned[server]) send(server, entry, request);
    }
  }

  void finish() override {
    for (int server = 0; server < job_.servers; ++server) await(server);
    wire::Release release;
    release.set_complete(true);
    release.mutable_digests()->Assign(digests_.begin(), digests_.end());
    turn_.release(std::move(release));
    on_finish_();
  }

 private:
  // A sum, because pieces come in any order.
  void add_to_digest(size_t entry, uint64_t offset, std::span<const std::byte> bytes) {
    digests_[entry] += mix(hash_name({reinterpret_cast<const char*>(bytes.data()), bytes.size()}) + mix(offset));
  }

  void await(int server) {
    if (turn_.lane().is_waiting(server)) turn_.lane().receive(server);
  }

  void send(int server, size_t entry, Request request) {
    request.header.mutable_write()->set_entry(static_cast<int>(entry));
    await(server);
    turn_.lane().send(server, std::move(request));
  }

  const Job& job_;
  RemoteTurn turn_;
  std::function<void()> on_finish_;
  std::vector<uint64_t> digests_;
};

}  // namespace

std::unique_ptr<Snapshot> snapshot_servers(const Job& job, std::shared_ptr<Lane> lane, const Names& names,
                                           SnapshotKind kind, std::vector<Reply>& replies) {
  auto snapshot = std::make_unique<RemoteSnapshot>(job, std::move(lane));
  replies = snapshot->take(names, kind);
  return snapshot;
}

std::unique_ptr<Restore> restore_servers(const Job& job, std::shared_ptr<Lane> lane,
                                         const std::vector<StateEntry>& entries, std::function<void()> on_finish) {
  auto restore = std::make_unique<RemoteRestore>(job, std::move(lane), std::move(on_finish));
  restore->begin(entries);
  return restore;
}

}  // namespace oarlock
