// The values of rows that were looked up in a float16 or int8 table.
#include "framework/op.h"
#include "framework/row_packing.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

struct UnpackRows {
  static constexpr auto schema = "unpack_rows(X: T, packing: string, width: long) -> Out";
  static Meta infer(const Meta& x, const std::string& packing, int64_t width) {
    require(width > 0 && width <= INT32_MAX && x.rank() > 0 && x.dim(-1) == packed_width(row_packing(packing), width),
            "X does not hold {} rows of width {}", packing, width);
    return x.with_shape(with_size(x.shape, -1, width));
  }
  template <class Device, class T>
  static void run(Device& device, In<T> x, const std::string& name, int64_t width, Out<T> out) {
    const RowPacking packing = row_packing(name);
    const auto* rows = reinterpret_cast<const uint8_t*>(x.data());
    const int64_t stride = x.dim(-1) * int64_t{sizeof(T)};
    device.map_2d(out.size() / width, width, [=] HOST_DEVICE(int64_t i, int64_t j) {
      out[i * width + j] = unpack_value(packing, rows + i * stride, j);
    });
  }
};
OARLOCK_REGISTER_OP(UnpackRows, float);

}  // namespace
}  // namespace oarlock
