// The input is a saved folder: each file follows a line "@@@@NAME". It is loaded as a server would, and run on zeros.
#include <algorithm>

#include "inference/memory_files.h"
#include "serving/aliases.h"
#include "serving/batch_layout.h"
#include "serving/update_checks.h"

namespace oarlock::serving {
namespace {

std::map<std::string, std::string_view> split_files(std::string_view bytes) {
  constexpr std::string_view kMark = "@@@@";
  std::map<std::string, std::string_view> files;
  while (bytes.starts_with(kMark)) {
    const std::string_view entry = bytes.substr(kMark.size(), bytes.find(kMark, kMark.size()) - kMark.size());
    const size_t line_end = entry.find('\n');
    if (line_end != std::string_view::npos) files[std::string(entry.substr(0, line_end))] = entry.substr(line_end + 1);
    bytes.remove_prefix(kMark.size() + entry.size());
  }
  return files;
}

void load_and_run(std::string_view bytes) {
  std::map<std::string, std::string_view> files = split_files(bytes);
  const auto fs = inference::memory_files(files);
  const auto model = inference::Model::load(*fs, {inference::kMemoryFolder}, {.working_bytes = size_t{1} << 20});
  read_aliases(*model->program(), std::string(files[kServingConfigName]));
  const BatchLayout layout(*model->program());
  require_no_nan(model->program()->program, model->weights());
  // A loop that never ends is a valid program.
  const auto has_loop = [](const Block& block) {
    return std::ranges::any_of(block.ops, [](const auto& op) { return op->type == "while"; });
  };
  if (std::ranges::none_of(model->program()->program.blocks, has_loop)) run_on_zeros(*model);
}

}  // namespace
}  // namespace oarlock::serving

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    oarlock::serving::load_and_run({data, size});
  } catch (const oarlock::Error&) {
    // The only way in which a model may be refused.
  }
  return 0;
}
