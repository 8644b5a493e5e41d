// Looking up, updating, admitting and evicting.
#include "framework/hash_table.h"

#include <algorithm>
#include <chrono>
#include <mutex>

#include "framework/allowance.h"

namespace oarlock {
namespace {

constexpr size_t kLeastAside = size_t{16} << 20;
constexpr std::chrono::minutes kLongestWait{30};

// The shards' quotas add up to the total.
int64_t quota(int64_t total, int shard, int shards) { return total / shards + (shard < total % shards ? 1 : 0); }

void copy_row(float* __restrict to, const float* __restrict from, int64_t width) {
  for (int64_t j = 0; j < width; ++j) to[j] = from[j];
}

}  // namespace

HashTable::HashTable(TableSpec spec, int part, int parts)
    : spec_(std::move(spec)),
      part_(part),
      parts_(parts),
      rows_(spec_.row_floats(), spec_.shards()),
      candidates_(1, spec_.shards()) {}

HashTable& HashTable::in(const Variable& variable) {
  auto* table = variable.kind() == VarKind::kResource ? dynamic_cast<HashTable*>(variable.resource().get()) : nullptr;
  require(table != nullptr, "a hash table is needed, but this is {}", variable.meta());
  return *table;
}

int64_t HashTable::size() const {
  const std::shared_lock lock(mutex_);
  return rows_.size();
}

size_t HashTable::bytes() const {
  const std::unique_lock lock(mutex_);  // A snapshot's reader changes what is set aside under the shared lock.
  return rows_.bytes() + candidates_.bytes();
}

int64_t HashTable::step() const {
  const std::shared_lock lock(mutex_);
  return step_;
}

std::unique_lock<std::shared_mutex> HashTable::lock_for_change() {
  std::unique_lock lock(mutex_);
  const auto has_room = [&] {
    const size_t aside = rows_.bytes_aside() + candidates_.bytes_aside();
    return aside <= kLeastAside || aside <= (rows_.bytes() + candidates_.bytes() - aside) / 5;
  };
  require(has_room() || room_.wait_for(lock, kLongestWait, has_room),
          "an update of a hash table has waited {} minutes for a save to go on", kLongestWait.count());
  return lock;
}

void HashTable::first_weights(int64_t id, float* weights) const {
  Initializer row = spec_.initializer;
  row.random = row.random.fork(static_cast<uint64_t>(id));
  for (int64_t j = 0; j < spec_.width; ++j) weights[j] = row.at<float>(j);
}

void HashTable::lookup(std::span<const int64_t> ids, float* rows, bool training) const {
  const std::shared_lock lock(mutex_);
  const int64_t width = spec_.width;
  const bool will_admit = training && spec_.min_count <= 1 && spec_.probability == 1;
  rows_.find_each(
      ids.size(), [&](size_t i) { return ids[i]; }, width,
      [&](size_t i, Slot slot) {
        float* row = rows + i * width;
        if (slot != kNoSlot) {
          copy_row(row, record::values(rows_.at(slot)), width);
        } else if (will_admit) {
          first_weights(ids[i], row);
        } else {
          std::fill_n(row, width, 0.0F);
        }
      });
}

void HashTable::read(std::span<const int64_t> ids, float* weights, std::span<float* const> state) const {
  const std::shared_lock lock(mutex_);
  const int64_t width = spec_.width;
  rows_.find_each(
      ids.size(), [&](size_t i) { return ids[i]; }, rows_.floats(),
      [&](size_t i, Slot slot) {
        if (slot == kNoSlot) {
          first_weights(ids[i], weights + i * width);
          for (size_t k = 0; k < state.size(); ++k)
            std::fill_n(state[k] + i * width, width, static_cast<float>(spec_.state_values[k]));
          return;
        }
        const float* values = record::values(rows_.at(slot));
        copy_row(weights + i * width, values, width);
        for (size_t k = 0; k < state.size(); ++k) copy_row(state[k] + i * width, values + (k + 1) * width, width);
      });
}

// The weights are left to the caller.
std::byte* HashTable::insert(int64_t id) {
  std::byte* row = rows_.insert(id);
  float* values = record::values(row) + spec_.width;
  for (const double first : spec_.state_values) values = std::fill_n(values, spec_.width, static_cast<float>(first));
  if (spec_.scored) std::fill_n(values, 2, 0.0F);
  if (const Slot counted = candidates_.size() > 0 ? candidates_.find(id) : kNoSlot; counted != kNoSlot)
    candidates_.remove(counted);
  return row;
}

bool HashTable::admit(int64_t id, int64_t shows) {
  if (spec_.probability < 1) {
    // The complement keeps this stream apart from the row's first values.
    return Random{~spec_.initializer.random.key}.fork(id).uniform(step_) < spec_.probability;
  }
  if (shows >= spec_.min_count) return true;
  const Slot slot = candidates_.find(id);
  const int64_t count = shows + (slot == kNoSlot ? 0 : static_cast<int64_t>(*record::values(candidates_.at(slot))));
  if (count >= spec_.min_count) return true;
  std::byte* candidate = slot == kNoSlot ? candidates_.insert(id) : candidates_.change(slot);
  record::set_step(candidate, static_cast<uint32_t>(step_));
  *record::values(candidate) = static_cast<float>(count);
  return false;
}

void HashTable::write(const TableUpdate& update) {
  const ChargeBuffersTo nobody(nullptr);  // New rows belong to the model: `bytes` counts them.
  const auto lock = lock_for_change();
  const int64_t width = spec_.width;
  ++step_;
  rows_.find_each(
      update.ids.size(), [&](size_t i) { return update.ids[i]; }, rows_.floats(),
      [&](size_t i, Slot slot) {
        const int64_t shows = update.usage != nullptr ? update.usage[2 * i] : 1;
        if (slot == kNoSlot && !admit(update.ids[i], shows)) return;
        std::byte* row = slot == kNoSlot ? insert(update.ids[i]) : rows_.change(slot);
        record::set_step(row, static_cast<uint32_t>(step_));
        float* values = record::values(row);
        const float* before = update.before + i * width;
        const float* after = update.weights + i * width;
        if (slot == kNoSlot || std::memcmp(values, before, width * sizeof(float)) == 0) {
          copy_row(values, after, width);
        } else {
          // Another Hogwild thread has been here since the read. Both updates count.
          for (int64_t j = 0; j < width; ++j) values[j] += after[j] - before[j];
        }
        for (const float* state : update.state) copy_row(values += width, state + i * width, width);
        if (!spec_.scored) return;
        values[width] += static_cast<float>(shows);
        values[width + 1] += update.usage != nullptr ? static_cast<float>(update.usage[2 * i + 1]) : 0;
      });
  evict();
}

void HashTable::evict() {
  const int shards = rows_.shards();
  // A sweep reads every row, so the shards take turns.
  const int64_t period = std::max<int64_t>(1, spec_.ttl_steps / 8);
  for (int shard = part_; shard < shards; shard += parts_) {
    if (spec_.ttl_steps > 0 && (step_ + shard) % period == 0) {
      for (RowStore* store : {&rows_, &candidates_}) {
        store->for_each(shard, [&](Slot slot) {
          if (idle_steps(store->at(slot)) >= spec_.ttl_steps) store->remove(slot);
        });
      }
    }
    if (spec_.max_rows > 0) keep_newest(rows_, shard, quota(spec_.max_rows, shard, shards));
    keep_newest(candidates_, shard, quota(spec_.max_candidates, shard, shards));
  }
}

void HashTable::keep_newest(RowStore& store, int shard, int64_t limit) {
  if (store.size(shard) <= limit) return;
  // Finding the oldest reads the whole shard. In a large one, dropping a few more spreads that cost.
  const int64_t kept = limit <= 1024 ? limit : limit - limit / 64;
  struct Aged {
    uint32_t idle;
    Slot slot;
    uint64_t id;
  };
  std::vector<Aged> all;
  all.reserve(store.size(shard));
  store.for_each(shard, [&](Slot slot) {
    all.push_back({idle_steps(store.at(slot)), slot, static_cast<uint64_t>(record::id(store.at(slot)))});
  });
  std::nth_element(all.begin(), all.begin() + kept, all.end(),
                   [](const Aged& a, const Aged& b) { return a.idle != b.idle ? a.idle < b.idle : a.id > b.id; });
  for (auto old = all.begin() + kept; old != all.end(); ++old) store.remove(old->slot);
}

void HashTable::assign(std::span<const int64_t> ids, const float* rows) {
  const auto lock = lock_for_change();
  rows_.find_each(
      ids.size(), [&](size_t i) { return ids[i]; }, spec_.width,
      [&](size_t i, Slot slot) {
        std::byte* row = slot == kNoSlot ? insert(ids[i]) : rows_.change(slot);
        record::set_step(row, static_cast<uint32_t>(step_));
        copy_row(record::values(row), rows + i * spec_.width, spec_.width);
      });
  for (int shard = part_; spec_.max_rows > 0 && shard < rows_.shards(); shard += parts_) {
    keep_newest(rows_, shard, quota(spec_.max_rows, shard, rows_.shards()));
  }
}

int64_t HashTable::shrink(const ShrinkRule& rule) {
  require(spec_.scored || (rule.decay == 1 && rule.min_score == 0),
          "this table counts no shows and clicks: give sparse_embedding the label as `click`");
  const auto is_idle = [&](const std::byte* row) {
    return rule.max_idle_steps >= 0 && idle_steps(row) > rule.max_idle_steps;
  };
  const int64_t shows = rows_.floats() - 2;
  int64_t dropped = 0;
  for (int shard = 0; shard < rows_.shards(); ++shard) {
    const auto lock = lock_for_change();
    rows_.for_each(shard, [&](Slot slot) {
      if (rule.decay != 1) {
        float* counts = record::values(rows_.change(slot)) + shows;
        counts[0] *= rule.decay;
        counts[1] *= rule.decay;
      }
      const float* values = record::values(rows_.at(slot));
      if (is_idle(rows_.at(slot)) ||
          (spec_.scored && rule.show_weight * values[shows] + rule.click_weight * values[shows + 1] < rule.min_score)) {
        rows_.remove(slot);
        ++dropped;
      }
    });
    candidates_.for_each(shard, [&](Slot slot) {
      if (is_idle(candidates_.at(slot))) candidates_.remove(slot);
    });
  }
  return dropped;
}

int64_t HashTable::scan(int shard, int64_t position, int64_t limit, std::vector<int64_t>& ids,
                        std::vector<float>& rows) const {
  require(shard >= 0 && shard < rows_.shards() && position >= 0, "a hash table has no position {} in shard {}",
          position, shard);
  const std::shared_lock lock(mutex_);
  const size_t last = position + std::max<int64_t>(1, limit / static_cast<int64_t>(RowStore::kChunkRows));
  rows_.for_each(
      shard,
      [&](Slot slot) {
        const float* values = record::values(rows_.at(slot));
        ids.push_back(record::id(rows_.at(slot)));
        rows.insert(rows.end(), values, values + spec_.width);
      },
      position, last);
  return last < rows_.chunks(shard) ? static_cast<int64_t>(last) : -1;
}

std::string HashTable::difference(const HashTable& other) const {
  if (this == &other) return "";
  const std::shared_lock lock(mutex_);
  const std::shared_lock other_lock(other.mutex_);
  if (spec_.width != other.spec_.width || spec_.state != other.spec_.state || spec_.scored != other.spec_.scored) {
    return "the widths or the accumulators differ";
  }
  if (step_ != other.step_) return fmt::format("the steps are {} and {}", step_, other.step_);
  for (const auto member : {&HashTable::rows_, &HashTable::candidates_}) {
    const RowStore& ours = this->*member;
    const RowStore& theirs = other.*member;
    const char* what = member == &HashTable::rows_ ? "rows" : "admission counters";
    if (ours.size() != theirs.size()) return fmt::format("there are {} and {} {}", ours.size(), theirs.size(), what);
    int64_t differing = 0;
    uint64_t example = 0;
    for (int shard = 0; shard < ours.shards(); ++shard) {
      ours.for_each(shard, [&](Slot slot) {
        const Slot match = theirs.find(record::id(ours.at(slot)));
        if (match != kNoSlot && std::memcmp(ours.at(slot), theirs.at(match), record::bytes(ours.floats())) == 0) return;
        ++differing;
        example = record::id(ours.at(slot));
      });
    }
    if (differing > 0) return fmt::format("{} {} differ, such as that of id {}", differing, what, example);
  }
  return "";
}

}  // namespace oarlock
