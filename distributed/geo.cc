#include "distributed/geo.h"

#include <cstring>

#include "distributed/trainer_program.h"
#include "framework/shape_inference.h"

namespace oarlock {
namespace {

constexpr std::string_view kSuffix = "@DIFFERENCE";

template <class T>
void take_difference(Tensor& base, const Tensor& local, const Meta& meta, int trainers, Variable& difference) {
  const int64_t width = meta.kind == VarKind::kRows ? meta.dim(1) : meta.count();
  T* old = base.mutable_data<T>();
  const T* now = local.data<T>();
  std::vector<int64_t> rows{0};
  if (meta.kind == VarKind::kRows) {
    rows.clear();
    for (int64_t row = 0; row < meta.dim(0); ++row) {
      if (!std::equal(old + row * width, old + (row + 1) * width, now + row * width)) rows.push_back(row);
    }
    difference.reset_rows(meta, std::ssize(rows));
    std::ranges::copy(rows, difference.mutable_ids().begin());
  } else {
    difference.dense().reset(meta);
  }
  T* out = difference.tensor().mutable_data<T>();
  for (const int64_t row : rows) {
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      const T value = now[i];
      *out++ = (old[i] - value) / static_cast<T>(trainers);
      old[i] = value;
    }
  }
}

template <class T>
void rebase(std::span<const std::byte> bytes, const std::byte* base, std::byte* local) {
  const auto* fresh = reinterpret_cast<const T*>(bytes.data());
  const auto* old = reinterpret_cast<const T*>(base);
  auto* own = reinterpret_cast<T*>(local);
  for (size_t i = 0; i < bytes.size() / sizeof(T); ++i) own[i] = fresh[i] + (own[i] - old[i]);
}

}  // namespace

Block geo_update(const Block& main) {
  const auto tables = tables_pulled_by_id(main);
  Block update;
  const auto add = [&](OpDesc op) {
    op.attributes["op_role"] = role::kOptimize;
    infer_op(update, op);
    update.append(std::move(op));
  };
  for (const auto& op : main.ops) {
    if (runs_on_trainer(*op) || op->input("Param").size() != 1) continue;
    const std::string& name = op->input("Param").front();
    if (update.find_var(name)) continue;
    const Meta& meta = (update.declare(name) = main.var(name)).meta;
    const std::string difference = name + std::string(kSuffix);
    const std::string one = name + "@ONE";
    update.declare(difference).meta = meta.with_kind(tables.contains(name) ? VarKind::kRows : VarKind::kTensor);
    add({"fill_constant",
         {},
         {{"Out", {one}}},
         {{"shape", Ints{1}}, {"value", 1.0}, {"dtype", static_cast<int64_t>(meta.dtype)}}});
    add({"sgd", {{"Param", {name}}, {"Grad", {difference}}, {"LearningRate", {one}}}, {{"ParamOut", {name}}}, {}});
  }
  return update;
}

std::string geo_parameter(const PushedValue& difference) {
  return difference.name.substr(0, difference.name.size() - kSuffix.size());
}

GeoBase::GeoBase(const Job& job, int trainers) : job_(job), trainers_(trainers), differences_(job.pushed.size()) {
  for (const JobVariable& variable : job.variables) {
    if (variable.mirror == Mirror::kAfterUpdate) bases_[variable.name].reset(variable.meta);
  }
}

std::vector<Variable*> GeoBase::take_differences(Scope& scope) {
  std::vector<Variable*> values;
  for (const PushedValue& pushed : job_.pushed) {
    const std::string name = geo_parameter(pushed);
    const Tensor& local = scope.var(name).tensor();
    require(local.shape() == pushed.meta.shape, "{} has become {}, but the servers hold {}", name, local.meta(),
            pushed.meta);
    Variable& difference = *values.emplace_back(&differences_[values.size()]);
    (pushed.meta.dtype == DType::kFloat64 ? take_difference<double> : take_difference<float>)(bases_.at(name), local,
                                                                                              pushed.meta, trainers_,
                                                                                              difference);
  }
  return values;
}

void GeoBase::receive(const JobVariable& variable, size_t offset, std::span<const std::byte> bytes, bool keep_progress,
                      Tensor& local) {
  std::byte* base = bases_.at(variable.name).mutable_bytes(offset, bytes.size()).data();
  std::byte* own = local.mutable_bytes(offset, bytes.size()).data();
  if (keep_progress) {
    (variable.meta.dtype == DType::kFloat64 ? rebase<double> : rebase<float>)(bytes, base, own);
  } else {
    std::copy_n(bytes.data(), bytes.size(), own);
  }
  std::copy_n(bytes.data(), bytes.size(), base);
}

}  // namespace oarlock
