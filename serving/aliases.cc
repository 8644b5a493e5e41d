#include "serving/aliases.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <set>

#include "serving/serving_config.pb.h"

namespace oarlock::serving {
namespace {

struct FirstError : google::protobuf::io::ErrorCollector {
  std::string text;

  void AddError(int line, int /*column*/, const std::string& message) override {
    if (text.empty()) text = fmt::format("line {}: {}", line + 1, message);
  }
};

ServingConfig parse(std::string text) {
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(4);
  ServingConfig config;
  require<IoError>(parser.ParseFromString(text, &config), "{} cannot be read: {}", kServingConfigName, error.text);
  return config;
}

void require_distinct(const Names& names) {
  std::set<std::string> seen;
  for (const std::string& name : names) {
    require<IoError>(seen.insert(name).second, "{} gives the name '{}' to two variables", kServingConfigName, name);
  }
}

}  // namespace

Aliases read_aliases(const inference::ModelProgram& program, const std::string& config) {
  const ServingConfig parsed = parse(config);
  const Names feeds = inference::names_of(program.inputs);
  Aliases aliases{feeds, inference::names_of(program.outputs)};
  for (const ServingConfig::Var& var : parsed.feed_var()) {
    const auto feed = std::ranges::find(feeds, var.name());
    require<IoError>(feed != feeds.end(), "{} names the input {}, but the model takes {}", kServingConfigName,
                     inference::quoted_name(var.name()), inference::listed_names(program.inputs));
    if (!var.alias_name().empty()) aliases.inputs[feed - feeds.begin()] = var.alias_name();
  }
  // Outputs go by position: the export may have put a scale op behind the variable that the config names.
  require<IoError>(parsed.fetch_var().empty() || parsed.fetch_var_size() == std::ssize(aliases.outputs),
                   "{} lists {} outputs, but the model has {}", kServingConfigName, parsed.fetch_var_size(),
                   aliases.outputs.size());
  for (int i = 0; i < parsed.fetch_var_size(); ++i) {
    const ServingConfig::Var& var = parsed.fetch_var(i);
    if (const std::string& name = var.alias_name().empty() ? var.name() : var.alias_name(); !name.empty())
      aliases.outputs[i] = name;
  }
  require_distinct(aliases.inputs);
  if (!parsed.fetch_var().empty()) require_distinct(aliases.outputs);
  return aliases;
}

}  // namespace oarlock::serving
