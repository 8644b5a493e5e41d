// The hot kernels, each beside its peer: products beside oneDNN's and the processor's peak, and rows by id beside a
// standard hash map. Run it with OMP_NUM_THREADS=1.
#include <benchmark/benchmark.h>
#include <dnnl.h>

#include <random>
#include <unordered_map>
#include <vector>

#include "framework/hash_table.h"
#include "framework/product_parts.h"
#include "framework/vector_width.h"

namespace oarlock {
namespace {

constexpr int64_t kBatchIds = 26000;
constexpr int64_t kBatches = 64;
constexpr int64_t kWidth = 16;

void count_flops(benchmark::State& state, int64_t multiply_adds) {
  state.counters["FLOP/s"] = {2.0 * static_cast<double>(multiply_adds), benchmark::Counter::kIsIterationInvariantRate};
}

template <int kLanes>
[[gnu::always_inline]] inline void chains_of_multiply_adds(benchmark::State& state) {
  constexpr int kChains = 12;
  constexpr int64_t kLength = 1 << 16;
  using Vector = typename product::VectorOf<float, kLanes>::Type;
  for ([[maybe_unused]] auto round : state) {
    Vector sums[kChains];
    float factor = 0.5F;
    benchmark::DoNotOptimize(factor);
#pragma GCC unroll 12
    for (int j = 0; j < kChains; ++j) sums[j] = Vector{} + factor * static_cast<float>(j);
    for (int64_t i = 0; i < kLength; ++i) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * factor + factor;
    }
    Vector total{};
#pragma GCC unroll 12
    for (const Vector& sum : sums) total += sum;
    benchmark::DoNotOptimize(total[0] + total[kLanes - 1]);
  }
  count_flops(state, kLength * kChains * kLanes);
}

OARLOCK_AVX512 void wide_peak(benchmark::State& state) { chains_of_multiply_adds<16>(state); }
void fma_peak(benchmark::State& state) { use_avx512() ? wide_peak(state) : chains_of_multiply_adds<8>(state); }
BENCHMARK(fma_peak);

struct Operands {
  explicit Operands(const benchmark::State& state)
      : m(state.range(0)), k(state.range(1)), n(state.range(2)), a(m * k), b(k * n), out(m * n) {
    std::minstd_rand random;
    std::uniform_real_distribution<float> value(0.01F, 1);
    for (float& each : a) each = static_cast<int64_t>(random() % 100) < state.range(4) ? 0 : value(random);
    for (float& each : b) each = value(random);
    left = state.range(3) == 1 ? Matrix<float>{a.data(), k, m, true} : Matrix<float>{a.data(), m, k};
    right = state.range(3) == 2 ? Matrix<float>{b.data(), n, k, true} : Matrix<float>{b.data(), k, n};
  }

  int64_t m, k, n;
  std::vector<float> a, b, out;
  Matrix<float> left{};
  Matrix<float> right{};
};

void multiply(benchmark::State& state) {
  Operands x(state);
  Cpu cpu;
  for ([[maybe_unused]] auto round : state) cpu.matmul(x.out.data(), x.left, x.right);
  count_flops(state, x.m * x.k * x.n);
}

void multiply_with_onednn(benchmark::State& state) {
  Operands x(state);
  for ([[maybe_unused]] auto round : state) {
    dnnl_sgemm(x.left.transposed ? 'T' : 'N', x.right.transposed ? 'T' : 'N', x.m, x.n, x.k, 1, x.left.data,
               x.left.columns, x.right.data, x.right.columns, 0, x.out.data(), x.n);
  }
  count_flops(state, x.m * x.k * x.n);
}

// A layer's three products: its output, and the gradients of its weights and of its input.
void layer_sizes(benchmark::internal::Benchmark* cases) {
  cases->ArgNames({"m", "k", "n", "transposed", "zeros%"})->Unit(benchmark::kMicrosecond);
  for (const auto [batch, in, out, zeros] : std::initializer_list<std::array<int64_t, 4>>{
           {1000, 400, 400, 0}, {1000, 400, 400, 60}, {128, 400, 400, 0}, {1000, 429, 32, 0}, {1000, 400, 2, 0}}) {
    cases->Args({batch, in, out, 0, zeros})->Args({in, batch, out, 1, zeros})->Args({batch, out, in, 2, zeros});
  }
}
BENCHMARK(multiply)->Apply(layer_sizes);
BENCHMARK(multiply_with_onednn)->Apply(layer_sizes);

// Calls use(ids) on batches in which, as in click logs, a few ids are frequent and most are rare.
template <class Use>
void on_batches(benchmark::State& state, int64_t rows, const Use& use) {
  std::minstd_rand random;
  std::uniform_real_distribution<double> exponent;
  std::vector<int64_t> ids(kBatches * kBatchIds);
  for (int64_t& id : ids) {
    id = static_cast<int64_t>(mix(static_cast<uint64_t>(std::pow(rows, exponent(random)))) % rows);
  }
  int64_t batch = 0;
  for ([[maybe_unused]] auto round : state) use(std::span(ids).subspan(batch++ % kBatches * kBatchIds, kBatchIds));
  state.SetItemsProcessed(state.iterations() * kBatchIds);
}

void group_ids(benchmark::State& state) {
  Cpu cpu;
  on_batches(state, 4 << 20, [&](std::span<const int64_t> ids) { benchmark::DoNotOptimize(cpu.group(ids)); });
}
BENCHMARK(group_ids);

void group_ids_with_unordered_map(benchmark::State& state) {
  std::unordered_map<int64_t, int64_t> places;
  on_batches(state, 4 << 20, [&](std::span<const int64_t> ids) {
    places.clear();
    for (const int64_t id : ids) places.try_emplace(id, std::ssize(places));
  });
}
BENCHMARK(group_ids_with_unordered_map);

void gather_rows(benchmark::State& state) {
  const int64_t rows = state.range(0);
  Cpu cpu;
  Tensor table(DType::kFloat32, {rows, kWidth});
  cpu.fill(table.mutable_data<float>(), table.count(), 1.0F);
  std::vector<float> out(kBatchIds * kWidth);
  on_batches(state, rows, [&](std::span<const int64_t> ids) {
    cpu.gather_rows(out.data(), kWidth, table.data<float>(), rows, kWidth, ids);
  });
}
BENCHMARK(gather_rows)->Arg(4 << 20);

void look_up_hash_table(benchmark::State& state) {
  const int64_t rows = state.range(0);
  HashTable table({.width = kWidth});
  std::vector<float> out(kBatchIds * kWidth);
  for (int64_t id = 0; id < rows; ++id) table.assign({&id, 1}, out.data());
  on_batches(state, rows, [&](std::span<const int64_t> ids) { table.lookup(ids, out.data(), false); });
}
BENCHMARK(look_up_hash_table)->Arg(4 << 20);

// What the memory itself allows: prefetched reads of random cache lines, in as many MiB as a hash table fills.
void read_scattered_lines(benchmark::State& state) {
  constexpr size_t kAhead = 32;
  const Buffer memory(state.range(0) << 20);
  std::fill_n(memory.data(), memory.size(), std::byte{1});
  const auto line = [&](uint64_t i) {
    return memory.data() + (mix(i) >> 32) * (memory.size() / 64) / (1ULL << 32) * 64;
  };
  uint64_t next = 0;
  for ([[maybe_unused]] auto round : state) {
    int sum = 0;
    for (int64_t i = 0; i < kBatchIds; ++i, ++next) {
      Cpu::prefetch(line(next + kAhead), 1);
      sum += static_cast<int>(*line(next));
    }
    benchmark::DoNotOptimize(sum);
  }
  state.SetItemsProcessed(state.iterations() * kBatchIds);
}
BENCHMARK(read_scattered_lines)->Arg(434)->Arg(4320);

}  // namespace
}  // namespace oarlock
