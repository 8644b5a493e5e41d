// The two passes of a load. The first checks every file; only the second changes anything.
#include <algorithm>
#include <cstring>
#include <mutex>

#include "framework/thread_pool.h"
#include "io/saved_state.h"
#include "io/variable_file.h"

namespace oarlock {
namespace {

// Reads a file once from its start to its end, and sums all of it, also the parts that are passed over.
class SummingReader {
 public:
  explicit SummingReader(FileReader& file) : file_(file) {}

  std::span<const std::byte> read(uint64_t offset, size_t size) {
    skip_to(offset);
    return advance(scratch(size));
  }

  void read_into(uint64_t offset, std::span<std::byte> bytes) {
    skip_to(offset);
    advance(bytes);
  }

  uint64_t finish() {
    skip_to(file_.size());
    return checksum_.value();
  }

 private:
  std::span<std::byte> scratch(size_t size) {
    if (buffer_.size() < size) buffer_.resize(size);
    return std::span(buffer_).first(size);
  }

  void skip_to(uint64_t offset) {
    while (at_ < offset) advance(scratch(std::min<uint64_t>(offset - at_, kPieceBytes)));
  }

  std::span<const std::byte> advance(std::span<std::byte> piece) {
    file_.read(at_, piece);
    checksum_.add(piece);
    at_ += piece.size();
    return piece;
  }

  FileReader& file_;
  uint64_t at_ = 0;
  std::vector<std::byte> buffer_;
  Checksum checksum_;
};

// Writes the part of a piece of a tensor of shape `from` that also lies in a tensor of shape `to`.
void write_overlap(Restore& restore, size_t entry, const Shape& from, const Shape& to, size_t element_bytes,
                   uint64_t offset, std::span<const std::byte> piece) {
  // Beyond this axis the shapes agree, so each index on the axes before it selects one run of bytes in both.
  int axis = from.rank() - 1;
  while (axis > 0 && from[axis] == to[axis]) --axis;
  const uint64_t inner = from.count(axis + 1, from.rank()) * element_bytes;
  const uint64_t from_run = from[axis] * inner;
  const uint64_t to_run = to[axis] * inner;
  const uint64_t end = offset + piece.size();
  for (uint64_t run = offset / from_run; run * from_run < end; ++run) {
    uint64_t target = 0;
    uint64_t stride = to_run;
    bool inside = true;
    uint64_t rest = run;
    for (int outer = axis - 1; outer >= 0; --outer) {
      const uint64_t index = rest % from[outer];
      inside = inside && index < static_cast<uint64_t>(to[outer]);
      target += index * stride;
      stride *= to[outer];
      rest /= from[outer];
    }
    const uint64_t first = std::max(offset, run * from_run);
    const uint64_t last = std::min(end, run * from_run + std::min(from_run, to_run));
    if (inside && first < last) {
      restore.write(entry, target + first - run * from_run, piece.subspan(first - offset, last - first));
    }
  }
}

}  // namespace

class SavedState::Loader {
 public:
  Loader(SavedState& state, const std::vector<Transfer>& transfers) : transfers_(transfers) {
    std::map<std::string, size_t> chain_of;
    for (size_t entry = 0; entry < transfers.size(); ++entry) {
      const StoredVariable& source = transfers[entry].source;
      const auto [found, fresh] = chain_of.emplace(source.file, chains_.size());
      if (fresh) chains_.push_back(chain_to(state, source, transfers[entry].after));
      const bool once = chains_[found->second].entries.emplace(source.index, entry).second;
      require(once, "{} cannot be loaded into two variables at once", source.record.entry.name);
    }
  }

  void run(StateHolder& holder) {
    std::vector<std::string> problems(chains_.size());
    for_each_chain([&](size_t i) { problems[i] = check(chains_[i]); });
    std::string report;
    for (const std::string& problem : problems) report += problem.empty() ? "" : problem + "\n";
    require<IoError>(report.empty(), "{}Nothing was loaded.", report);

    restore_ = holder.restore(entries());
    try {
      for_each_chain([&](size_t i) {
        const Chain& chain = chains_[i];
        // A table that the holder lacks is made from the first description that comes. The rules may have changed.
        if (chain.links.size() > 1) apply(chain.entries.at(0), chain.links.back().layouts.front().opening_block);
        for (const Link& link : chain.links) copy(link, chain);
      });
      restore_->finish();
    } catch (Error& error) {
      error.add_context("The load stopped halfway, so nothing can run until a load succeeds.");
      throw;
    }
  }

 private:
  struct Link {
    SavedState* state;
    std::vector<VariableLayout> layouts;
  };

  // One file and, if it is a delta, those before it, oldest first.
  struct Chain {
    std::string file;
    VarKind kind;
    std::vector<Link> links;
    std::map<size_t, size_t> entries;  // From places in the file.
  };

  static Chain chain_to(SavedState& newest, const StoredVariable& source, const std::string& after) {
    Chain chain{source.file, source.record.entry.meta.kind, {{&newest}}};
    SavedState* state = &newest;
    for (bool delta = source.record.content == SnapshotKind::kDelta; delta;) {
      SavedState* base = state->base_.get();
      if (base != nullptr && !after.empty() && state->manifest_->checkpoint->base_id == after) break;
      const auto before = base != nullptr ? base->find(source.file, chain.kind) : std::nullopt;
      if (!before) fail<IoError>("{} is a delta, and has no base", join_path(state->folder_, source.file));
      delta = before->record.content == SnapshotKind::kDelta;
      state = base;
      chain.links.push_back({state});
    }
    std::reverse(chain.links.begin(), chain.links.end());
    return chain;
  }

  template <class Task>
  void for_each_chain(const Task& task) {
    run_tasks(default_threads(), static_cast<int64_t>(chains_.size()), task);
  }

  static std::string check(Chain& chain) {
    for (Link& link : chain.links) {
      if (std::string problem = link.state->check(chain.file); !problem.empty()) return problem;
      const std::string path = join_path(link.state->folder_, chain.file);
      for (uint64_t offset = 0; link.layouts.size() <= chain.entries.rbegin()->first;) {
        link.layouts.push_back(read_layout(*link.state->reader(chain.file), path, offset, chain.kind));
        offset = link.layouts.back().end;
      }
    }
    return "";
  }

  std::vector<StateEntry> entries() const {
    std::vector<StateEntry> all(transfers_.size());
    for (const Chain& chain : chains_) {
      for (const auto& [place, entry] : chain.entries) {
        const Transfer& transfer = transfers_[entry];
        const VariableLayout& layout = chain.links.back().layouts[place];
        const Meta& listed = transfer.source.record.entry.meta;
        require<IoError>(layout.meta.dtype == listed.dtype && layout.meta.shape == listed.shape,
                         "{} holds {} where its manifest says {}", chain.file, layout.meta, listed);
        all[entry] = {transfer.name, layout.meta, layout.row_count};
        if (!transfer.shape) continue;
        require(chain.kind == VarKind::kTensor && listed.rank() > 0 && listed.rank() == transfer.shape->rank(),
                "{} and {} do not overlap", listed, *transfer.shape);
        all[entry].meta = layout.meta.without_lod().with_shape(*transfer.shape);
      }
    }
    return all;
  }

  void copy(const Link& link, const Chain& chain) {
    SummingReader in(*link.state->reader(chain.file));
    for (const auto& [place, entry] : chain.entries) {
      if (chain.kind == VarKind::kResource) {
        copy_blocks(in, link.layouts[place].extents.front(), entry);
      } else {
        copy_elements(in, link.layouts[place], entry);
      }
    }
    const FileRecord* record = link.state->listed(chain.file);
    require<IoError>(record == nullptr || in.finish() == record->checksum, "{} changed while it was being read",
                     join_path(link.state->folder_, chain.file));
  }

  void copy_blocks(SummingReader& in, const Extent& extent, size_t entry) {
    const uint64_t end = extent.offset + extent.size;
    for (uint64_t at = extent.offset; at < end;) {
      uint64_t size = 0;
      std::memcpy(&size, in.read(at, sizeof(size)).data(), sizeof(size));
      at += sizeof(size);
      require<IoError>(at <= end && size <= end - at, "{} is damaged", transfers_[entry].source.file);
      apply(entry, in.read(at, size));
      at += size;
    }
  }

  void apply(size_t entry, std::span<const std::byte> block) {
    const Transfer& transfer = transfers_[entry];
    std::vector<std::byte> weights;
    if (transfer.weights_only) {
      weights = weights_of_block(block, transfer.source.record.entry.meta.dim(1));
      if (weights.empty()) return;
      block = weights;
    }
    const std::lock_guard lock(mutex_);
    restore_->apply_block(entry, block);
  }

  void copy_elements(SummingReader& in, const VariableLayout& layout, size_t entry) {
    uint64_t offset = 0;
    for (const Extent& extent : layout.extents) {
      for (uint64_t done = 0; done < extent.size; done += kPieceBytes) {
        const Extent piece{extent.offset + done, std::min<uint64_t>(kPieceBytes, extent.size - done)};
        copy_piece(in, piece, layout.meta, entry, offset);
        offset += piece.size;
      }
    }
  }

  void copy_piece(SummingReader& in, const Extent& piece, const Meta& stored, size_t entry, uint64_t offset) {
    const std::optional<Shape>& shape = transfers_[entry].shape;
    std::unique_lock lock(mutex_);
    const std::span<std::byte> memory =
        shape ? std::span<std::byte>() : restore_->memory_for(entry, offset, piece.size);
    lock.unlock();
    if (!memory.empty()) return in.read_into(piece.offset, memory);
    const std::span<const std::byte> bytes = in.read(piece.offset, piece.size);
    lock.lock();
    if (shape) {
      write_overlap(*restore_, entry, stored.shape, *shape, size_of(stored.dtype), offset, bytes);
    } else {
      restore_->write(entry, offset, bytes);
    }
  }

  const std::vector<Transfer>& transfers_;
  std::vector<Chain> chains_;
  std::mutex mutex_;  // Files are read and summed side by side, but a holder takes one piece at a time.
  std::unique_ptr<Restore> restore_;
};

void SavedState::restore(StateHolder& holder, const std::vector<Transfer>& transfers) {
  for (const Transfer& transfer : transfers) reader(transfer.source.file);  // Now, because threads share the map.
  Loader(*this, transfers).run(holder);
}

}  // namespace oarlock
