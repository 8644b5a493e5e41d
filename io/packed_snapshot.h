// Turns tables into float16 or int8 ones on their way to the disk, a piece at a time.
#pragma once

#include <map>

#include "framework/row_packing.h"
#include "framework/state.h"

namespace oarlock {

// `new_names` has the tables to pack: float32 matrices, or hash tables, which lose their optimizer state. Reading one
// throws if it holds a value that the packing cannot.
std::unique_ptr<Snapshot> pack_tables(std::unique_ptr<Snapshot> snapshot, RowPacking packing,
                                      const std::map<std::string, std::string>& new_names);

}  // namespace oarlock
