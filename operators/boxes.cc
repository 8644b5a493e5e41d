// Laying boxes over a feature map, and converting between boxes and the offsets that a network predicts.
#include "operators/boxes.h"

#include <algorithm>

#include "framework/op.h"
#include "operators/sequences.h"
#include "operators/windows.h"

namespace oarlock {
namespace {

constexpr size_t kMostShapes = 256;  // In one attribute's list of sizes or ratios.

void require_positive(const char* name, const Floats& values, size_t least) {
  require(values.size() >= least && values.size() <= kMostShapes, "{} must hold {} to {} numbers, not {}", name, least,
          kMostShapes, values.size());
  for (const double value : values) require(value > 0, "{} must be positive, not {}", name, value);
}

template <class T>
Box<T> box_of(const Floats& four) {
  return {static_cast<T>(four[0]), static_cast<T>(four[1]), static_cast<T>(four[2]), static_cast<T>(four[3])};
}

// Boxes and their variances, both [rows, columns, shapes, 4].
std::array<Meta, 2> grid_results(const Meta& map, int64_t shapes, const Floats& variances) {
  require_images(map);
  require(variances.size() == 4, "variances must hold 4 numbers, not {}", variances.size());
  const Meta boxes{map.dtype, {map.dim(2), map.dim(3), shapes, 4}};
  return {boxes, boxes};
}

// Where the boxes of a feature map's cells have their centres, and what their corners are divided by.
template <class T>
struct Grid {
  T first_x;
  T first_y;
  T step_x;
  T step_y;
  T unit_x = 1;
  T unit_y = 1;
  bool clip = false;
};

// Gives each cell its box number `index`.
template <class Device, class T>
void lay_boxes(Device& device, const Grid<T> grid, int64_t index, T half_width, T half_height, const Box<T> variance,
               Out<T> boxes, Out<T> variances) {
  const int64_t columns = boxes.dim(1);
  const int64_t shapes = boxes.dim(2);
  device.map_2d(boxes.dim(0), columns, [=] HOST_DEVICE(int64_t row, int64_t column) {
    const T x = static_cast<T>(column) * grid.step_x + grid.first_x;
    const T y = static_cast<T>(row) * grid.step_y + grid.first_y;
    const Box<T> box{(x - half_width) / grid.unit_x, (y - half_height) / grid.unit_y, (x + half_width) / grid.unit_x,
                     (y + half_height) / grid.unit_y};
    const int64_t at = ((row * columns + column) * shapes + index) * 4;
    (grid.clip ? box.within(1, 1) : box).store(&boxes[at]);
    variance.store(&variances[at]);
  });
}

struct PriorBox {
  static constexpr auto schema =
      "prior_box(Input: T, Image: any, min_sizes: floats, max_sizes: floats = [], aspect_ratios: floats = [], "
      "flip: bool = true, variances: floats, min_max_aspect_ratios_order: bool = false, clip: bool = true, "
      "step_w: float = 0, step_h: float = 0, offset: float = 0.5) -> Boxes, Variances";

  // The ratios other than 1, without repeats.
  struct Ratios {
    std::array<float, 2 * kMostShapes> values;
    size_t count = 0;

    Ratios(const Floats& given, bool flip) {
      for (const double each : given) {
        const auto is_same = [&](float other) { return std::abs(each - other) < 1e-6; };
        if (is_same(1) || std::any_of(values.begin(), values.begin() + count, is_same)) continue;
        values[count++] = static_cast<float>(each);
        if (flip) values[count++] = static_cast<float>(1 / each);
      }
    }
  };

  static std::array<Meta, 2> infer(const Meta& map, const Meta& image, const Floats& small, const Floats& large,
                                   const Floats& ratios, bool flip, const Floats& variances) {
    require_images(image);
    require_positive("min_sizes", small, 1);
    require_positive("max_sizes", large, 0);
    require_positive("aspect_ratios", ratios, 0);
    require(large.empty() || large.size() == small.size(), "max_sizes must be empty, or as many as min_sizes");
    const size_t shapes = small.size() * (1 + Ratios(ratios, flip).count) + large.size();
    return grid_results(map, static_cast<int64_t>(shapes), variances);
  }

  template <class Device, class T>
  static void run(Device& device, In<T> map, const Variable& image, const Floats& small, const Floats& large,
                  const Floats& given_ratios, bool flip, const Floats& variance, bool large_second, bool clip,
                  float step_w, float step_h, float offset, Out<T> boxes, Out<T> variances) {
    const auto width = static_cast<T>(image.meta().dim(3));
    const auto height = static_cast<T>(image.meta().dim(2));
    const bool given = step_w != 0 && step_h != 0;
    const T step_x = given ? step_w : width / static_cast<T>(map.dim(3));
    const T step_y = given ? step_h : height / static_cast<T>(map.dim(2));
    const Grid<T> grid{offset * step_x, offset * step_y, step_x, step_y, width, height, clip};
    const Ratios ratios(given_ratios, flip);
    int64_t index = 0;
    const auto add = [&](double side, double ratio) {
      lay_boxes(device, grid, index++, static_cast<T>(side * std::sqrt(ratio) / 2),
                static_cast<T>(side / std::sqrt(ratio) / 2), box_of<T>(variance), boxes, variances);
    };
    for (size_t i = 0; i < small.size(); ++i) {
      add(small[i], 1);
      if (!large.empty() && large_second) add(std::sqrt(small[i] * large[i]), 1);
      for (size_t j = 0; j < ratios.count; ++j) add(small[i], ratios.values[j]);
      if (!large.empty() && !large_second) add(std::sqrt(small[i] * large[i]), 1);
    }
  }
};
OARLOCK_REGISTER_OP(PriorBox, float, double);

struct AnchorGenerator {
  static constexpr auto schema =
      "anchor_generator(Input: T, anchor_sizes: floats, aspect_ratios: floats, variances: floats, "
      "stride: floats = [16, 16], offset: float = 0.5) -> Anchors, Variances";
  static std::array<Meta, 2> infer(const Meta& map, const Floats& sizes, const Floats& ratios, const Floats& variances,
                                   const Floats& stride) {
    require_positive("anchor_sizes", sizes, 1);
    require_positive("aspect_ratios", ratios, 1);
    require(stride.size() == 2 && stride[0] > 0 && stride[1] > 0, "stride must hold 2 positive numbers");
    return grid_results(map, std::ssize(sizes) * std::ssize(ratios), variances);
  }
  template <class Device, class T>
  static void run(Device& device, In<T> /*map*/, const Floats& sizes, const Floats& ratios, const Floats& variance,
                  const Floats& stride, float offset, Out<T> anchors, Out<T> variances) {
    const auto step_x = static_cast<T>(stride[0]);
    const auto step_y = static_cast<T>(stride[1]);
    const Grid<T> grid{offset * (step_x - 1), offset * (step_y - 1), step_x, step_y};
    int64_t index = 0;
    for (const double ratio : ratios) {
      // A box of one cell's area, in whole pixels, is scaled to each size.
      const T width = std::round(std::sqrt(step_x * step_y / static_cast<T>(ratio)));
      const T height = std::round(width * static_cast<T>(ratio));
      for (const double size : sizes) {
        lay_boxes(device, grid, index++, (static_cast<T>(size) / step_x * width - 1) / 2,
                  (static_cast<T>(size) / step_y * height - 1) / 2, box_of<T>(variance), anchors, variances);
      }
    }
  }
};
OARLOCK_REGISTER_OP(AnchorGenerator, float, double);

// Encoding gives the offsets from each of M priors to each of N targets. Decoding applies [N, M, 4] offsets to priors,
// of which there are M if `axis` is 0, and N if it is 1.
struct BoxCoder {
  static constexpr auto schema =
      "box_coder(PriorBox: T, PriorBoxVar: T?, TargetBox: T, code_type: string = \"encode_center_size\", "
      "axis: int = 0, variance: floats = [], box_normalized: bool = true) -> OutputBox";

  static bool encodes(const std::string& type) {
    require(type == "encode_center_size" || type == "decode_center_size",
            "code_type must be 'encode_center_size' or 'decode_center_size', not '{}'", type);
    return type == "encode_center_size";
  }

  static Meta infer(const Meta& priors, const Meta* variances, const Meta& targets, const std::string& type,
                    int64_t axis, const Floats& variance) {
    require(compatible(priors.shape, Shape{kUnknown, 4}), "PriorBox is {}, but must be [M, 4]", priors);
    require(variances == nullptr || compatible(variances->shape, priors.shape), "PriorBoxVar must be like PriorBox");
    require(variance.empty() || (variance.size() == 4 && variances == nullptr),
            "variance must hold 4 numbers, and cannot be given beside PriorBoxVar");
    if (encodes(type)) {
      require(compatible(targets.shape, Shape{kUnknown, 4}), "TargetBox is {}, but must be [N, 4]", targets);
      return targets.with_shape({targets.dim(0), priors.dim(0), 4});
    }
    require(axis == 0 || axis == 1, "axis must be 0 or 1, not {}", axis);
    const Shape wanted = axis == 0 ? Shape{kUnknown, priors.dim(0), 4} : Shape{priors.dim(0), kUnknown, 4};
    require(compatible(targets.shape, wanted), "TargetBox is {}, but must be {}", targets, wanted);
    const Meta& sequences = axis == 0 ? targets : priors;
    return {targets.dtype, targets.shape, sequences.lod_level, sequences.lod};
  }

  template <class Device, class T>
  static void run(Device& device, In<T> priors, In<T> variances, In<T> targets, const std::string& type, int64_t axis,
                  const Floats& variance, bool normalized, Out<T> out) {
    const bool encoding = encodes(type);
    const Box<T> common = variance.empty() ? Box<T>{1, 1, 1, 1} : box_of<T>(variance);
    const T edge = normalized ? 0 : 1;
    const int64_t columns = out.dim(1);
    device.map_2d(out.dim(0), columns, [=] HOST_DEVICE(int64_t i, int64_t j) {
      const int64_t which = encoding || axis == 0 ? j : i;
      const Box<T> prior = Box<T>::at(&priors[which * 4]);
      const Box<T> unit = variances ? Box<T>::at(&variances[which * 4]) : common;
      T* result = &out[(i * columns + j) * 4];
      if (!encoding) {
        const T* by = &targets[(i * columns + j) * 4];
        prior.adjusted(unit.left * by[0], unit.top * by[1], unit.right * by[2], unit.bottom * by[3], edge)
            .store(result);
        return;
      }
      const Box<T> target = Box<T>::at(&targets[i * 4]);
      const T width = prior.width(edge);
      const T height = prior.height(edge);
      result[0] = ((target.left + target.right) / 2 - (prior.left + width / 2)) / width / unit.left;
      result[1] = ((target.top + target.bottom) / 2 - (prior.top + height / 2)) / height / unit.top;
      result[2] = std::log(std::abs(target.width(edge) / width)) / unit.right;
      result[3] = std::log(std::abs(target.height(edge) / height)) / unit.bottom;
    });
  }
};
OARLOCK_REGISTER_OP(BoxCoder, float, double);

// Each row of ImInfo is an image's height, its width, and the scale by which it was resized to them.
struct BoxClip {
  static constexpr auto schema = "box_clip(Input: T, ImInfo: T) -> Output";
  static Meta infer(const Meta& boxes, const Meta& images) {
    require(boxes.rank() >= 2 && compatible(boxes.dim(-1), 4), "Input is {}, but must end in an axis of 4", boxes);
    require_sequences(boxes, "Input");
    require(compatible(images.shape, Shape{boxes.sequences(), 3}), "ImInfo is {}, but must be [{}, 3]", images,
            boxes.sequences());
    return boxes;
  }
  template <class Device, class T>
  static void run(Device& device, In<T> boxes, In<T> images, Out<T> out) {
    const std::vector<int64_t>& offsets = boxes.meta().lod->back();
    for (int64_t image = 0; image < images.rows(); ++image) {
      const int64_t first = offsets[image] * boxes.columns();
      device.map((offsets[image + 1] * boxes.columns() - first) / 4, [=] HOST_DEVICE(int64_t i) {
        const T scale = images(image, 2);
        Box<T>::at(&boxes[first + 4 * i])
            .within(std::round(images(image, 1) / scale) - 1, std::round(images(image, 0) / scale) - 1)
            .store(&out[first + 4 * i]);
      });
    }
  }
};
OARLOCK_REGISTER_OP(BoxClip, float, double);

}  // namespace
}  // namespace oarlock
