// Small kernels that are wrong on a GPU though right on the CPU, each beside its mended form.
// tests/gpu/test_stand_in.py runs them.
#include <map>
#include <string>

#include "framework/gpu/gpu.h"
#include "tests/stand_in/stream.h"

namespace oarlock::stand_in {
namespace {

constexpr int64_t kIds[] = {2, 0, 2, 1};
constexpr int64_t kCount = std::ssize(kIds);

// Each has kIds at `ids` and zeros at `out`, and returns a number that it computed.
struct Trial {
  StandInStream& stream;
  Gpu& gpu;
  const int64_t* ids;
  int64_t* out;
  bool mended;
};

int64_t host_pointer(const Trial& t) {
  const std::vector<int64_t> on_host(kIds, kIds + kCount);
  t.gpu.map(kCount, [out = t.out, in = t.mended ? t.ids : on_host.data()](int64_t i) { out[i] = in[i]; });
  return to_host(t.gpu, t.out);
}

int64_t captured_reference(const Trial& t) {
  int64_t value = 2;
  if (t.mended) {
    t.gpu.map(1, [out = t.out, value](int64_t) { *out = value; });
  } else {
    t.gpu.map(1, [out = t.out, &value](int64_t) { *out = value; });
  }
  return to_host(t.gpu, t.out);
}

int64_t missing_copy(const Trial& t) { return t.mended ? to_host(t.gpu, t.ids) : *t.ids; }

int64_t missing_wait_to_read(const Trial& t) {
  static int64_t pinned;
  t.stream.copy_to_pinned(&pinned, t.ids, sizeof(pinned));
  if (t.mended) t.stream.wait();
  return pinned;
}

int64_t missing_wait_to_write(const Trial& t) {
  int64_t pinned = 2;
  t.stream.copy_from_pinned(t.out, &pinned, sizeof(pinned));
  if (t.mended) t.stream.wait();
  pinned = 7;
  return to_host(t.gpu, t.out);
}

// One thread after the other, in any order, this would give the right sums.
int64_t racy_scatter(const Trial& t) {
  if (t.mended) {
    t.gpu.scatter_add_rows(t.out, kCount, 1, {t.ids, kCount}, t.ids);
  } else {
    t.gpu.map(kCount, [out = t.out, ids = t.ids](int64_t i) { out[ids[i]] += ids[i]; });
  }
  return to_host(t.gpu, t.out + 2) / 2;
}

int64_t overrun(const Trial& t) {
  t.gpu.fill<int64_t>(t.out, t.mended ? kCount : kCount + 1, 2);
  return to_host(t.gpu, t.out);
}

int64_t misaligned(const Trial& t) {
  auto* at = reinterpret_cast<int64_t*>(reinterpret_cast<int32_t*>(t.out) + (t.mended ? 2 : 1));
  t.gpu.fill<int64_t>(at, 1, 2);
  return to_host(t.gpu, at);
}

int64_t fresh_memory(const Trial& t) {
  const Temporary<int64_t> sum(t.stream, 1);
  if (t.mended) t.gpu.fill<int64_t>(sum.data(), 1, 0);
  t.gpu.map(1, [at = sum.data()](int64_t) { *at += 2; });
  return to_host(t.gpu, sum.data());
}

std::string attempt(const std::string& name, bool mended) {
  const std::map<std::string, int64_t (*)(const Trial&)> trials = {{"host_pointer", host_pointer},
                                                                   {"captured_reference", captured_reference},
                                                                   {"missing_copy", missing_copy},
                                                                   {"missing_wait_to_read", missing_wait_to_read},
                                                                   {"missing_wait_to_write", missing_wait_to_write},
                                                                   {"racy_scatter", racy_scatter},
                                                                   {"overrun", overrun},
                                                                   {"misaligned", misaligned},
                                                                   {"fresh_memory", fresh_memory}};
  static auto& stream = *new StandInStream;
  Gpu gpu(stream);
  const Temporary<int64_t> ids(stream, kCount);
  const Temporary<int64_t> out(stream, kCount);
  stream.upload(ids.data(), kIds, sizeof(kIds));
  gpu.fill<int64_t>(out.data(), kCount, 0);
  try {
    const int64_t result = trials.at(name)({stream, gpu, ids.data(), out.data(), mended});
    stream.confirm();
    return std::to_string(result);
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace
}  // namespace oarlock::stand_in

// The result as text, which is "2" if all went well, or the error.
extern "C" [[gnu::visibility("default")]] const char* stand_in_attempt(const char* name, bool mended) {
  static std::string outcome;
  outcome = oarlock::stand_in::attempt(name, mended);
  return outcome.c_str();
}
