#include "framework/hash_table.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace oarlock {
namespace {

using Stream = std::vector<std::vector<std::byte>>;
constexpr int64_t kWidth = 2;

// One table, held by some servers.
class Parts {
 public:
  Parts(const TableSpec& spec, int count) {
    for (int part = 0; part < count; ++part) tables_.push_back(std::make_shared<HashTable>(spec, part, count));
  }

  void step(const std::set<int64_t>& batch) {
    for (size_t part = 0; part < tables_.size(); ++part) {
      HashTable& table = *tables_[part];
      std::vector<int64_t> ids;
      std::ranges::copy_if(batch, std::back_inserter(ids),
                           [&](int64_t id) { return shard_of(id, table.spec().shards()) % tables_.size() == part; });
      std::vector<float> before(ids.size() * kWidth);
      std::vector<float> moments(before.size());
      float* const state = moments.data();
      table.read(ids, before.data(), {&state, 1});
      std::vector<float> after = before;
      for (size_t i = 0; i < after.size(); ++i) after[i] += 1 / (moments[i] += 1);
      const float* const changed = state;
      table.write({ids, before.data(), after.data(), {&changed, 1}});
    }
  }

  void shrink(const ShrinkRule& rule) {
    for (const auto& table : tables_) table->shrink(rule);
  }

  std::vector<std::unique_ptr<TableSnapshot>> snapshot(SnapshotKind kind) {
    std::vector<std::unique_ptr<TableSnapshot>> snapshots;
    for (const auto& table : tables_) snapshots.push_back(table->snapshot(kind));
    return snapshots;
  }

  Parts& restore(const Stream& stream) {
    for (const auto& table : tables_) {
      table->clear();
      for (const auto& block : stream) table->apply(TableBlock(block));
      table->mark_saved();
    }
    return *this;
  }

  HashTable& only() { return *tables_.front(); }

 private:
  std::vector<std::shared_ptr<HashTable>> tables_;
};

void append(Stream& stream, TableSnapshot& snapshot) {
  for (auto block = snapshot.next(); !block.empty(); block = snapshot.next()) {
    stream.emplace_back(block.begin(), block.end());
  }
}

TableSpec plain_spec() {
  return {.width = kWidth,
          .initializer = {Initializer::Kind::kUniform, -1, 1, {}},
          .state = {"moment"},
          .state_values = {0.5}};
}

// A job that changes its server count, saves while it trains and loses some saves, beside one that never stops.
class BrokenRun {
 public:
  explicit BrokenRun(uint64_t seed) : random_(seed), spec_(random_spec()), unbroken_(spec_, 1), broken_(spec_, 2) {}

  void act() {
    const uint64_t choice = below(10);
    if (choice < 5) {
      train();
    } else if (choice == 5) {
      const ShrinkRule rule{.max_idle_steps = static_cast<int64_t>(below(12)), .decay = 0.5, .min_score = 0.02F};
      unbroken_.shrink(rule);
      broken_.shrink(rule);
    } else if (choice < 9) {
      save(below(3) == 0, below(3) != 0);
    } else {
      save(false, false);
      broken_ = Parts(spec_, 1 + static_cast<int>(below(4)));
      broken_.restore(chain_);
    }
  }

 private:
  uint64_t below(uint64_t bound) { return random_() % bound; }

  TableSpec random_spec() {
    TableSpec spec = plain_spec();
    spec.scored = true;
    spec.min_count = static_cast<int64_t>(below(4));
    spec.max_candidates = 256 + static_cast<int64_t>(below(300));
    spec.probability = spec.min_count == 0 ? 0.7 : 1;
    spec.max_rows = std::array<int64_t, 3>{0, 150, 20000}[below(3)];
    spec.ttl_steps = std::array<int64_t, 3>{0, 5, 20}[below(3)];
    return spec;
  }

  void train() {
    std::set<int64_t> batch;
    for (uint64_t count = below(300); count > 0; --count) batch.insert(static_cast<int64_t>(mix(below(900))));
    unbroken_.step(batch);
    broken_.step(batch);
  }

  void save(bool fails, bool while_training) {
    Stream expected;
    append(expected, *unbroken_.only().snapshot(SnapshotKind::kWhole));
    const bool whole = chain_.empty() || below(6) == 0;
    Stream chain = whole ? Stream{} : chain_;
    const auto snapshots = broken_.snapshot(whole ? SnapshotKind::kWhole : SnapshotKind::kDelta);
    for (const auto& snapshot : snapshots) {
      if (while_training) train();
      append(chain, *snapshot);
      if (fails) return;
    }
    for (const auto& snapshot : snapshots) snapshot->mark_saved();
    chain_ = std::move(chain);
    ASSERT_EQ(Parts(spec_, 1).restore(chain_).only().difference(Parts(spec_, 1).restore(expected).only()), "");
  }

  std::mt19937_64 random_;
  TableSpec spec_;
  Parts unbroken_;
  Parts broken_;
  Stream chain_;
};

TEST(HashTable, BasePlusDeltasEqualsAnUnbrokenRun) {
  for (uint64_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    BrokenRun run(seed);
    for (int i = 0; i < 60 && !HasFailure(); ++i) run.act();
  }
}

TEST(HashTable, DifferenceSeesOneRowAndOneCounter) {
  TableSpec spec = plain_spec();
  spec.min_count = 2;
  spec.max_candidates = 1 << 16;
  Parts one(spec, 1);
  Parts other(spec, 1);
  one.step({1});
  other.step({2});
  EXPECT_EQ(one.only().difference(other.only()), "1 admission counters differ, such as that of id 1");
  one.step({1});
  other.step({2});
  EXPECT_EQ(one.only().difference(other.only()), "1 rows differ, such as that of id 1");
}

TEST(HashTable, ADeltaHoldsOnlyWhatChanged) {
  Parts table(plain_spec(), 1);
  table.step({1, 2, 3});
  table.only().mark_saved();
  table.step({2});
  Stream delta;
  append(delta, *table.only().snapshot(SnapshotKind::kDelta));
  ASSERT_EQ(delta.size(), 2);
  ASSERT_EQ(TableBlock(delta.back()).record_count(), 1);
  EXPECT_EQ(record::id(TableBlock(delta.back()).records.data()), 2);
}

TEST(HashTable, ABlockCutAnywhereButBetweenRecordsIsRefused) {
  Parts table(plain_spec(), 1);
  table.step({1});
  Stream stream;
  append(stream, *table.only().snapshot(SnapshotKind::kWhole));
  const std::span<const std::byte> rows = stream.back();
  for (size_t size = 0; size < rows.size(); ++size) {
    if (size != sizeof(BlockHead)) {
      EXPECT_THROW(TableBlock{rows.first(size)}, IoError) << size;
    }
  }
  EXPECT_THROW(Parts(plain_spec(), 1).restore({stream.back()}), IoError);
}

}  // namespace
}  // namespace oarlock
