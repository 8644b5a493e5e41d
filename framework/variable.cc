#include "framework/variable.h"

#include <utility>

namespace oarlock {

void Variable::clear() {
  kind_ = VarKind::kNothing;
  whole_ = {.kind = kind_};
}

void Variable::reset_rows(const Meta& whole, int64_t count) {
  require(whole.rank() > 0, "sparse rows need a shape with at least one axis");
  Shape shape = whole.shape;
  shape[0] = count;
  tensor_.reset(whole.dtype, shape);
  ids_.reset(DType::kInt64, {count});
  whole_ = whole.without_lod().with_kind(VarKind::kRows);
  distinct_ = false;
  kind_ = VarKind::kRows;
}

std::span<const int64_t> Variable::ids() const {
  require(kind_ == VarKind::kRows, "sparse rows are needed, but this is {}", meta());
  return {ids_.data<int64_t>(), static_cast<size_t>(ids_.count())};
}

std::span<int64_t> Variable::mutable_ids() {
  const size_t count = ids().size();
  distinct_ = false;
  return {ids_.mutable_data<int64_t>(), count};
}

void Variable::reset_array(const Meta& item) {
  whole_ = {item.dtype, item.shape, item.lod_level, nullptr, VarKind::kArray};
  length_ = 0;
  kind_ = VarKind::kArray;
}

std::span<const Variable> Variable::items() const {
  require(kind_ == VarKind::kArray, "an array is needed, but this is {}", meta());
  return {items_.data(), length_};
}

std::span<Variable> Variable::items() { return {items_.data(), std::as_const(*this).items().size()}; }

Variable& Variable::reach_item(size_t index) {
  if (index < items().size()) return items_[index];
  if (index >= items_.size()) items_.resize(index + 1);
  while (length_ <= index) items_[length_++].clear();
  return items_[index];
}

void Variable::set_resource(std::shared_ptr<Resource> resource, const Meta& meta) {
  whole_ = meta.with_kind(VarKind::kResource);
  resource_ = std::move(resource);
  tensor_ = Tensor();
  kind_ = VarKind::kResource;
}

void Variable::copy_from(const Variable& other) {
  if (this == &other) return;
  if (other.kind_ == VarKind::kNothing) {
    clear();
  } else if (other.kind_ == VarKind::kArray) {
    reset_array(other.whole_);
    for (size_t i = 0; i < other.length_; ++i) reach_item(i).copy_from(other.items_[i]);
  } else if (other.kind_ == VarKind::kResource) {
    set_resource(other.resource_, other.whole_);
  } else if (other.kind_ == VarKind::kRows) {
    tensor_.copy_from(other.tensor_);
    ids_.copy_from(other.ids_);
    whole_ = other.whole_;
    distinct_ = other.distinct_;
    kind_ = VarKind::kRows;
  } else {
    dense().copy_from(other.tensor_);
  }
}

}  // namespace oarlock
