#include "framework/arena.h"

#include <algorithm>

namespace oarlock {
namespace {

constexpr size_t kLineBytes = 64;
constexpr size_t kFirstBlockBytes = size_t{1} << 20;   // So that a small table takes no huge page.
constexpr size_t kLeastBlockBytes = size_t{64} << 20;  // Pages that are never touched cost nothing.

size_t whole_lines(size_t size) { return (size + kLineBytes - 1) / kLineBytes * kLineBytes; }

}  // namespace

std::span<std::byte> Arena::take(size_t size) {
  const size_t taken = whole_lines(size);
  const size_t least = blocks_.empty() ? kFirstBlockBytes : kLeastBlockBytes;
  for (auto block = blocks_.begin();; ++block) {
    if (block == blocks_.end()) block = blocks_.emplace(block, std::max(least, 8 * taken));
    const auto gap = std::find_if(block->gaps.begin(), block->gaps.end(),
                                  [&](const auto& each) { return each.second - each.first >= taken; });
    if (gap == block->gaps.end()) continue;
    const auto [begin, end] = *gap;
    if (begin + taken < end) block->gaps.emplace(begin + taken, end);
    block->gaps.erase(gap);
    return {block->buffer.data() + begin, size};
  }
}

void Arena::give_back(std::span<std::byte> bytes) {
  const auto block = std::find_if(blocks_.begin(), blocks_.end(), [&](const Block& each) {
    return !std::less<>()(bytes.data(), each.buffer.data()) &&
           std::less<>()(bytes.data(), each.buffer.data() + each.buffer.size());
  });
  const auto begin = static_cast<size_t>(bytes.data() - block->buffer.data());
  std::map<size_t, size_t>& gaps = block->gaps;
  auto gap = gaps.emplace(begin, begin + whole_lines(bytes.size())).first;
  if (gap != gaps.begin() && std::prev(gap)->second == begin) --gap;
  for (auto next = std::next(gap); next != gaps.end() && next->first == gap->second; next = gaps.erase(next)) {
    gap->second = next->second;
  }
  if (gap->second - gap->first == block->buffer.size()) blocks_.erase(block);
}

}  // namespace oarlock
