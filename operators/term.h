// Lets a gradient rule read like its formula. Each operation appends an op. Operands align at their first axis.
#pragma once

#include <string>
#include <utility>

#include "framework/gradient.h"

namespace oarlock {

class Term {
 public:
  Term(Gradient& g, std::string name) : g_(&g), name_(std::move(name)) {}
  operator const std::string&() const { return name_; }  // NOLINT(google-explicit-constructor)

  // The result of an op with one input.
  Term through(const std::string& type, Attributes attributes = {}) const {
    return {*g_, g_->op(type, {name_}, std::move(attributes))};
  }
  // Summed over the axes along which `operand` was stretched.
  Term shrunk_to(const Term& operand) const { return with("broadcast_backward", operand); }

  Term operator+(const Term& other) const { return with("elementwise_add", other); }
  Term operator-(const Term& other) const { return with("elementwise_sub", other); }
  Term operator*(const Term& other) const { return with("elementwise_mul", other); }
  Term operator/(const Term& other) const { return with("elementwise_div", other); }
  Term operator-() const { return -1 * *this; }
  friend Term operator*(double factor, const Term& term) { return term.through("scale", {{"scale", factor}}); }
  friend Term operator-(double number, const Term& term) {
    return term.through("scale", {{"scale", -1.0}, {"bias", number}});
  }

 private:
  Term with(const std::string& type, const Term& other) const {
    return {*g_, g_->op(type, {name_, other.name_}, {{"axis", int64_t{0}}})};
  }

  Gradient* g_;
  std::string name_;
};

inline Term value_of(Gradient& g, std::string_view slot) { return {g, g.value(slot)}; }
inline Term gradient_at(Gradient& g, std::string_view slot) { return {g, g.of(slot)}; }

}  // namespace oarlock
