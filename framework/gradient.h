// Gradient rules. A program holds Fluid's `T_grad` ops; a plan replaces each with the ops that T's rule appends here.
// So the ops that only gradients use never reach a saved file, and may change freely.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "framework/program.h"

namespace oarlock {

// Slots and attributes are those of the forward op. What a rule computes and nobody wants is dropped.
class Gradient {
 public:
  explicit Gradient(const OpDesc& grad_op);

  // A forward input or output. Use no more of them than Fluid's own `T_grad` lists, so that its programs run too.
  std::string value(std::string_view slot) const;
  Names values(std::string_view slot) const;
  bool has(std::string_view slot) const;
  const Attribute& attribute(std::string_view name) const;
  template <class T>
  const T& attribute_as(std::string_view name) const {
    return std::get<T>(attribute(name));
  }
  const Attributes& attributes() const { return grad_op_.attributes; }

  // The gradient that arrives at an output: zeros if none does.
  std::string of(std::string_view slot);
  Names of_all(std::string_view slot);
  bool reaches(std::string_view slot) const;  // Whether one arrives.
  // How many variables a list of inputs has. Fluid's `T_grad` may name only their gradients.
  size_t count(std::string_view slot) const;

  struct Operand {
    Operand() = default;                                   // An optional input that is absent.
    Operand(std::string name) : names{std::move(name)} {}  // NOLINT(google-explicit-constructor)
    Operand(Names list) : names(std::move(list)) {}        // NOLINT(google-explicit-constructor)
    Names names;
  };
  // Appends an op, given its inputs in the order of its schema, and returns its first output.
  std::string op(const std::string& type, const std::vector<Operand>& inputs, Attributes attributes = {});
  // The same, returning every output. A list of outputs gets `list_size` names.
  Names op_outputs(const std::string& type, const std::vector<Operand>& inputs, Attributes attributes = {},
                   size_t list_size = 1);

  // Gives an input its gradient. An input that is given none is not differentiable.
  void set(std::string_view slot, const std::string& gradient) { set_all(slot, {gradient}); }
  void set_all(std::string_view slot, const Names& gradients);

  // The ops that compute the wanted gradients, under the names that the `T_grad` op gives them.
  std::vector<OpDesc> finish() &&;

 private:
  OpDesc grad_op_;
  std::string prefix_;  // Of temporary names.
  std::vector<OpDesc> ops_;
  std::vector<std::pair<std::string, std::string>> results_;  // Wanted name, computed name.
  int temporaries_ = 0;
};

// Whether the op is the `T_grad` of an op with a gradient rule.
bool is_gradient_op(const OpDesc& op);
std::vector<OpDesc> lower_gradient_op(const OpDesc& op);

}  // namespace oarlock
