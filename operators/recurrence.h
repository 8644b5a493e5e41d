// What LSTMs and GRUs share: their activations, and the order in which they take the rows of a batch of sequences.
#pragma once

#include "operators/sequences.h"

namespace oarlock {

class GateFunction {
 public:
  static GateFunction named(const std::string& name);
  static GateFunction numbered(int64_t code);  // Fluid's codes, which gru_unit uses.

  template <class Device, class T>
  void apply(Device& device, T* out, const T* in, int64_t count) const {
    if (kind_ == Kind::kIdentity) {
      device.copy(out, in, count);
    } else if (kind_ == Kind::kRelu) {
      device.map(count, [=] HOST_DEVICE(int64_t i) { out[i] = in[i] < 0 ? 0 : in[i]; });
    } else {
      device.apply(kind_ == Kind::kTanh ? Function::kTanh : Function::kSigmoid, out, in, count);
    }
  }

  // The derivative where the function gives y.
  template <class T>
  HOST_DEVICE T slope(T y) const {
    const T smooth = kind_ == Kind::kSigmoid ? y * (1 - y) : 1 - y * y;
    const T straight = kind_ == Kind::kIdentity || y > 0 ? 1 : 0;
    return kind_ == Kind::kSigmoid || kind_ == Kind::kTanh ? smooth : straight;
  }

 private:
  enum class Kind { kIdentity, kSigmoid, kTanh, kRelu };
  explicit GateFunction(Kind kind) : kind_(kind) {}
  Kind kind_;
};

// Step order: the first rows of all sequences, then their second rows, and so on. Within a step longer sequences come
// first, so those that go on are the first rows of the step before, and a step is one matrix product.
class Steps {
 public:
  template <class Device>
  Steps(Device& device, Variable& spare, const Meta& x, bool reversed) : Steps(Spans::of(x), reversed) {
    on_device_ = to_device(device, spare, tables_);
  }

  int64_t count() const { return std::ssize(starts_) - 1; }
  int64_t start(int64_t step) const { return starts_[step]; }
  int64_t height(int64_t step) const { return starts_[step + 1] - starts_[step]; }
  int64_t rows() const { return starts_.back(); }
  int64_t sequences() const { return sequences_; }

  // States lie in one array: a row for each sequence with its initial state, and then the rows of the steps.
  int64_t state_rows() const { return sequences_ + rows(); }
  int64_t state_before(int64_t step) const { return step == 0 ? 0 : state_after(step - 1); }
  int64_t state_after(int64_t step) const { return sequences_ + starts_[step]; }

  // Each of these gives zeros if `in` is null.
  template <class Device, class T>
  void to_step_order(Device& device, T* out, const T* in, int64_t width) const {
    permute(device, out, in, width, 0, rows());
  }
  template <class Device, class T>
  void from_step_order(Device& device, T* out, const T* in, int64_t width) const {
    permute(device, out, in, width, rows(), rows());
  }
  template <class Device, class T>
  void sort_sequences(Device& device, T* out, const T* in, int64_t width) const {
    permute(device, out, in, width, 2 * rows(), sequences_);
  }
  template <class Device, class T>
  void unsort_sequences(Device& device, T* out, const T* in, int64_t width) const {
    permute(device, out, in, width, 2 * rows() + sequences_, sequences_);
  }

  // Fills an array of states from the initial ones and those of the steps, both in the user's order.
  template <class Device, class T>
  void arrange_states(Device& device, T* out, const T* initial, const T* states, int64_t width) const {
    sort_sequences(device, out, initial, width);
    to_step_order(device, out + sequences_ * width, states, width);
  }
  // For each row in step order, the state that its step started from.
  template <class Device, class T>
  void states_before(Device& device, T* out, const T* states, int64_t width) const {
    for (int64_t step = 0; step < count(); ++step) {
      device.copy(out + start(step) * width, states + state_before(step) * width, height(step) * width);
    }
  }

 private:
  Steps(const Spans& spans, bool reversed);

  template <class Device, class T>
  void permute(Device& device, T* out, const T* in, int64_t width, int64_t table, int64_t height) const {
    if (in == nullptr) return device.fill(out, height * width, T{0});
    device.gather_rows(out, width, in, height, width, {on_device_ + table, static_cast<size_t>(height)});
  }

  int64_t sequences_;
  Ints starts_;
  Ints tables_;  // The order of the rows and its inverse, then the order of the sequences and its inverse.
  const int64_t* on_device_ = nullptr;
};

}  // namespace oarlock
