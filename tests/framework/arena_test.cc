#include "framework/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

namespace oarlock {
namespace {

TEST(Arena, ArraysThatGrowInAnyOrderKeepTheirBytesAndStayPacked) {
  Arena arena;
  std::mt19937 random(1);
  std::vector<std::span<std::byte>> arrays;
  for (size_t i = 0; i < 100; ++i) {
    arrays.push_back(arena.take(1 + i));
    std::ranges::fill(arrays[i], static_cast<std::byte>(i));
  }
  const std::byte* start = arrays.front().data();
  for (int step = 0; step < 5000; ++step) {
    const size_t i = random() % arrays.size();
    const std::span<std::byte> next = arena.take(1 + random() % 4000);
    std::ranges::fill(next, static_cast<std::byte>(i));
    ASSERT_EQ(std::ranges::count(arrays[i], static_cast<std::byte>(i)), std::ssize(arrays[i]));
    arena.give_back(std::exchange(arrays[i], next));
    ASSERT_LT(next.data() - start, 100 * 4000);
  }
}

}  // namespace
}  // namespace oarlock
