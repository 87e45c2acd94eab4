// Loading a Hugging Face model and tokenizing are done by Python's libraries, so the command passes those jobs on.
#pragma once

#include "tools/cli/commands.h"

namespace lowbeam::cli {

/// Whether the model is given by a folder or by a name on the Hugging Face Hub, rather than by a file.
bool names_language_model(const Arguments& arguments);

/// Replaces this process by `lowbeam._command`, in the Python that the command was installed with.
[[noreturn]] void hand_to_python(const char* subcommand, const Arguments& arguments);

}  // namespace lowbeam::cli
