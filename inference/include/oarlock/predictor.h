// Runs a saved Fluid model. This is all of the installed C++ API: find_package(Oarlock), and link Oarlock::predictor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#define OARLOCK_API __attribute__((visibility("default")))

namespace oarlock {

// The model cannot be loaded, or a prediction failed.
class OARLOCK_API PredictorError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The inputs do not fit the model. The predictor stays usable.
class OARLOCK_API InputError : public PredictorError {
 public:
  using PredictorError::PredictorError;
};

enum class ElementType {
  kBool = 0,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kFloat32,
  kFloat64,
  kUInt8 = 20,
  kInt8,
  kString = 100
};

template <class T>
constexpr ElementType element_type_of() {
  if constexpr (std::is_same_v<T, float>)
    return ElementType::kFloat32;
  else if constexpr (std::is_same_v<T, double>)
    return ElementType::kFloat64;
  else if constexpr (std::is_same_v<T, int64_t> || std::is_same_v<T, uint64_t>)
    return ElementType::kInt64;
  else if constexpr (std::is_same_v<T, int32_t>)
    return ElementType::kInt32;
  else if constexpr (std::is_same_v<T, int16_t>)
    return ElementType::kInt16;
  else if constexpr (std::is_same_v<T, int8_t>)
    return ElementType::kInt8;
  else {
    static_assert(std::is_same_v<T, uint8_t>, "not an element type");
    return ElementType::kUInt8;
  }
}

struct TensorInfo {
  std::string name;
  ElementType type = ElementType::kFloat32;
  std::vector<int64_t> shape;  // -1 for a size that the model leaves open.
  int lod_level = 0;
};

struct NamedTensor {
  std::string name;  // If no input has one, they are matched by position.
  ElementType type = ElementType::kFloat32;
  std::vector<int64_t> shape;
  std::vector<std::byte> bytes;           // The elements, in row-major order.
  std::vector<std::vector<int64_t>> lod;  // For each level of sequences, offsets from 0.
  std::vector<std::string> strings;       // The elements of a kString.

  // The raw values of a column, for a model from `oarlock train`.
  static NamedTensor of_strings(std::string name, std::vector<std::string> values) {
    return {std::move(name), ElementType::kString, {static_cast<int64_t>(values.size())}, {}, {}, std::move(values)};
  }

  template <class T>
  static NamedTensor of(std::string name, std::vector<int64_t> shape, const std::vector<T>& values,
                        std::vector<std::vector<int64_t>> lod = {}) {
    const auto* first = reinterpret_cast<const std::byte*>(values.data());
    return {std::move(name),  element_type_of<T>(),
            std::move(shape), {first, first + values.size() * sizeof(T)},
            std::move(lod),   {}};
  }

  template <class T>
  std::vector<T> values() const {
    if (type != element_type_of<T>()) throw PredictorError("'" + name + "' holds another type of element");
    const auto* first = reinterpret_cast<const T*>(bytes.data());
    return {first, first + bytes.size() / sizeof(T)};
  }
};

struct PredictorOptions {
  // Needed only if the folder has other names than __model__, model or *.pdmodel for the program, and than __params__,
  // params or *.pdiparams for a combined file of weights.
  std::string model_file;
  std::string params_file;
  int threads = 1;  // For the work inside one prediction.
};

// Any number of threads may call one predictor at once, and it works on both sides of a fork. Copies share the model.
class OARLOCK_API Predictor {
 public:
  explicit Predictor(const std::string& folder, const PredictorOptions& options = {});

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  std::vector<NamedTensor> run(const std::vector<NamedTensor>& inputs) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace oarlock
