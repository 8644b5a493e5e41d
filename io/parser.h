// Turns lines of text into samples. Parsers know nothing of files or threads.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "io/samples.h"

namespace oarlock::data {

// One parser reads one file, or a part of it, on one thread. Lines come without their line ends. A bad line throws an
// Error that names the slot or column, and leaves both the parser and the samples as they were.
class Parser {
 public:
  virtual ~Parser() = default;

  // While this is true, the lines at the top of the file go to `parse_header`.
  virtual bool wants_header() const { return false; }
  virtual void parse_header(std::string_view /*line*/) {}
  // Adds one sample, or none if the line is blank.
  virtual void parse(std::string_view line, Samples& samples) = 0;
};

// Makes a parser that fills the given slots. Throws if the format cannot fill them.
using Format = std::function<std::unique_ptr<Parser>(const Layout&)>;

// Fluid's own text: for each slot in turn, a count and then that many values.
Format multi_slot_format();

}  // namespace oarlock::data
