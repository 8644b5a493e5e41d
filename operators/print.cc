// Shows a tensor, or its gradient, on stdout.
#include <cstdio>

#include "framework/op.h"
#include "operators/host_access.h"

namespace oarlock {
namespace {

template <class Values>
std::string listed(const Values& values) {
  std::string text;
  for (const auto& value : values) text += fmt::format("{}{}", text.empty() ? "" : ", ", value);
  return text;
}

struct Print {
  static constexpr auto schema =
      R"(print(In: T, first_n: int = -1, message: string = "", summarize: int = 20, print_tensor_name: bool = true, )"
      "print_tensor_type: bool = true, print_tensor_shape: bool = true, print_tensor_lod: bool = true, "
      R"(print_phase: string = "BOTH", is_forward: bool = true) -> Out)";
  static constexpr OpTraits traits{.host = true, .effects = true};
  static Meta infer(const Meta& x) { return x; }
  static void grad(Gradient& g) {
    Attributes attributes = g.attributes();
    attributes["is_forward"] = false;
    attributes.erase("op_role_var");
    g.set("In", g.op("print", {g.of("Out")}, attributes));
  }
  template <class Device, class T>
  static void run(Context& context, In<T> x, int64_t first_n, const std::string& message, int64_t summarize,
                  bool with_name, bool with_type, bool with_shape, bool with_lod, const std::string& phase,
                  bool is_forward, Out<T> out) {
    std::ranges::copy(x.span(), out.data());
    if (phase == (is_forward ? "BACKWARD" : "FORWARD") || (first_n > 0 && count_call(context) > first_n)) return;
    std::string text = message.empty() ? "" : message + "\n";
    if (with_name) text += fmt::format("Tensor[{}]\n", context.op->input("In").front());
    if (with_shape) text += fmt::format("\tshape: {}\n", x.shape());
    if (with_type) text += fmt::format("\tdtype: {}\n", x.meta().dtype);
    if (with_lod && x.meta().lod) {
      std::vector<std::string> levels;
      for (const std::vector<int64_t>& offsets : *x.meta().lod) levels.push_back("[" + listed(offsets) + "]");
      text += fmt::format("\tLoD: [{}]\n", listed(levels));
    }
    const int64_t shown = summarize < 0 ? x.size() : std::min(summarize, x.size());
    text += fmt::format("\tdata: {}{}\n", listed(x.span().first(shown)), shown < x.size() ? " ..." : "");
    // In one call, so that threads do not mix their lines.
    (void)std::fwrite(text.data(), 1, text.size(), stdout);
    (void)std::fflush(stdout);
  }

  static int64_t count_call(Context& context) {
    const bool is_first = !context.scratch[0].initialized();
    int64_t& calls = *workspace<int64_t>(context.scratch[0], 1);
    return calls = is_first ? 1 : calls + 1;
  }
};
OARLOCK_REGISTER_OP(Print, float, double, int32_t, int64_t, uint8_t, bool);

}  // namespace
}  // namespace oarlock
