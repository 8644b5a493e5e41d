#include "framework/variable.h"

namespace oarlock {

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

void Variable::set_resource(std::shared_ptr<Resource> resource, const Meta& meta) {
  whole_ = meta.with_kind(VarKind::kResource);
  resource_ = std::move(resource);
  tensor_ = Tensor();
  kind_ = VarKind::kResource;
}

void Variable::copy_from(const Variable& other) {
  if (other.kind_ == VarKind::kResource) {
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
