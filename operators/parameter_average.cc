// The sums behind an average of a parameter over its last steps.
#include "operators/update.h"

namespace oarlock {
namespace {

// Steps go into the first sum, which is emptied into the second before rounding could swallow them. When the window is
// full, both take the place of the third. So the three cover the last one or two windows.
struct AverageAccumulates {
  static constexpr auto schema =
      "average_accumulates(param: T, in_sum_1: T, in_sum_2: T, in_sum_3: T, in_num_accumulates: int64, "
      "in_old_num_accumulates: int64, in_num_updates: int64, average_window: float = 0, "
      "min_average_window: long = 10000, max_average_window: long) -> out_sum_1=in_sum_1, out_sum_2=in_sum_2, "
      "out_sum_3=in_sum_3, out_num_accumulates=in_num_accumulates, out_old_num_accumulates=in_old_num_accumulates, "
      "out_num_updates=in_num_updates";
  static constexpr OpTraits traits{.exclusive = true, .rowwise = true};
  static constexpr uint64_t kMostTerms = 16384;

  static void infer(const Meta& parameter, const Meta& recent, const Meta& earlier, const Meta& old, const Meta& count,
                    const Meta& old_count, const Meta& steps, float /*share*/, int64_t least, int64_t most) {
    for (const Meta* sum : {&recent, &earlier, &old}) {
      require(compatible(sum->shape, parameter.shape), "each sum must have the parameter's shape {}", parameter.shape);
    }
    for (const Meta* counter : {&count, &old_count, &steps})
      require(compatible(counter->count(), 1), "each count must be one number");
    require(least <= most, "min_average_window must not exceed max_average_window");
  }
  template <class Device, class T>
  static void run(Device& device, In<T> parameter, Updated, Updated, Updated, Updated, Updated, Updated, float share,
                  int64_t least, int64_t most, Update<T> recent_sum, Update<T> earlier_sum, Update<T> old_sum,
                  Update<int64_t> counted, Update<int64_t> old_counted, Update<int64_t> stepped) {
    T* recent = recent_sum.all();
    T* earlier = earlier_sum.all();
    T* old = old_sum.all();
    int64_t* count = counted.all();
    int64_t* old_count = old_counted.all();
    int64_t* steps = stepped.all();
    device.map(1, [=] HOST_DEVICE(int64_t /*i*/) {
      *steps = static_cast<int64_t>(static_cast<uint64_t>(*steps) + 1);
      *count = static_cast<int64_t>(static_cast<uint64_t>(*count) + 1);
      const bool has_share = static_cast<double>(*count) + 1 > static_cast<float>(*steps) * share;
      if (*count < least || (*count < most && !has_share)) return;
      *old_count = *count;
      *count = 0;
    });
    device.map(parameter.size(), [=] HOST_DEVICE(int64_t i) {
      recent[i] += parameter[i];
      if (*count != 0 && *steps % kMostTerms != 0) return;
      const T both = recent[i] + earlier[i];
      if (*count == 0) old[i] = both;
      earlier[i] = *count == 0 ? 0 : both;
      recent[i] = 0;
    });
  }
};
OARLOCK_REGISTER_OP(AverageAccumulates, float, double);

}  // namespace
}  // namespace oarlock
