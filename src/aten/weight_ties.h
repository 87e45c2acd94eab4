#pragma once

#include <map>
#include <string>

#include "formats/exported_program.h"

namespace lowbeam::aten {

/// A program lists a tied weight under each of its names, and mostly reads just one. For the name of every weight, this
/// gives one that stands for all those tied to it.
std::map<std::string, std::string> find_ties(const formats::ExportedProgram& program);

}  // namespace lowbeam::aten
