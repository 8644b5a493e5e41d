// The value behind a name while a program runs: a tensor, sparse rows, or an object.
#pragma once

#include <memory>
#include <span>

#include "framework/tensor.h"

namespace oarlock {

class Resource {
 public:
  virtual ~Resource() = default;
};

class Variable {
 public:
  VarKind kind() const { return kind_; }
  bool initialized() const { return kind_ == VarKind::kResource ? resource_ != nullptr : tensor_.initialized(); }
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

  void set_resource(std::shared_ptr<Resource> resource, const Meta& meta);
  const std::shared_ptr<Resource>& resource() const { return resource_; }

  // Tensors and rows are copied; a resource is shared.
  void copy_from(const Variable& other);

 private:
  VarKind kind_ = VarKind::kTensor;
  bool distinct_ = false;
  Tensor tensor_;
  Tensor ids_;
  Meta whole_;
  std::shared_ptr<Resource> resource_;
};

}  // namespace oarlock
