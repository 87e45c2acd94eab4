#pragma once

#include <string>

namespace lowbeam {

using WarningSink = void (*)(const std::string& message);

/// Tells the user of something that costs speed, and changes no result. By default it goes to standard error.
void warn(const std::string& message);
void send_warnings_to(WarningSink sink);

}  // namespace lowbeam
