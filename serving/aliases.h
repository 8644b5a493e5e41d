// The names under which clients know a model's inputs and outputs.
#pragma once

#include "inference/model_program.h"

namespace oarlock::serving {

inline constexpr auto kServingConfigName = "serving_server_conf.prototxt";

// One for each of the program's inputs, and outputs.
struct Aliases {
  Names inputs;
  Names outputs;
};

// From the text of a Paddle Serving config. A variable that it does not mention keeps its name. Throws IoError if the
// text is malformed or is not about this model.
Aliases read_aliases(const inference::ModelProgram& program, const std::string& config);

}  // namespace oarlock::serving
