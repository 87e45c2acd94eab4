#include "c_api/errors.h"

#include <array>

namespace lowbeam::c_api {
namespace {

/// It has a fixed size, so that reporting a lack of memory needs none. Only a long list of obstacles is cut.
thread_local std::array<char, 16384> last_error{};

}  // namespace

lowbeam_status failed(lowbeam_status status, std::string_view message) {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return status;
}

}  // namespace lowbeam::c_api

const char* lowbeam_last_error() { return lowbeam::c_api::last_error.data(); }
