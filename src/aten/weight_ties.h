#pragma once

#include <map>
#include <string>

#include "formats/exported_program.h"

namespace lowbeam::aten {

/// Maps the name of every weight to a canonical name, which tied weights share. A program lists a tied weight under
/// each of its names, and usually reads only one.
std::map<std::string, std::string> find_ties(const formats::ExportedProgram& program);

}  // namespace lowbeam::aten
