// Pieces that several gradient rules share.
#pragma once

#include <initializer_list>
#include <string_view>

#include "framework/gradient.h"

namespace oarlock {

// The variables of an optional input.
inline Names values_if_any(const Gradient& g, std::string_view slot) { return g.has(slot) ? g.values(slot) : Names{}; }

// The gradient of an output, if one arrives.
inline Gradient::Operand if_reached(Gradient& g, std::string_view slot) {
  return g.reaches(slot) ? Gradient::Operand(g.of(slot)) : Gradient::Operand();
}

// Gives each input the gradient at its place.
inline void set_each(Gradient& g, std::initializer_list<std::string_view> slots, const Names& gradients) {
  size_t next = 0;
  for (const std::string_view slot : slots) g.set(slot, gradients.at(next++));
}

// An output that is kept for the op's own gradient passes none back. That must not go unnoticed.
inline void refuse_gradients(const Gradient& g, std::initializer_list<std::string_view> outputs) {
  for (const std::string_view slot : outputs) {
    require(!g.reaches(slot), "the loss depends on '{}', which is working memory and has no gradient", slot);
  }
}

}  // namespace oarlock
