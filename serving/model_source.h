// Where a server's model comes from, and whether that has changed.
#pragma once

#include "inference/model_files.h"

namespace oarlock::serving {

// What lies on the disk at one moment.
struct Offer {
  inference::ModelFiles files;  // The export, in a folder that no link leads through.
  std::string checkpoint;       // The folder of the newest checkpoint, if there is one.
  std::string manifest;         // The text of the export's. Without one, nothing says when its files are whole.
  std::string export_stamp;     // These change with any of the files.
  std::string checkpoint_stamp;

  bool operator==(const Offer& other) const {
    return export_stamp == other.export_stamp && checkpoint_stamp == other.checkpoint_stamp;
  }
};

struct ModelSource {
  // The folder holds an export, or exports in numbered subfolders, of which the highest counts, or one in `model`.
  inference::ModelFiles files;
  std::string checkpoints;  // A root whose newest checkpoint takes the place of the export's weights, or empty.

  Offer look() const;
  // That, and then the older checkpoints, or else the older exports: what a server may start from.
  std::vector<Offer> look_back() const;
};

}  // namespace oarlock::serving
