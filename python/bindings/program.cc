// The IR, as oarlock.fluid.framework sees it.
#include "framework/program.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "framework/backward.h"
#include "framework/blocks.h"
#include "framework/op_registry.h"
#include "framework/shape_inference.h"
#include "python/bindings/bytes.h"
#include "python/bindings/module.h"

namespace oarlock::python {
namespace {

// The package has already turned NumPy's and its own types into plain ones.
Attribute to_attribute(const std::string& name, nb::handle value) {
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (int64_t integer = 0; nb::try_cast(value, integer, false)) return integer;
  if (std::string text; nb::try_cast(value, text)) return text;
  if (std::vector<bool> flags; nb::try_cast(value, flags, false) && !flags.empty()) return flags;
  if (Ints integers; nb::try_cast(value, integers, false)) return integers;
  if (Floats numbers; nb::try_cast(value, numbers)) return numbers;
  if (Names texts; nb::try_cast(value, texts)) return texts;
  fail("the attribute '{}' cannot be {}", name, nb::repr(value).c_str());
}

nb::object to_python(const Attribute& attribute) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (std::is_same_v<T, BlockIndex>) {
          return nb::cast(value.index);
        } else if constexpr (std::is_same_v<T, std::vector<BlockIndex>>) {
          Ints indices;
          for (const BlockIndex each : value) indices.push_back(each.index);
          return nb::cast(indices);
        } else {
          return nb::cast(value);
        }
      },
      attribute);
}

void bind_var(nb::module_& module) {
  nb::class_<VarDesc>(module, "VarDesc")
      .def_ro("name", &VarDesc::name)
      .def_rw("persistable", &VarDesc::persistable)
      .def_rw("need_check_feed", &VarDesc::need_check_feed)
      .def_rw("stop_gradient", &VarDesc::stop_gradient)
      .def_prop_rw(
          "shape", [](const VarDesc& var) { return Ints(var.meta.shape.begin(), var.meta.shape.end()); },
          [](VarDesc& var, const Ints& shape) { var.meta.shape = Shape(shape); })
      .def_prop_rw(
          "dtype", [](const VarDesc& var) { return static_cast<int>(var.meta.dtype); },
          [](VarDesc& var, int code) { var.meta.dtype = dtype_from_code(code); })
      .def_prop_rw(
          "kind", [](const VarDesc& var) { return static_cast<int>(var.meta.kind); },
          [](VarDesc& var, int code) { var.meta.kind = static_cast<VarKind>(code); })
      .def_prop_rw(
          "lod_level", [](const VarDesc& var) { return var.meta.lod_level; },
          [](VarDesc& var, int level) { var.meta.lod_level = level; });
}

void bind_op(nb::module_& module) {
  nb::class_<OpDesc>(module, "OpDesc")
      .def(nb::init<>())
      .def_rw("type", &OpDesc::type)
      .def_rw("inputs", &OpDesc::inputs)
      .def_rw("outputs", &OpDesc::outputs)
      .def("attribute_names",
           [](const OpDesc& op) {
             Names names;
             for (const auto& [name, value] : op.attributes) names.push_back(name);
             return names;
           })
      .def("attribute",
           [](const OpDesc& op, const std::string& name) {
             const auto found = op.attributes.find(name);
             return found == op.attributes.end() ? nb::none() : to_python(found->second);
           })
      .def("set_attribute", [](OpDesc& op, const std::string& name,
                               nb::handle value) { op.attributes[name] = to_attribute(name, value); })
      .def("set_block_attribute",
           [](OpDesc& op, const std::string& name, int index) { op.attributes[name] = BlockIndex{index}; })
      .def("remove_attribute", [](OpDesc& op, const std::string& name) { op.attributes.erase(name); });
}

void bind_block(nb::module_& module) {
  nb::class_<Block>(module, "BlockDesc")
      .def_ro("parent", &Block::parent)
      .def_ro("ops", &Block::ops)
      .def_prop_ro("vars", &Block::vars)
      .def("find_var", &Block::find_var)
      .def("declare", [](Block& block, const std::string& name) { return block.find_var(block.declare(name).name); })
      .def("remove_var", &Block::remove_var)
      .def("remove_op", [](Block& block, size_t index) {
        require(index < block.ops.size(), "the block has no op {}", index);
        block.ops.erase(block.ops.begin() + static_cast<ptrdiff_t>(index));
      });
}

std::shared_ptr<OpDesc> insert_op(Program& program, int block, size_t index, OpDesc op) {
  auto& ops = program.blocks.at(block).ops;
  require(index <= ops.size(), "the block has no place {} for an op", index);
  if (as_block_op(op) != nullptr) {
    const int inner = sub_block(op);
    require(inner > block && inner < std::ssize(program.blocks), "block {} cannot run block {}", block, inner);
  }
  infer_op(program, block, op);
  return *ops.insert(ops.begin() + static_cast<ptrdiff_t>(index), std::make_shared<OpDesc>(std::move(op)));
}

nb::list describe_schema(std::string_view type) {
  nb::list entries;
  for (const SchemaEntry& entry : get_op(type).schema.entries) {
    nb::dict described;
    constexpr std::array kRoles = {"input", "attribute", "output"};
    described["role"] = kRoles[static_cast<size_t>(entry.role)];
    described["name"] = entry.name;
    described["list"] = entry.list;
    described["optional"] = entry.optional;
    constexpr std::array kTypes = {"bool", "int", "long", "float", "string", "ints", "longs", "floats", "strings"};
    described["type"] = entry.role == SchemaEntry::Role::kAttribute ? kTypes[static_cast<size_t>(entry.attribute_type)]
                        : entry.dtype                               ? to_string(*entry.dtype)
                        : entry.generic                             ? "T"
                                                                    : "any";
    described["updates"] = entry.updates;
    described["default"] = entry.fallback ? to_python(*entry.fallback) : nb::none();
    entries.append(described);
  }
  return entries;
}

}  // namespace

void bind_program(nb::module_& module) {
  bind_var(module);
  bind_op(module);
  bind_block(module);
  nb::class_<Program>(module, "ProgramDesc")
      .def(nb::init<>())
      .def(nb::init<const Program&>())
      .def_static("parse", [](const nb::bytes& bytes) { return parse_program(view_of(bytes)); })
      .def("serialize_to_string", [](const Program& program) { return to_bytes(serialize(program)); })
      .def("to_text", &to_text)
      .def("add_block", &add_block)
      .def("insert_op", &insert_op)
      .def("outer_uses",
           [](const Program& program, int block) {
             OuterUses uses = outer_uses(program, block);
             return std::pair(std::move(uses.reads), std::move(uses.writes));
           })
      .def("append_backward",
           [](Program& program, const std::string& target, const Names& sources, const std::set<std::string>& stopped) {
             Gradients gradients = append_backward(program, target, sources, stopped);
             return std::pair(std::move(gradients.found), std::move(gradients.missing));
           })
      .def("num_blocks", [](const Program& program) { return program.blocks.size(); })
      .def(
          "block", [](Program& program, size_t index) -> Block& { return program.blocks.at(index); },
          nb::rv_policy::reference_internal);
  module.def("op_types", &op_types);
  module.def("op_schema", &describe_schema);
  module.def("op_layer", [](std::string_view type) { return get_op(type).layer; });
  module.def("op_is_rowwise", [](std::string_view type) { return get_op(type).traits.rowwise; });
  module.def("op_has_gradient", [](std::string_view type) { return get_op(type).grad != nullptr; });
}

}  // namespace oarlock::python
