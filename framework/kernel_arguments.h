// What shape rules and kernels receive. In, Out and the pointers they give are cheap to copy into a device's lambda.
#pragma once

#include <array>
#include <span>

#include "framework/host_device.h"
#include "framework/program.h"
#include "framework/random.h"
#include "framework/variable.h"

namespace oarlock {

class Cpu;
class Gpu;
class TableClient;

// One schema entry of one op, resolved.
struct Argument {
  const std::string* name = nullptr;
  std::span<const Meta* const> metas;
  std::span<Variable* const> variables;  // Empty while a graph is built.
  const Attribute* attribute = nullptr;
};

// What a kernel may know of the step that it runs in.
struct Context {
  const OpDesc* op = nullptr;
  TableClient* client = nullptr;  // Null outside a cluster.
  int replica = 0;                // The Hogwild thread or data-parallel replica.
  uint64_t scope_seed = 0;
  int64_t draw = 0;
  int64_t round = 0;    // Of the block that holds the op, counted in the order of the forward pass.
  int64_t rounds = 0;   // How many there are: kUnknown in a while loop.
  uint64_t op_key = 0;  // The hash of the first output's name.
  // Spare variables of this op on this thread. They keep their contents between steps.
  std::array<Variable, 3> scratch;

  // A stream for this op and step. A seed of 0 stands for the scope's.
  Random random(int64_t seed) const {
    return Random{seed != 0 ? static_cast<uint64_t>(seed) : scope_seed}.fork(op_key).fork(static_cast<uint64_t>(draw));
  }
};

// What a shape rule gives. The executor keeps its memory from step to step.
using Results = std::vector<Meta>;

struct Call {
  std::span<const Argument> arguments;
  Cpu* cpu = nullptr;
  Context* context = nullptr;
  Results* results = nullptr;
  Gpu* gpu = nullptr;
};

// A dense tensor's elements. `(i, j)` sees it as [dim(0), everything else].
template <class T>
class View {
 public:
  HOST_DEVICE explicit operator bool() const { return meta_ != nullptr; }
  HOST_DEVICE T* data() const { return data_; }
  HOST_DEVICE int64_t size() const { return size_; }
  HOST_DEVICE int64_t rows() const { return rows_; }
  HOST_DEVICE int64_t columns() const { return columns_; }
  HOST_DEVICE T& operator[](int64_t i) const { return data_[i]; }
  HOST_DEVICE T& operator()(int64_t i, int64_t j) const { return data_[i * columns_ + j]; }

  // These are for the host, outside a device's lambda.
  std::span<T> span() const { return {data_, static_cast<size_t>(size_)}; }
  const Meta& meta() const { return *meta_; }
  const Shape& shape() const { return meta_->shape; }
  int64_t dim(int64_t axis) const { return meta_->dim(axis); }

 protected:
  View() = default;
  View(T* data, const Tensor& tensor)
      : data_(data),
        size_(tensor.count()),
        rows_(tensor.shape().rank() > 0 ? tensor.shape()[0] : 1),
        columns_(tensor.shape().count(1, tensor.shape().rank())),
        meta_(&tensor.meta()) {}

 private:
  T* data_ = nullptr;
  int64_t size_ = 0;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  const Meta* meta_ = nullptr;
};

// Throws unless the variable is a dense tensor.
Tensor& dense_argument(const Argument& argument, size_t index);

template <class T>
class In : public View<const T> {
 public:
  In() = default;
  explicit In(const Tensor& tensor) : View<const T>(tensor.data<T>(), tensor) {}
  explicit In(const Argument& argument, size_t index = 0)
      : In(argument.variables.empty() ? In() : In(dense_argument(argument, index))) {}
};

template <class T>
class Out : public View<T> {
 public:
  explicit Out(Tensor& tensor) : View<T>(tensor.mutable_data<T>(), tensor) {}
  explicit Out(const Argument& argument, size_t index = 0) : Out(dense_argument(argument, index)) {}
};

// State that a kernel changes in place. It says which part, so that a snapshot in progress copies no more than that.
template <class T>
class Update {
 public:
  explicit Update(const Argument& argument) : tensor_(&dense_argument(argument, 0)) {}
  T* all() const { return tensor_->mutable_data<T>(); }
  // The start of the whole tensor, of which only these rows may be written. They must be in range.
  T* rows(std::span<const int64_t> ids) const { return tensor_->mutable_rows<T>(ids); }
  const Tensor& tensor() const { return *tensor_; }

 private:
  Tensor* tensor_;
};

template <class Element>
class ViewList {
 public:
  explicit ViewList(const Argument& argument) : argument_(&argument) {}
  size_t size() const { return argument_->variables.size(); }
  Element operator[](size_t index) const { return Element(*argument_, index); }

 private:
  const Argument* argument_;
};
template <class T>
using InList = ViewList<In<T>>;
template <class T>
using OutList = ViewList<Out<T>>;

struct VariableList : std::span<Variable* const> {
  explicit VariableList(const Argument& argument) : std::span<Variable* const>(argument.variables) {}
};

struct MetaList : std::span<const Meta* const> {
  explicit MetaList(const Argument& argument) : std::span<const Meta* const>(argument.metas) {}
};

}  // namespace oarlock
