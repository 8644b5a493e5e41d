// Which samples of a pass have been trained on. It speaks of samples, not of threads or trainers, so the positions of
// any number of trainers can be joined, and what they leave can be shared out anew.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace oarlock::data {

// A set of numbers, as ranges that include both their ends.
class Ranges {
 public:
  using Range = std::pair<uint64_t, uint64_t>;

  void add(uint64_t first, uint64_t last);
  void add(const Ranges& other);
  bool contains(uint64_t first, uint64_t last) const;
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;  // Ascending; no two touch.
};

// Where a sample was read. A large file is read in pieces, whose numbers are the high bits of the place.
struct Origin {
  static constexpr int kPieceShift = 40;
  uint64_t file = 0;  // file_id of its name.
  uint64_t place = 0;
};

uint64_t file_id(std::string_view name);

// A random number that belongs to a sample and a seed. It does not depend on the file's name, so a copy of the data
// trains alike. Saved positions depend on it, and on the two below.
uint64_t draw(uint64_t seed, uint64_t place, std::span<const uint32_t> record);

// How the samples of one pass are ordered and shared out.
struct Order {
  bool shuffled = false;
  uint64_t seed = 0;
  int trainers = 0;  // After a global shuffle, their number. Otherwise 0.
  int trainer = 0;

  // A pass takes samples by ascending key: file by file, unless it is shuffled.
  uint64_t key(int64_t pass, const Origin& origin, std::span<const uint32_t> record) const;
  int owner(const Origin& origin, std::span<const uint32_t> record) const;
  auto operator<=>(const Order&) const = default;  // NOLINT(modernize-use-nullptr): Clang 14 misreads it.
};

struct Position {
  struct Mark {
    std::string file;  // Empty for a trainer's share after a global shuffle, which has samples of every file.
    Order order;
    auto operator<=>(const Mark&) const = default;  // NOLINT(modernize-use-nullptr): Clang 14 misreads it.
  };

  int64_t pass = 0;  // The number of passes before this one.
  int trainer = 0;
  int trainers = 1;
  std::map<std::string, int64_t> files;  // This trainer's, with their sizes, or -1 where they are unknown.
  std::map<Mark, Ranges> done;           // The keys of the samples that have been trained on.

  std::string to_json() const;
  // Joins repeated marks. Throws on anything malformed.
  static Position from_json(std::string_view text);
};

// Looks samples up in a position, which must outlive it.
class DoneIndex {
 public:
  explicit DoneIndex(const Position& position);

  bool empty() const { return marks_.empty(); }
  bool has(const Origin& origin, std::span<const uint32_t> record) const;
  // True if it is known without reading them that all these places of the file are done.
  bool has_all(uint64_t file, uint64_t first, uint64_t last) const;

 private:
  int64_t pass_;
  std::unordered_multimap<uint64_t, std::pair<const Order*, const Ranges*>> marks_;
};

}  // namespace oarlock::data
