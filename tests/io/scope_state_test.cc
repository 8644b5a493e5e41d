#include "io/scope_state.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include "io/frozen_bytes.h"

namespace oarlock {
namespace {

template <class Next>
std::string drain(const Next& next) {
  std::string bytes;
  for (auto piece = next(); !piece.empty(); piece = next()) {
    bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  }
  return bytes;
}

std::string bytes_in(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.byte_size()};
}

// Rows of 40 bytes straddle chunks and pieces, and the end is not at a chunk's.
constexpr int64_t kRows = 70'001;
constexpr int64_t kWidth = 10;

void count_up(Tensor& tensor) {
  tensor.reset(DType::kInt32, {kRows, kWidth});
  int32_t* data = tensor.mutable_data<int32_t>();
  std::iota(data, data + tensor.count(), 0);
}

void change_rows(Tensor& tensor, std::mt19937& random) {
  Ints rows = {kRows - 1};
  while (rows.size() < 500) rows.push_back(static_cast<int64_t>(random() % kRows));
  int32_t* data = tensor.mutable_rows<int32_t>(rows);
  for (const int64_t row : rows) std::fill_n(data + row * kWidth, kWidth, static_cast<int32_t>(random()));
}

TEST(ScopeSnapshot, EachKeepsItsOwnMomentWhileUpdatesGoOn) {
  Scope scope;
  Tensor& tensor = scope.var("table").dense();
  count_up(tensor);
  std::mt19937 random(1);
  std::vector<std::pair<std::unique_ptr<Snapshot>, std::string>> cuts;
  for (int i = 0; i < 2; ++i) {
    cuts.emplace_back(ScopeState(scope).snapshot({"table"}, SnapshotKind::kWhole), bytes_in(tensor));
    change_rows(tensor, random);
  }
  for (auto& cut : cuts) {
    EXPECT_TRUE(cut.second == drain([&] {
                  change_rows(tensor, random);
                  return cut.first->next(0);
                }));
    std::ranges::fill(tensor.mutable_bytes(), std::byte{1});
  }
}

TEST(ScopeSnapshot, OutlivesItsTensor) {
  auto scope = std::make_unique<Scope>();
  count_up(scope->var("table").dense());
  const std::string expected = bytes_in(scope->var("table").tensor());
  const auto snapshot = ScopeState(*scope).snapshot({"table"}, SnapshotKind::kWhole);
  scope.reset();
  EXPECT_TRUE(expected == drain([&] { return snapshot->next(0); }));
}

class FrozenBytesAtCap : public testing::Test {
 protected:
  // Returns once an update of the whole tensor has used up the budget.
  void SetUp() override {
    count_up(tensor);
    expected = bytes_in(tensor);
    frozen = std::make_unique<FrozenBytes>(tensor.buffer(), tensor.byte_size(), budget);
    update = std::jthread([this] {
      std::ranges::fill(tensor.mutable_bytes(), std::byte{1});
      updated = true;
    });
    while (used() < budget->limit) std::this_thread::yield();
    EXPECT_FALSE(updated);
  }

  size_t used() const {
    const std::lock_guard lock(budget->mutex);
    return budget->used;
  }

  Tensor tensor;
  std::string expected;
  std::shared_ptr<FreezeBudget> budget = std::make_shared<FreezeBudget>(100'000);
  std::unique_ptr<FrozenBytes> frozen;
  std::atomic<bool> updated = false;
  std::jthread update;
};

TEST_F(FrozenBytesAtCap, MakesUpdatesWaitForTheReader) {
  std::vector<std::byte> piece;
  EXPECT_TRUE(expected == drain([&] {
                EXPECT_LT(used(), budget->limit + 100);
                return frozen->next(piece);
              }));
  update.join();
  EXPECT_EQ(used(), 0U);
}

TEST_F(FrozenBytesAtCap, LetsUpdatesGoWhenItIsDropped) {
  frozen.reset();
  update.join();
  EXPECT_EQ(used(), 0U);
}

}  // namespace
}  // namespace oarlock
