#include "io/memory_data.h"

#include <algorithm>
#include <utility>

#include "framework/table_client.h"

namespace oarlock::data {
namespace {

// An exchange goes in rounds, in which a trainer sends about this much.
constexpr size_t kRoundBytes = size_t{16} << 20;

// A message is this, then for each sample its Origin and its record.
struct Header {
  uint64_t seed;
  uint64_t more;  // Not 0 if another round must follow.
};

template <class T>
void append_bytes(std::string& message, std::span<const T> values) {
  message.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

}  // namespace

class MemoryData::MemoryPass : public Pass {
 public:
  MemoryPass(const MemoryData& data, const Position& start, const Order& order)
      : Pass(start, order), chunks_(data.chunks_), total_(static_cast<double>(std::max<size_t>(data.size(), 1))) {
    entries_.reserve(data.size());
    for (const auto& chunk : chunks_) {
      for (size_t i = 0; i < chunk->samples.size(); ++i) {
        const Origin& origin = chunk->origins[i];
        const std::span<const uint32_t> record = chunk->samples[i];
        if (!done_before().empty() && done_before().has(origin, record)) continue;
        entries_.push_back({record.data(), order.shuffled ? 0 : origin.file, order.key(start.pass, origin, record)});
      }
    }
    if (order.shuffled) {
      std::sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) { return a.key < b.key; });
    }
    count_share(1 - static_cast<double>(entries_.size()) / total_);
  }

  Next next(size_t size, Batch& batch) override {
    batch.clear();
    const size_t begin = next_.fetch_add(size);
    if (begin >= entries_.size()) return Next::kEnd;
    const size_t end = std::min(begin + size, entries_.size());
    // The keys reach up to the next sample's, so that the ranges of neighbouring batches join.
    uint64_t first = begin > 0 && continues(begin - 1) ? entries_[begin].key : 0;
    for (size_t i = begin; i < end; ++i) {
      batch.records.push_back(entries_[i].record);
      if (!continues(i)) {
        batch.keys.push_back({entries_[i].file, std::exchange(first, 0), UINT64_MAX});
      } else if (i + 1 == end && entries_[end].key > first) {
        batch.keys.push_back({entries_[i].file, first, entries_[end].key - 1});
      }
    }
    batch.share = static_cast<double>(end - begin) / total_;
    return Next::kBatch;
  }

 private:
  struct Entry {
    Record record;
    uint64_t file;
    uint64_t key;
  };

  bool continues(size_t i) const { return i + 1 < entries_.size() && entries_[i + 1].file == entries_[i].file; }

  Chunks chunks_;
  double total_;
  std::vector<Entry> entries_;
  std::atomic<size_t> next_ = 0;
};

MemoryData::MemoryData(Input input)
    : layout_(input.layout), files_(with_files({}, input)), scan_(std::make_unique<Scan>(std::move(input), SIZE_MAX)) {}

MemoryData::~MemoryData() = default;

bool MemoryData::wait() {
  if (scan_ == nullptr) return true;
  scan_->wait();
  while (std::shared_ptr<Block> block = scan_->take()) arrived_.push_back(std::move(block));
  if (!scan_->finished()) return false;

  // In the order of the files, however many threads read them.
  std::sort(arrived_.begin(), arrived_.end(), [](const auto& a, const auto& b) {
    return std::pair(a->source, a->first) < std::pair(b->source, b->first);
  });
  for (const std::shared_ptr<Block>& block : std::exchange(arrived_, {})) {
    Chunk chunk{std::move(block->samples), {}};
    const uint64_t file = file_id(scan_->input().sources[block->source].name);
    chunk.origins.reserve(chunk.samples.size());
    for (size_t i = 0; i < chunk.samples.size(); ++i) chunk.origins.push_back({file, block->first + i});
    chunks_.push_back(std::make_shared<Chunk>(std::move(chunk)));
  }
  bad_lines_ = scan_->bad_lines();
  scan_ = nullptr;
  return true;
}

void MemoryData::stop() {
  if (scan_ != nullptr) scan_->stop();
}

size_t MemoryData::size() const {
  size_t size = 0;
  for (const auto& chunk : chunks_) size += chunk->samples.size();
  return size;
}

void MemoryData::exchange(TableClient& client, uint64_t seed) {
  share_ = {true, seed, client.trainers(), client.rank()};
  Chunks unsent = std::exchange(chunks_, {});
  for (bool more = true; more;) {
    std::vector<std::string> messages(client.trainers(), std::string(sizeof(Header), '\0'));
    // The fullest message ends a round, which bounds what any trainer receives as well as what each sends.
    for (size_t fullest = 0; !unsent.empty() && fullest * messages.size() < kRoundBytes; unsent.pop_back()) {
      const Chunk& chunk = *unsent.back();
      for (size_t i = 0; i < chunk.samples.size(); ++i) {
        std::string& message = messages[share_.owner(chunk.origins[i], chunk.samples[i])];
        append_bytes(message, std::span(&chunk.origins[i], 1));
        append_bytes(message, chunk.samples[i]);
        fullest = std::max(fullest, message.size());
      }
    }
    const Header header{seed, unsent.size()};
    for (std::string& message : messages) std::memcpy(message.data(), &header, sizeof header);

    more = false;
    int sender = 0;
    for (const std::optional<std::string>& message : client.all_to_all("global_shuffle", messages)) {
      if (!message) fail<PeerError>("global_shuffle needs every trainer, but trainer {} has finished", sender);
      receive(*message, sender++, seed, chunks_, more);
    }
  }
}

void MemoryData::receive(std::string_view message, int sender, uint64_t seed, Chunks& chunks, bool& more) const try {
  Header header{};
  require(message.size() >= sizeof header && message.size() % sizeof(uint32_t) == 0, "its message is malformed");
  std::memcpy(&header, message.data(), sizeof header);
  require(header.seed == seed, "its shuffle seed is {}, but this trainer's is {}", header.seed, seed);
  more = more || header.more != 0;
  message.remove_prefix(sizeof header);
  if (message.empty()) return;

  constexpr size_t kOriginWords = sizeof(Origin) / sizeof(uint32_t);
  std::vector<uint32_t> words(message.size() / sizeof(uint32_t));
  std::memcpy(words.data(), message.data(), message.size());
  Chunk chunk;
  chunk.samples.reserve(words.size());
  for (std::span<const uint32_t> rest = words; !rest.empty();) {
    require(rest.size() >= kOriginWords, "its message is cut short");
    std::memcpy(static_cast<void*>(&chunk.origins.emplace_back()), rest.data(), sizeof(Origin));
    const std::span<const uint32_t> record =
        rest.subspan(kOriginWords, record_size(rest.subspan(kOriginWords), layout_));
    chunk.samples.push_back(record);
    rest = rest.subspan(kOriginWords + record.size());
  }
  chunk.samples.shrink_to_fit();
  chunks.push_back(std::make_shared<Chunk>(std::move(chunk)));
} catch (const Error& error) {
  fail<PeerError>("global_shuffle cannot take the samples of trainer {}: {}", sender, error.what());
}

std::unique_ptr<Pass> MemoryData::start_pass(Position start, bool shuffled, uint64_t seed) const {
  start.files = files_.files;
  return std::make_unique<MemoryPass>(*this, start, share_.shuffled ? share_ : Order{shuffled, shuffled ? seed : 0});
}

}  // namespace oarlock::data
