#include "io/position.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "framework/error.h"
#include "framework/random.h"

namespace oarlock::data {
namespace {

constexpr int kVersion = 1;

}  // namespace

void Ranges::add(uint64_t first, uint64_t last) {
  const auto begin = std::partition_point(ranges_.begin(), ranges_.end(),
                                          [&](const Range& range) { return first > 0 && range.second < first - 1; });
  const auto end = std::partition_point(
      begin, ranges_.end(), [&](const Range& range) { return last == UINT64_MAX || range.first <= last + 1; });
  if (begin == end) {
    ranges_.insert(begin, {first, last});
    return;
  }
  *begin = {std::min(first, begin->first), std::max(last, (end - 1)->second)};
  ranges_.erase(begin + 1, end);
}

void Ranges::add(const Ranges& other) {
  for (const auto& [first, last] : other.ranges_) add(first, last);
}

bool Ranges::contains(uint64_t first, uint64_t last) const {
  const auto found =
      std::partition_point(ranges_.begin(), ranges_.end(), [&](const Range& range) { return range.second < first; });
  return found != ranges_.end() && found->first <= first && last <= found->second;
}

uint64_t file_id(std::string_view name) { return hash_name(name); }

uint64_t draw(uint64_t seed, uint64_t place, std::span<const uint32_t> record) {
  const uint64_t content = hash_name({reinterpret_cast<const char*>(record.data()), record.size_bytes()});
  return Random{mix(seed) ^ content}.bits(place);
}

uint64_t Order::key(int64_t pass, const Origin& origin, std::span<const uint32_t> record) const {
  if (!shuffled) return origin.place;
  // The file's name only breaks ties: between equal samples at the same place in two files.
  return draw(Random{seed}.bits(pass), origin.place, record) + (origin.file >> 40);
}

int Order::owner(const Origin& origin, std::span<const uint32_t> record) const {
  return static_cast<int>(draw(seed, origin.place, record) % static_cast<uint64_t>(trainers));
}

std::string Position::to_json() const {
  nlohmann::json marks = nlohmann::json::array();
  for (const auto& [mark, keys] : done) {
    nlohmann::json entry = {{"file", mark.file}, {"keys", keys.ranges()}};
    if (mark.order.shuffled) entry["seed"] = mark.order.seed;
    if (mark.order.trainers != 0) entry["share"] = {mark.order.trainer, mark.order.trainers};
    marks.push_back(std::move(entry));
  }
  const nlohmann::json all = {{"version", kVersion},  {"pass", pass},   {"trainer", trainer},
                              {"trainers", trainers}, {"files", files}, {"done", std::move(marks)}};
  return all.dump();
}

Position Position::from_json(std::string_view text) try {
  const nlohmann::json all = nlohmann::json::parse(text);
  const int version = all.at("version");
  require(version == kVersion, "the data position has version {}, but this Oarlock reads version {}", version,
          kVersion);
  Position position{all.at("pass"), all.at("trainer"), all.at("trainers"), all.at("files")};
  for (const nlohmann::json& entry : all.at("done")) {
    Mark mark{entry.at("file"), {entry.contains("seed"), entry.value("seed", uint64_t{0})}};
    if (mark.file.empty()) {
      mark.order.trainer = entry.at("share").at(0);
      mark.order.trainers = entry.at("share").at(1);
      require(mark.order.trainers > 0, "the data position names a share of {} trainers", mark.order.trainers);
    }
    for (const auto& [first, last] : entry.at("keys").get<std::vector<Ranges::Range>>()) {
      require(first <= last, "the data position has a range from {} down to {}", first, last);
      position.done[mark].add(first, last);
    }
  }
  return position;
} catch (const nlohmann::json::exception& error) {
  fail("the data position is malformed: {}", error.what());
}

DoneIndex::DoneIndex(const Position& position) : pass_(position.pass) {
  for (const auto& [mark, keys] : position.done) {
    marks_.emplace(mark.file.empty() ? 0 : file_id(mark.file), std::pair(&mark.order, &keys));
  }
}

bool DoneIndex::has(const Origin& origin, std::span<const uint32_t> record) const {
  const auto covers = [&](const auto& mark) {
    const auto& [order, keys] = mark.second;
    if (order->trainers != 0 && order->owner(origin, record) != order->trainer) return false;
    const uint64_t key = order->key(pass_, origin, record);
    return keys->contains(key, key);
  };
  const auto own = marks_.equal_range(origin.file);
  const auto shares = marks_.equal_range(0);
  return std::any_of(own.first, own.second, covers) || std::any_of(shares.first, shares.second, covers);
}

bool DoneIndex::has_all(uint64_t file, uint64_t first, uint64_t last) const {
  const auto own = marks_.equal_range(file);
  return std::any_of(own.first, own.second, [&](const auto& mark) {
    return !mark.second.first->shuffled && mark.second.second->contains(first, last);
  });
}

}  // namespace oarlock::data
