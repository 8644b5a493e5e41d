// Turns a batch of samples into the tensors that a program is fed.
#pragma once

#include "framework/program.h"
#include "framework/tensor.h"
#include "io/samples.h"

namespace oarlock::data {

// The slots for these feed variables. Throws if a dataset cannot fill one of them.
Layout layout_of(std::span<const VarDesc> variables);

// For one thread. Once it has seen its largest batch it allocates nothing.
class BatchWriter {
 public:
  explicit BatchWriter(std::span<const VarDesc> variables);

  // One tensor for each variable, or null for one that is not wanted. A variable with lod_level 0 gets its declared
  // shape, with a row for each sample. Any other gets [values, 1], with a sequence for each sample.
  void write(std::span<const Record> records, std::span<Tensor* const> tensors);

 private:
  struct Column {
    Meta meta;
    size_t value_words = 0;
    std::vector<uint32_t> words;
    size_t used = 0;
    bool all_single = true;        // So far each sample has had one value.
    std::vector<int64_t> offsets;  // Kept up only once that is no longer so.
  };

  void gather(std::span<const Record> records);
  static void gather_values(Column& column, size_t row, Record values, size_t count);
  Lod make_lod(std::span<const int64_t> offsets);
  const Lod& singles(size_t rows);

  std::vector<Column> columns_;
  // Nearly all slots of click data have one id in each sample. They share these offsets, from batch to batch.
  Lod singles_;
  std::vector<std::shared_ptr<LodLevels>> lods_;  // Used again once no tensor refers to them.
  size_t next_lod_ = 0;
};

}  // namespace oarlock::data
