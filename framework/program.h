// The IR: Fluid's ProgramDesc as plain data. Copying a Program clones it.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "framework/meta.h"

namespace oarlock {

using Names = std::vector<std::string>;
using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;

struct BlockIndex {
  int index = 0;
  bool operator==(const BlockIndex&) const = default;
};

// The width of a number on the wire follows from the op's schema, or else from its value.
using Attribute = std::variant<bool, int64_t, double, std::string, Ints, Floats, Names, std::vector<bool>, BlockIndex,
                               std::vector<BlockIndex>>;
using Attributes = std::map<std::string, Attribute, std::less<>>;
using Slots = std::map<std::string, Names, std::less<>>;

// Bits of the `op_role` attribute. An op with none of them belongs to the forward pass.
namespace role {
inline constexpr int64_t kBackward = 1;
inline constexpr int64_t kOptimize = 2;
inline constexpr int64_t kRpc = 4;
inline constexpr int64_t kSchedule = 16;
inline constexpr int64_t kLoss = 256;
}  // namespace role

// Stands in a slot for a gradient that nobody wants.
inline constexpr std::string_view kEmptyName = "@EMPTY@";
inline std::string gradient_name(const std::string& name) { return name + "@GRAD"; }

struct OpDesc {
  std::string type;
  Slots inputs;
  Slots outputs;
  Attributes attributes;  // Among them op_role, op_role_var and op_callstack.

  const Names& input(std::string_view slot) const;  // Empty if the slot is absent.
  const Names& output(std::string_view slot) const;
  Names input_names() const;  // Of all slots, without kEmptyName.
  Names output_names() const;
  int64_t role() const;

  // Null if the attribute is absent or of another type.
  template <class T>
  const T* find(std::string_view name) const {
    const auto found = attributes.find(name);
    return found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
  }
};

struct VarDesc {
  std::string name;
  Meta meta;
  bool persistable = false;
  bool need_check_feed = false;  // Feeds must have the declared shape.
  bool stop_gradient = false;    // Not in Fluid's bytes.
};

class Block {
 public:
  int parent = -1;
  // Held by pointer so that a view of an op stays valid while others are inserted around it.
  std::vector<std::shared_ptr<OpDesc>> ops;

  Block() = default;
  Block(const Block& other);
  Block(Block&&) = default;
  Block& operator=(const Block& other) { return *this = Block(other); }
  Block& operator=(Block&&) = default;

  // In the order of their making.
  const std::vector<std::shared_ptr<VarDesc>>& vars() const { return vars_; }
  std::shared_ptr<VarDesc> find_var(std::string_view name) const;  // Null if absent.
  VarDesc& var(std::string_view name) const;                       // Throws if absent.
  VarDesc& declare(const std::string& name);                       // Made if absent.
  void remove_var(std::string_view name);
  OpDesc& append(OpDesc op);  // As it is: infer_op (shape_inference.h) checks it and declares its outputs.

 private:
  std::vector<std::shared_ptr<VarDesc>> vars_;
  std::map<std::string, std::shared_ptr<VarDesc>, std::less<>> by_name_;
};

struct Program {
  std::deque<Block> blocks{1};

  Block& main() { return blocks.front(); }
  const Block& main() const { return blocks.front(); }
};

// Fluid's protobuf bytes. Parsing throws Error on anything malformed.
std::string serialize(const Program& program);
Program parse_program(std::string_view bytes);
std::string to_text(const Program& program);  // Protobuf's text format.

// Fluid's TensorDesc message, which heads a stored tensor.
std::string serialize_tensor_desc(DType dtype, const Shape& shape);
Meta parse_tensor_desc(std::string_view bytes);

}  // namespace oarlock
