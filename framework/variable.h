// The value behind a name while a program runs: a tensor, sparse rows, an array of values, or an object.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "framework/tensor.h"

namespace oarlock {

class Resource {
 public:
  virtual ~Resource() = default;
};

class Variable {
 public:
  VarKind kind() const { return kind_; }
  bool initialized() const {
    if (kind_ == VarKind::kTensor || kind_ == VarKind::kRows) return tensor_.initialized();
    return kind_ == VarKind::kArray || (kind_ == VarKind::kResource && resource_ != nullptr);
  }
  void clear();  // Leaves no value, but keeps the memory.
  const Meta& meta() const { return kind_ == VarKind::kTensor ? tensor_.meta() : whole_; }

  // The elements of a tensor, or the [row count, ...] values of sparse rows.
  const Tensor& tensor() const { return tensor_; }
  Tensor& tensor() { return tensor_; }
  // Makes this a dense tensor, and returns it.
  Tensor& dense() {
    if (kind_ != VarKind::kTensor) kind_ = VarKind::kTensor;  // Hogwild threads share a variable, and only read this.
    return tensor_;
  }

  // Makes this `count` rows of a matrix like `whole`. Ids and values are left to be filled.
  void reset_rows(const Meta& whole, int64_t count);
  std::span<const int64_t> ids() const;
  std::span<int64_t> mutable_ids();
  // Says, until the ids are next written, that none of them repeats. Nobody then merges the rows again.
  void mark_distinct() { distinct_ = true; }
  bool is_distinct() const { return distinct_; }

  // Makes this an empty array of values like `item`. The memory of earlier items is kept for later ones.
  void reset_array(const Meta& item);
  std::span<const Variable> items() const;
  std::span<Variable> items();
  // Lengthens the array, if need be, by items without a value. That may move the others.
  Variable& reach_item(size_t index);

  void set_resource(std::shared_ptr<Resource> resource, const Meta& meta);
  const std::shared_ptr<Resource>& resource() const { return resource_; }

  // Tensors, rows and arrays are copied; a resource is shared.
  void copy_from(const Variable& other);

 private:
  friend class GpuLoan;

  VarKind kind_ = VarKind::kTensor;
  bool distinct_ = false;
  Tensor tensor_;
  Tensor ids_;
  Meta whole_;
  std::shared_ptr<Resource> resource_;
  std::vector<Variable> items_;
  size_t length_ = 0;  // Items beyond it only hold memory.
};

}  // namespace oarlock
