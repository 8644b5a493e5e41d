// Making ids, and turning them into other things.
#include <xxhash.h>

#include <unordered_map>

#include "operators/integers.h"
#include "operators/shape_rules.h"

namespace oarlock {
namespace {

template <bool kDropsLastAxis>
struct OneHotCode {
  static Meta infer(const Meta& ids, int64_t depth, bool /*lenient*/, DType dtype) {
    require_integers(ids);
    require(depth > 0, "depth must be positive, but is {}", depth);
    require(!kDropsLastAxis || compatible(ids.dim(-1), 1),
            "the ids must end in an axis of size 1; fluid.one_hot takes any shape");
    return ids.with_shape(joined(kDropsLastAxis ? without_axis(ids.shape, -1) : ids.shape, {depth})).with_dtype(dtype);
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& input, int64_t depth, bool lenient, DType /*dtype*/,
                  Out<T> out) {
    const std::span<const int64_t> listed = as_int64(device, context.scratch[0], input);
    if (!lenient) require_indices(device, listed, depth, "id");
    const int64_t* ids = listed.data();
    device.map_2d(std::ssize(listed), depth,
                  [=] HOST_DEVICE(int64_t i, int64_t j) { out[i * depth + j] = ids[i] == j ? 1 : 0; });
  }
};

struct OneHot : OneHotCode<true> {
  static constexpr auto schema = "one_hot(X: any, depth: int, allow_out_of_range: bool = false, dtype: int = 5) -> Out";
  static constexpr auto layer = "(input, depth, allow_out_of_range) -> Out!";
};
OARLOCK_REGISTER_OP(OneHot, float, double, int32_t, int64_t);

struct OneHotV2 : OneHotCode<false> {
  static constexpr auto schema =
      "one_hot_v2(X: any, depth: int, allow_out_of_range: bool = false, dtype: int = 5) -> Out";
};
OARLOCK_REGISTER_OP(OneHotV2, float, double, int32_t, int64_t);

// XXH64 of each row's bytes, with the seeds 0, 1 and so on. Trained tables depend on it.
struct Hash {
  static constexpr auto schema = "hash(X: T, mod_by: long = 100000, num_hash: int = 1) -> Out";
  static constexpr auto layer = "(input, hash_size, num_hash, name) -> Out!";
  static constexpr OpTraits traits{.host = true};
  static Meta infer(const Meta& x, int64_t size, int64_t count) {
    require(x.rank() == 2, "X must be a matrix");
    require(size > 0 && count > 0, "hash_size and num_hash must be positive, but are {} and {}", size, count);
    require(x.dtype == DType::kInt64 || size - 1 <= INT32_MAX, "hashes below {} do not fit into int32", size);
    return x.with_shape({x.dim(0), count, 1});
  }
  template <class Device, class T>
  static void run(In<T> x, int64_t size, int64_t count, Out<T> out) {
    for (int64_t i = 0; i < x.rows(); ++i) {
      for (int64_t seed = 0; seed < count; ++seed) {
        out(i, seed) = static_cast<T>(XXH64(x.data() + i * x.columns(), x.columns() * sizeof(T), seed) % size);
      }
    }
  }
};
OARLOCK_REGISTER_OP(Hash, int32_t, int64_t);

// An id's place within one of `nshards` equal ranges, or `ignore_value` if it lies in another.
struct ShardIndex {
  static constexpr auto schema =
      "shard_index(X: T, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Out";
  static constexpr auto layer = "(input, ...)";
  static Meta infer(const Meta& x, int64_t count, int64_t shards, int64_t shard) {
    require(count > 0 && shard >= 0 && shard < shards, "{} ids have no shard {} of {}", count, shard, shards);
    return x;
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, const Variable& x, int64_t count, int64_t shards, int64_t shard,
                  int64_t elsewhere, Out<T> out) {
    const std::span<const int64_t> listed = as_int64(device, context.scratch[0], x);
    require_indices(device, listed, count, "id");
    const int64_t* ids = listed.data();
    const int64_t size = (count - 1) / shards + 1;
    device.map(out.size(), [=] HOST_DEVICE(int64_t i) {
      out[i] = static_cast<T>(ids[i] / size == shard ? ids[i] % size : elsewhere);
    });
  }
};
OARLOCK_REGISTER_OP(ShardIndex, int32_t, int64_t);

void set_integers(Variable& out, DType dtype, const Ints& values) {
  out.dense().reset(dtype, {std::ssize(values)});
  if (dtype == DType::kInt32)
    std::ranges::copy(values, out.tensor().mutable_data<int32_t>());
  else
    std::ranges::copy(values, out.tensor().mutable_data<int64_t>());
}

// The distinct values in order of first appearance, each element's place among them, and how often each occurs.
struct UniqueWithCounts {
  static constexpr auto schema = "unique_with_counts(X: T, dtype: int = 2) -> Out, Index, Count";
  static constexpr auto layer = "(x, dtype='int32') -> Out, Index, Count";
  static constexpr OpTraits traits{.host = true};
  static std::array<Meta, 3> infer(const Meta& x, DType dtype) {
    require(x.rank() == 1, "X must be a vector");
    const Meta places{dtype, x.shape};
    require_integers(places);
    return {Meta{x.dtype, {kUnknown}}, places, Meta{dtype, {kUnknown}}};
  }
  template <class Device, class T>
  static void run(In<T> x, DType dtype, Variable& out, Variable& index, Variable& count) {
    std::unordered_map<T, int64_t> seen;
    std::vector<T> distinct;
    Ints places;
    Ints counts;
    for (const T value : x.span()) {
      const auto [found, is_new] = seen.try_emplace(value, std::ssize(distinct));
      if (is_new) distinct.push_back(value);
      counts.resize(distinct.size());
      ++counts[places.emplace_back(found->second)];
    }
    out.dense().reset(dtype_of<T>(), {std::ssize(distinct)});
    std::ranges::copy(distinct, out.tensor().mutable_data<T>());
    set_integers(index, dtype, places);
    set_integers(count, dtype, counts);
  }
};
OARLOCK_REGISTER_OP(UniqueWithCounts, float, double, int32_t, int64_t);

struct Unique {
  static constexpr auto schema = "unique(X: T, dtype: int = 2) -> Out, Index";
  static constexpr auto layer = "(x, dtype='int32') -> Out, Index";
  static constexpr OpTraits traits{.host = true};
  static std::array<Meta, 2> infer(const Meta& x, DType dtype) {
    const auto [distinct, places, counts] = UniqueWithCounts::infer(x, dtype);
    return {distinct, places};
  }
  template <class Device, class T>
  static void run(In<T> x, DType dtype, Variable& out, Variable& index) {
    Variable counts;
    UniqueWithCounts::run<Device, T>(x, dtype, out, index, counts);
  }
};
OARLOCK_REGISTER_OP(Unique, float, double, int32_t, int64_t);

// The coordinates of each element that is not zero.
struct WhereIndex {
  static constexpr auto schema = "where_index(Condition: T) -> Out";
  static constexpr auto layer = "where(condition)";
  static constexpr OpTraits traits{.host = true};
  static Meta infer(const Meta& x) { return {DType::kInt64, {kUnknown, x.rank()}}; }
  template <class Device, class T>
  static void run(In<T> x, Variable& result) {
    const int rank = x.shape().rank();
    result.dense().reset(DType::kInt64, {x.size() - std::ranges::count(x.span(), T{0}), rank});
    const Out<int64_t> out(result.tensor());
    for (int64_t at = 0, row = 0; at < x.size(); ++at) {
      if (x[at] == T{0}) continue;
      for (int64_t axis = rank - 1, rest = at; axis >= 0; rest /= x.dim(axis--)) out(row, axis) = rest % x.dim(axis);
      ++row;
    }
  }
};
OARLOCK_REGISTER_OP(WhereIndex, bool, float, double, int32_t, int64_t);

// For each row of probabilities, the class in which a number drawn from [min, max) falls.
struct SamplingId {
  static constexpr auto schema = "sampling_id(X: T, min: float = 0, max: float = 1, seed: int = 0) -> Out";
  static constexpr OpTraits traits{.random = true};
  static Meta infer(const Meta& x, float low, float high) {
    require(x.rank() == 2 && x.dim(1) != 0, "X must be a matrix of at least one column");
    require(low < high, "min must be below max");
    return {DType::kInt64, {x.dim(0)}};
  }
  template <class Device, class T>
  static void run(Device& device, Context& context, In<T> x, float low, float high, int64_t seed, Out<int64_t> out) {
    const Random random = context.random(seed).fork(context.replica);
    device.map(
        x.rows(),
        [=] HOST_DEVICE(int64_t i) {
          T rest = low + (high - low) * random.uniform(i);
          int64_t j = 0;
          for (; j + 1 < x.columns() && rest >= x(i, j); ++j) rest -= x(i, j);
          out[i] = j;
        },
        x.columns());
  }
};
OARLOCK_REGISTER_OP(SamplingId, float, double);

}  // namespace
}  // namespace oarlock
