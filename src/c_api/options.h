#pragma once

#include <lowbeam.h>

#include <string>
#include <utility>
#include <vector>

#include "model/options.h"

namespace lowbeam::c_api {

/// `passed` may be null.
CompileOptions compile_options(const lowbeam_options* passed);

/// The names and values of "NAME=VALUE" strings, up to a null pointer. `settings` may be null too.
std::vector<std::pair<std::string, std::string>> split_settings(const char* const* settings);

}  // namespace lowbeam::c_api
