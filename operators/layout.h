// Indexing that several families share: strided views, folds over some axes, and lines along one.
#pragma once

#include <array>
#include <bitset>

#include "framework/op.h"
#include "operators/host_access.h"

namespace oarlock {

// Where each element of a row-major array lies in another. Axes of size 1 are dropped, and neighbours joined if they
// can be, so that the last axis is as long as possible.
struct Strided {
  int rank = 0;
  int64_t sizes[Shape::kMaxRank] = {1};
  int64_t steps[Shape::kMaxRank] = {0};

  void add_axis(int64_t size, int64_t step);
  int64_t columns() const { return sizes[std::max(rank - 1, 0)]; }
  int64_t column_step() const { return steps[std::max(rank - 1, 0)]; }
  int64_t rows() const;
  HOST_DEVICE int64_t row_start(int64_t row) const {
    int64_t start = 0;
    for (int axis = rank - 2; axis > 0; --axis) {
      start += row % sizes[axis] * steps[axis];
      row /= sizes[axis];
    }
    return start + row * steps[0];
  }
};

// The distance between neighbours along an axis.
inline int64_t stride(const Shape& shape, int axis) { return shape.count(axis + 1, shape.rank()); }

// Reads `from`, whose sizes are those of `to` or 1, as if it had the shape `to`.
Strided broadcast_view(const Shape& from, const Shape& to);

// Calls visit(k, at) for each element of the view: its row-major index, and where it lies.
template <class Device, class Visit>
void for_each_strided(Device& device, const Strided& view, const Visit& visit) {
  const int64_t columns = view.columns();
  const int64_t step = view.column_step();
  if constexpr (Device::kIsGpu) {
    device.map_2d(view.rows(), columns,
                  [=] HOST_DEVICE(int64_t i, int64_t j) { visit(i * columns + j, view.row_start(i) + j * step); });
  } else {
    device.map(
        view.rows(),
        [=](int64_t i) {
          const int64_t start = view.row_start(i);
          for (int64_t j = 0; j < columns; ++j) visit(i * columns + j, start + j * step);
        },
        columns);
  }
}

template <class Device, class T>
[[gnu::noinline]] void copy_strided(Device& device, T* out, const T* in, const Strided& view) {
  for_each_strided(device, view, [=] HOST_DEVICE(int64_t k, int64_t at) { out[k] = in[at]; });
}

template <class Device, class T>
[[gnu::noinline]] void copy_block(Device& device, T* out, int64_t out_stride, const T* in, int64_t in_stride,
                                  int64_t rows, int64_t columns) {
  device.map_2d(rows, columns,
                [=] HOST_DEVICE(int64_t i, int64_t j) { out[i * out_stride + j] = in[i * in_stride + j]; });
}

// An array seen as [outer, extent, inner]: outer * inner lines, each of `extent` elements.
struct Lines {
  int64_t outer = 1;
  int64_t extent = 1;
  int64_t inner = 1;

  static Lines along(const Shape& shape, int64_t axis);
  HOST_DEVICE int64_t count() const { return outer * inner; }
  HOST_DEVICE int64_t at(int64_t line, int64_t j) const {
    return inner == 1 ? line * extent + j : (line / inner * extent + j) * inner + line % inner;
  }
};

using Axes = std::bitset<Shape::kMaxRank>;

// How to fold some axes away. If they are not neighbours, the array must first be copied through `reorder`.
struct Fold {
  Lines lines;
  bool scattered = false;
  Strided reorder;

  Fold(const Shape& shape, Axes axes);

  // The array that `lines` describes.
  template <class Device, class T>
  const T* arrange(Device& device, Variable& spare, const T* in) const {
    if (!scattered) return in;
    T* arranged = workspace<T>(spare, lines.count() * lines.extent);
    copy_strided(device, arranged, in, reorder);
    return arranged;
  }
};

template <class Device, class T>
[[gnu::noinline]] void sum_axes(Device& device, Variable& spare, T* out, const T* in, const Fold& fold) {
  const T* x = fold.arrange(device, spare, in);
  const int64_t extent = fold.lines.extent;
  const int64_t inner = fold.lines.inner;
  if (extent == 1) {
    device.copy(out, x, fold.lines.count());
  } else if (inner == 1) {
    device.sum_rows(out, fold.lines.outer, extent, [=] HOST_DEVICE(int64_t i, int64_t j) { return x[i * extent + j]; });
  } else {
    device.sum_columns(out, fold.lines.outer, extent, inner,
                       [=] HOST_DEVICE(int64_t k, int64_t i, int64_t j) { return x[(k * extent + i) * inner + j]; });
  }
}

}  // namespace oarlock
