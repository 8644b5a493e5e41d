// The IR to and from Fluid's protobuf bytes. No other file of the framework sees protobuf.
#include <algorithm>
#include <utility>

#include "framework/blocks.h"
#include "framework/gradient.h"
#include "framework/op_registry.h"
#include "framework/program.h"
#include "framework/program_desc.pb.h"

namespace oarlock {
namespace {

constexpr int64_t kFluidVersion = 1'008'005;

enum WireType {
  kInt = 0,
  kFloat = 1,
  kString = 2,
  kInts = 3,
  kFloats = 4,
  kStrings = 5,
  kBool = 6,
  kBools = 7,
  kBlock = 8,
  kLong = 9,
  kBlocks = 10,
  kLongs = 11,
  kFloat64s = 12,
  kFloat64 = 15,
};

bool fits_int32(int64_t value) { return std::in_range<int32_t>(value); }

void write_tensor(wire::TensorDesc& out, DType dtype, const Shape& shape) {
  out.set_data_type(static_cast<int>(dtype));
  for (const int64_t dim : shape) out.add_dims(dim);
}

Meta read_tensor(const wire::TensorDesc& in) {
  // Paddle's sampled softmax declares a temporary with its kind in place of its element type.
  const bool mistaken = in.data_type() == static_cast<int>(VarKind::kTensor);
  Meta meta{.dtype = mistaken ? DType::kFloat32 : dtype_from_code(in.data_type())};
  for (const int64_t dim : in.dims()) meta.shape.push_back(std::max(dim, kUnknown));
  return meta;
}

void write_var(wire::VarDesc& out, const VarDesc& var) {
  out.set_name(var.name);
  out.set_persistable(var.persistable);
  if (var.need_check_feed) out.set_need_check_feed(true);
  wire::VarType& type = *out.mutable_type();
  const Meta& meta = var.meta;
  type.set_type(static_cast<int>(meta.kind));
  if (meta.kind == VarKind::kRows || meta.kind == VarKind::kResource) {
    write_tensor(*type.mutable_selected_rows(), meta.dtype, meta.shape);
  } else if (meta.kind == VarKind::kTensor || meta.kind == VarKind::kArray) {
    wire::LoDTensorDesc& desc =
        meta.kind == VarKind::kTensor ? *type.mutable_lod_tensor() : *type.mutable_tensor_array();
    write_tensor(*desc.mutable_tensor(), meta.dtype, meta.shape);
    desc.set_lod_level(meta.lod_level);
  }
}

VarDesc read_var(const wire::VarDesc& in) {
  VarDesc var{.name = in.name(), .persistable = in.persistable(), .need_check_feed = in.need_check_feed()};
  const wire::VarType& type = in.type();
  if (type.has_lod_tensor() || type.has_tensor_array()) {
    const wire::LoDTensorDesc& desc = type.has_lod_tensor() ? type.lod_tensor() : type.tensor_array();
    var.meta = read_tensor(desc.tensor());
    var.meta.lod_level = std::max(desc.lod_level(), 0);
  } else if (type.has_selected_rows()) {
    var.meta = read_tensor(type.selected_rows());
  }
  var.meta.kind = static_cast<VarKind>(type.type());
  return var;
}

// `wide` asks for 64-bit integers even where 32 bits would do.
void write_attribute(wire::OpDesc::Attr& out, const Attribute& value, bool wide) {
  if (const auto* flag = std::get_if<bool>(&value)) {
    out.set_type(kBool);
    out.set_b(*flag);
  } else if (const auto* integer = std::get_if<int64_t>(&value)) {
    wide = wide || !fits_int32(*integer);
    out.set_type(wide ? kLong : kInt);
    wide ? out.set_l(*integer) : out.set_i(static_cast<int32_t>(*integer));
  } else if (const auto* number = std::get_if<double>(&value)) {
    out.set_type(kFloat);
    out.set_f(static_cast<float>(*number));
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    out.set_type(kString);
    out.set_s(*text);
  } else if (const auto* integers = std::get_if<Ints>(&value)) {
    wide = wide || !std::ranges::all_of(*integers, fits_int32);
    out.set_type(wide ? kLongs : kInts);
    for (const int64_t each : *integers) wide ? out.add_longs(each) : out.add_ints(static_cast<int32_t>(each));
  } else if (const auto* numbers = std::get_if<Floats>(&value)) {
    out.set_type(kFloats);
    for (const double each : *numbers) out.add_floats(static_cast<float>(each));
  } else if (const auto* texts = std::get_if<Names>(&value)) {
    out.set_type(kStrings);
    for (const std::string& each : *texts) out.add_strings(each);
  } else if (const auto* flags = std::get_if<std::vector<bool>>(&value)) {
    out.set_type(kBools);
    for (const bool each : *flags) out.add_bools(each);
  } else if (const auto* block = std::get_if<BlockIndex>(&value)) {
    out.set_type(kBlock);
    out.set_block_idx(block->index);
  } else {
    out.set_type(kBlocks);
    for (const BlockIndex each : std::get<std::vector<BlockIndex>>(value)) out.add_blocks_idx(each.index);
  }
}

template <class List, class Field>
List read_list(const Field& field) {
  List list;
  for (const auto& each : field) list.push_back(typename List::value_type{each});
  return list;
}

Attribute read_attribute(const wire::OpDesc::Attr& in) {
  switch (in.type()) {
    case kInt:
      return int64_t{in.i()};
    case kLong:
      return in.l();
    case kFloat:
      return double{in.f()};
    case kFloat64:
      return in.float64();
    case kString:
      return in.s();
    case kBool:
      return in.b();
    case kBlock:
      return BlockIndex{in.block_idx()};
    case kInts:
      return read_list<Ints>(in.ints());
    case kLongs:
      return read_list<Ints>(in.longs());
    case kFloats:
      return read_list<Floats>(in.floats());
    case kFloat64s:
      return read_list<Floats>(in.float64s());
    case kStrings:
      return read_list<Names>(in.strings());
    case kBools:
      return read_list<std::vector<bool>>(in.bools());
    case kBlocks:
      return read_list<std::vector<BlockIndex>>(in.blocks_idx());
    default:
      fail("the attribute '{}' has the type {}, which Fluid 1.x does not have", in.name(), in.type());
  }
}

using WireSlots = google::protobuf::RepeatedPtrField<wire::OpDesc::Var>;

void write_slots(WireSlots& out, const Slots& slots) {
  for (const auto& [slot, names] : slots) {
    wire::OpDesc::Var& var = *out.Add();
    var.set_parameter(slot);
    for (const std::string& name : names) var.add_arguments(name);
  }
}

Slots read_slots(const WireSlots& in) {
  Slots slots;
  for (const wire::OpDesc::Var& var : in) slots[var.parameter()] = read_list<Names>(var.arguments());
  return slots;
}

void write_op(wire::OpDesc& out, const OpDesc& op) {
  out.set_type(op.type);
  write_slots(*out.mutable_inputs(), op.inputs);
  write_slots(*out.mutable_outputs(), op.outputs);
  const OpDefinition* definition =
      is_gradient_op(op) ? find_op(op.type.substr(0, op.type.rfind('_'))) : find_op(op.type);
  for (const auto& [name, value] : op.attributes) {
    const SchemaEntry* entry = definition ? definition->schema.find(SchemaEntry::Role::kAttribute, name) : nullptr;
    const bool wide = entry != nullptr &&
                      (entry->attribute_type == AttributeType::kLong || entry->attribute_type == AttributeType::kLongs);
    wire::OpDesc::Attr& attribute = *out.add_attrs();
    attribute.set_name(name);
    write_attribute(attribute, value, wide);
  }
}

wire::ProgramDesc to_wire(const Program& program) {
  wire::ProgramDesc out;
  out.mutable_version()->set_version(kFluidVersion);
  for (const Block& block : program.blocks) {
    wire::BlockDesc& desc = *out.add_blocks();
    desc.set_idx(out.blocks_size() - 1);
    desc.set_parent_idx(block.parent);
    for (const auto& var : block.vars()) write_var(*desc.add_vars(), *var);
    for (const auto& op : block.ops) write_op(*desc.add_ops(), *op);
  }
  return out;
}

bool parse(google::protobuf::MessageLite& message, std::string_view bytes) {
  // The partial form does not log to stderr.
  return fits_int32(static_cast<int64_t>(bytes.size())) &&
         message.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size())) && message.IsInitialized();
}

}  // namespace

std::string serialize(const Program& program) { return to_wire(program).SerializeAsString(); }

std::string to_text(const Program& program) { return to_wire(program).DebugString(); }

Program parse_program(std::string_view bytes) {
  wire::ProgramDesc in;
  require(parse(in, bytes) && in.blocks_size() > 0, "these {} bytes are not a Fluid program, or it is damaged",
          bytes.size());
  Program program;
  program.blocks.resize(in.blocks_size());
  for (int index = 0; index < in.blocks_size(); ++index) {
    const wire::BlockDesc& desc = in.blocks(index);
    require(desc.idx() == index && desc.parent_idx() >= -1 && desc.parent_idx() < index,
            "the program is damaged: block {} calls itself {}, with the parent {}", index, desc.idx(),
            desc.parent_idx());
    Block& block = program.blocks[index];
    block.parent = desc.parent_idx();
    for (const wire::VarDesc& var : desc.vars()) block.declare(var.name()) = read_var(var);
    for (const wire::OpDesc& each : desc.ops()) {
      OpDesc& op = block.append({each.type(), read_slots(each.inputs()), read_slots(each.outputs()), {}});
      for (const wire::OpDesc::Attr& attribute : each.attrs())
        op.attributes[attribute.name()] = read_attribute(attribute);
    }
  }
  check_nesting(program);
  return program;
}

std::string serialize_tensor_desc(DType dtype, const Shape& shape) {
  wire::TensorDesc out;
  write_tensor(out, dtype, shape);
  return out.SerializeAsString();
}

Meta parse_tensor_desc(std::string_view bytes) {
  wire::TensorDesc in;
  require(parse(in, bytes), "the description of a tensor is damaged");
  return read_tensor(in);
}

}  // namespace oarlock
