#include "framework/meta.h"

#include <algorithm>

namespace oarlock {
namespace {

struct DTypeInfo {
  DType dtype;
  std::string_view name;
};

constexpr std::array<DTypeInfo, 9> kDTypes = {{
    {DType::kBool, "bool"},
    {DType::kInt16, "int16"},
    {DType::kInt32, "int32"},
    {DType::kInt64, "int64"},
    {DType::kFloat16, "float16"},
    {DType::kFloat32, "float32"},
    {DType::kFloat64, "float64"},
    {DType::kUInt8, "uint8"},
    {DType::kInt8, "int8"},
}};

}  // namespace

DType dtype_from_code(int64_t code) {
  for (const DTypeInfo& info : kDTypes) {
    if (static_cast<int64_t>(info.dtype) == code) return info.dtype;
  }
  fail("{} is not the code of an element type that Oarlock knows", code);
}

DType dtype_from_name(std::string_view name) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.name == name) return info.dtype;
  }
  fail("'{}' is not an element type that Oarlock knows", name);
}

std::string to_string(DType dtype) { return std::string(std::ranges::find(kDTypes, dtype, &DTypeInfo::dtype)->name); }

size_t size_of(DType dtype) {
  switch (dtype) {
    case DType::kInt64:
    case DType::kFloat64:
      return 8;
    case DType::kInt32:
    case DType::kFloat32:
      return 4;
    case DType::kInt16:
    case DType::kFloat16:
      return 2;
    default:
      return 1;
  }
}

Shape::Shape(std::span<const int64_t> dims) {
  for (const int64_t dim : dims) push_back(dim);
}

void Shape::push_back(int64_t dim) {
  require(rank_ < kMaxRank, "a tensor may have at most {} axes", kMaxRank);
  dims_[rank_++] = dim;
}

int64_t Shape::count(int first, int last) const {
  int64_t product = 1;
  for (int axis = first; axis < last; ++axis) {
    if (dims_[axis] < 0) return kUnknown;
    require(!__builtin_mul_overflow(product, dims_[axis], &product), "the shape {} has too many elements", *this);
  }
  return product;
}

Shape Shape::slice(int first, int last) const {
  Shape part;
  for (int axis = first; axis < last; ++axis) part.push_back(dims_[axis]);
  return part;
}

int Shape::axis(int64_t axis) const {
  require(axis >= -rank_ && axis < rank_, "there is no axis {} in the shape {}", axis, *this);
  return static_cast<int>(axis < 0 ? axis + rank_ : axis);
}

bool Shape::operator==(const Shape& other) const { return std::ranges::equal(*this, other); }

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const int64_t dim : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(dim);
  return text + "]";
}

bool compatible(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](int64_t x, int64_t y) { return compatible(x, y); });
}

void check_lod(const LodLevels& levels, int64_t rows) {
  for (size_t level = 0; level < levels.size(); ++level) {
    const std::vector<int64_t>& offsets = levels[level];
    require(!offsets.empty() && offsets.front() == 0 && std::ranges::is_sorted(offsets),
            "the offsets of LoD level {} must start at 0 and never fall", level);
    const bool last = level + 1 == levels.size();
    const int64_t below = last ? rows : static_cast<int64_t>(levels[level + 1].size()) - 1;
    require(offsets.back() == below, "the lengths of LoD level {} add up to {}, but there are {} {}", level,
            offsets.back(), below, last ? "rows" : "sequences on the next level");
  }
}

Meta Meta::with_shape(const Shape& other) const {
  const bool same_rows = rank() > 0 && other.rank() > 0 && compatible(shape[0], other[0]);
  return same_rows ? Meta{dtype, other, lod_level, lod, kind} : Meta{dtype, other, 0, nullptr, kind};
}

Meta Meta::with_dtype(DType other) const { return {other, shape, lod_level, lod, kind}; }

Meta Meta::with_kind(VarKind other) const { return {dtype, shape, lod_level, lod, other}; }

std::string to_string(const Meta& meta) {
  std::string text = to_string(meta.dtype) + to_string(meta.shape);
  if (meta.kind == VarKind::kNothing) return "no value";
  if (meta.kind == VarKind::kArray) return "an array of " + text;
  if (meta.kind == VarKind::kRows) return "sparse rows of " + text;
  if (meta.kind == VarKind::kResource) return "a table of " + text;
  if (meta.lod) return fmt::format("{} in {} sequences", text, meta.sequences());
  return meta.lod_level > 0 ? fmt::format("{} with lod_level {}", text, meta.lod_level) : text;
}

}  // namespace oarlock
