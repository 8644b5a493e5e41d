// What is known about a value apart from its elements: type, shape and sequence offsets.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "framework/error.h"

namespace oarlock {

// The values are Fluid's codes. Float16 is stored and converted, never computed on.
enum class DType : int {
  kBool = 0,
  kInt16 = 1,
  kInt32 = 2,
  kInt64 = 3,
  kFloat16 = 4,
  kFloat32 = 5,
  kFloat64 = 6,
  kUInt8 = 20,
  kInt8 = 21,
};

DType dtype_from_code(int64_t code);           // Throws on an unknown code.
DType dtype_from_name(std::string_view name);  // NumPy's names.
std::string to_string(DType dtype);
size_t size_of(DType dtype);
inline bool is_floating(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kFloat32 || dtype == DType::kFloat64;
}

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>)
    return DType::kFloat32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::kFloat64;
  else if constexpr (std::is_same_v<T, int64_t>)
    return DType::kInt64;
  else if constexpr (std::is_same_v<T, int32_t>)
    return DType::kInt32;
  else if constexpr (std::is_same_v<T, int16_t>)
    return DType::kInt16;
  else if constexpr (std::is_same_v<T, int8_t>)
    return DType::kInt8;
  else if constexpr (std::is_same_v<T, uint8_t>)
    return DType::kUInt8;
  else {
    static_assert(std::is_same_v<T, bool>, "not an element type");
    return DType::kBool;
  }
}

// A size that is not known until the program runs.
inline constexpr int64_t kUnknown = -1;

// Held inline, so that shape rules allocate nothing.
class Shape {
 public:
  static constexpr int kMaxRank = 9;

  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) : Shape(std::span(dims.begin(), dims.size())) {}
  explicit Shape(std::span<const int64_t> dims);

  int rank() const { return rank_; }
  int64_t operator[](int axis) const { return dims_[axis]; }
  int64_t& operator[](int axis) { return dims_[axis]; }
  const int64_t* begin() const { return dims_.data(); }
  const int64_t* end() const { return dims_.data() + rank_; }
  void push_back(int64_t dim);

  // The product of the sizes on axes [first, last): kUnknown if one of them is. Throws on overflow.
  int64_t count(int first, int last) const;
  int64_t count() const { return count(0, rank_); }
  Shape slice(int first, int last) const;
  // Counts a negative axis from the end. Throws if it is out of range.
  int axis(int64_t axis) const;
  bool operator==(const Shape& other) const;

 private:
  std::array<int64_t, kMaxRank> dims_{};
  int rank_ = 0;
};

std::string to_string(const Shape& shape);
// True if the two may be equal once unknown sizes are known.
inline bool compatible(int64_t a, int64_t b) { return a == b || a == kUnknown || b == kUnknown; }
bool compatible(const Shape& a, const Shape& b);

// Fluid's "level of detail": for each level, cumulative offsets from 0. The last level indexes rows.
using LodLevels = std::vector<std::vector<int64_t>>;
using Lod = std::shared_ptr<const LodLevels>;

// Throws unless the levels nest and cover exactly `rows` rows.
void check_lod(const LodLevels& levels, int64_t rows);

// The values are Fluid's codes. Others occur in Fluid's programs, and are carried along unchanged.
enum class VarKind : int {
  kNothing = -1,  // Only while a program runs: what a branch that was not taken leaves, or a gradient of zeros.
  kTensor = 7,
  kRows = 8,  // Some rows of a tall matrix, by id: a sparse gradient. Ids may repeat.
  kFeedList = 9,
  kFetchList = 10,
  kRounds = 11,     // What each run of a sub-block leaves for its gradient.
  kRankTable = 12,  // Sequences in order of length.
  kArray = 13,      // A list of values. The type and shape are those of an item.
  kReader = 15,
  kResource = 17,  // An object, such as a hash table.
};

struct Meta {
  DType dtype = DType::kFloat32;
  Shape shape;  // For kRows, that of the whole matrix.
  int lod_level = 0;
  Lod lod;  // Null while a graph is built, and when lod_level is 0.
  VarKind kind = VarKind::kTensor;

  int rank() const { return shape.rank(); }
  int64_t dim(int64_t axis) const { return shape[shape.axis(axis)]; }
  int64_t count() const { return shape.count(); }
  // The number of sequences at the last level: kUnknown while a graph is built.
  int64_t sequences() const { return lod ? static_cast<int64_t>(lod->back().size()) - 1 : kUnknown; }

  // Keeps the offsets only if the number of rows stays the same.
  Meta with_shape(const Shape& other) const;
  Meta with_dtype(DType other) const;
  Meta with_kind(VarKind other) const;
  Meta without_lod() const { return {dtype, shape, 0, nullptr, kind}; }
};

std::string to_string(const Meta& meta);  // Such as "float32[-1, 13]".

}  // namespace oarlock

OARLOCK_PRINTABLE(oarlock::DType);
OARLOCK_PRINTABLE(oarlock::Shape);
OARLOCK_PRINTABLE(oarlock::Meta);
