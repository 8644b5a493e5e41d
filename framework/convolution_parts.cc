#include "framework/convolution_parts.h"

namespace oarlock::convolution {
namespace {

template <Activation kActivation, class T>
void finish_as(T* __restrict to, const T* __restrict sums, const T* __restrict addend, T bias, int64_t count) {
  if (addend == nullptr) {
    for (int64_t i = 0; i < count; ++i) to[i] = activate(kActivation, sums[i] + bias);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = activate(kActivation, sums[i] + bias + addend[i]);
  }
}

}  // namespace

Workshop& Workshop::of_this_thread() {
  thread_local Workshop workshop;
  return workshop;
}

Unfolding::Unfolding(const Convolution& shape, int64_t first_pixel, int64_t pixels, bool by_window,
                     std::vector<Run>& memory)
    : shape_(shape),
      pixels_(pixels),
      step_(by_window ? shape.columns.dilation : shape.columns.stride),
      channel_step_(by_window ? shape.taps() : shape.taps() * pixels),
      runs_(memory) {
  runs_.clear();
  if (by_window) {
    list_by_window(first_pixel);
  } else {
    list_by_tap(first_pixel);
  }
}

void Unfolding::list_by_tap(int64_t first_pixel) {
  const auto& [batch, channels, filters, groups, rows, columns] = shape_;
  for (int64_t done = 0; done < pixels_;) {
    const int64_t line = (first_pixel + done) / columns.output;
    const int64_t column = (first_pixel + done) % columns.output;
    const int64_t length = std::min(columns.output - column, pixels_ - done);
    const int64_t image = line / rows.output * channels * shape_.input_pixels();
    for (int64_t i = 0; i < rows.taps; ++i) {
      const int64_t row = rows.at(line % rows.output, i);
      for (int64_t j = 0; j < columns.taps && rows.contains(row); ++j) {
        add((i * columns.taps + j) * pixels_ + done, image + row * columns.input, columns.at(column, j), length);
      }
    }
    done += length;
  }
}

void Unfolding::list_by_window(int64_t first_pixel) {
  const auto& [batch, channels, filters, groups, rows, columns] = shape_;
  for (int64_t done = 0; done < pixels_; ++done) {
    const int64_t line = (first_pixel + done) / columns.output;
    const int64_t column = columns.at((first_pixel + done) % columns.output, 0);
    const int64_t image = line / rows.output * channels * shape_.input_pixels();
    for (int64_t i = 0; i < rows.taps; ++i) {
      const int64_t row = rows.at(line % rows.output, i);
      if (!rows.contains(row)) continue;
      add(done * shape_.depth() + i * columns.taps, image + row * columns.input, column, columns.taps);
    }
  }
}

// Lists the part of a run that lies inside the image, as more of the last run if it can.
void Unfolding::add(int64_t in_block, int64_t in_row, int64_t column, int64_t length) {
  const int64_t first = column < 0 ? (step_ - 1 - column) / step_ : 0;
  const int64_t last = std::min(length, (shape_.columns.input - column + step_ - 1) / step_);
  if (first >= last) return;
  const Run run{in_block + first, in_row + column + first * step_, last - first};
  covered_ += run.length;
  Run* before = runs_.empty() ? nullptr : &runs_.back();
  if (before != nullptr && before->in_block + before->length == run.in_block &&
      before->in_image + before->length * step_ == run.in_image) {
    before->length += run.length;
  } else {
    runs_.push_back(run);
  }
}

// Calls move(in_block, in_image, length, step). The usual steps are constants, so that the moves are vectorised.
template <class Move>
void Unfolding::for_each_run(const Move& move) const {
  const auto all = [&](auto step) {
    const int64_t channels = shape_.channels / shape_.groups;
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t in_block = channel * channel_step_;
      const int64_t in_image = channel * shape_.input_pixels();
      for (const Run run : runs_) move(in_block + run.in_block, in_image + run.in_image, run.length, step);
    }
  };
  if (step_ == 1) {
    all(std::integral_constant<int64_t, 1>());
  } else if (step_ == 2) {
    all(std::integral_constant<int64_t, 2>());
  } else {
    all(step_);
  }
}

template <class T>
void Unfolding::unfold(T* block, const T* input) const {
  for_each_run([=](int64_t in_block, int64_t in_image, int64_t length, auto step) {
    T* __restrict to = block + in_block;
    const T* __restrict from = input + in_image;
    if (step == 1) return Cpu::copy_row(to, from, length);
    for (int64_t i = 0; i < length; ++i) to[i] = from[i * step];
  });
}

template <class T>
void Unfolding::fold_and_add(T* input, const T* block) const {
  for_each_run([=](int64_t in_block, int64_t in_image, int64_t length, auto step) {
    T* __restrict to = input + in_image;
    const T* __restrict from = block + in_block;
    if (step == 1) return Cpu::add_row(to, from, length);
    for (int64_t i = 0; i < length; ++i) to[i * step] += from[i];
  });
}

template <class T>
void finish_run(T* output, int64_t at, const T* sums, int64_t count, int64_t filter, const Finish<T>& finish) {
  const T* addend = finish.addend != nullptr ? finish.addend + at : nullptr;
  const T bias = finish.bias != nullptr ? finish.bias[filter] : 0;
  switch (finish.activation) {
    case Activation::kNone:
      return finish_as<Activation::kNone>(output + at, sums, addend, bias, count);
    case Activation::kRelu:
      return finish_as<Activation::kRelu>(output + at, sums, addend, bias, count);
    case Activation::kRelu6:
      return finish_as<Activation::kRelu6>(output + at, sums, addend, bias, count);
    case Activation::kHardSwish:
      return finish_as<Activation::kHardSwish>(output + at, sums, addend, bias, count);
  }
}

template void Unfolding::unfold(float*, const float*) const;
template void Unfolding::unfold(double*, const double*) const;
template void Unfolding::fold_and_add(float*, const float*) const;
template void Unfolding::fold_and_add(double*, const double*) const;
template void finish_run(float*, int64_t, const float*, int64_t, int64_t, const Finish<float>&);
template void finish_run(double*, int64_t, const double*, int64_t, int64_t, const Finish<double>&);

}  // namespace oarlock::convolution
