// The files of a saved model: which they are, and opening them.
#pragma once

#include "inference/weights.h"

namespace oarlock::inference {

struct ModelFiles {
  std::string folder;
  // Paths of the program and of a combined file of weights, from the folder or absolute. Without a program, both are
  // looked for: `__model__`, `model` or the only `*.pdmodel`, and `__params__`, `params` or the only `*.pdiparams`.
  std::string program;
  std::string weights;
};

// Whether the folder has a program under one of the names that are looked for.
bool holds_model(FileSystem& fs, const std::string& folder);

// A model whose program has been read. Weights that a manifest lists are of the same save, whatever is saved meanwhile.
struct OpenModel {
  OpenModel(FileSystem& fs, const ModelFiles& files);  // Throws IoError, naming the file.
  std::vector<Transfer> find_weights() { return inference::find_weights(*program, saved, combined); }

  SavedState saved;
  std::shared_ptr<const ModelProgram> program;
  std::string combined;  // The file that holds all tensors, if one does.
};

}  // namespace oarlock::inference
