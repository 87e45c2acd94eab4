#include "tools/cli/language_models.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "base/error.h"
#include "base/file_names.h"
#include "base/text.h"

namespace lowbeam::cli {
namespace {

std::string python_program() {
  if (const char* chosen = std::getenv("LOWBEAM_PYTHON")) return chosen;  // NOLINT(concurrency-mt-unsafe)
  std::error_code ignored;
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("python3");
  return std::filesystem::exists(beside, ignored) ? beside.string() : "python3";
}

}  // namespace

bool names_language_model(const Arguments& arguments) {
  std::error_code ignored;
  const std::string& model = arguments.model;
  const bool could_be_name = !std::filesystem::exists(model, ignored) && std::ranges::count(model, '/') <= 1 &&
                             !model.starts_with('/') && !model.starts_with('.') && !has_extension(model, ".pt2") &&
                             !has_extension(model, ".lbe");
  if (could_be_name || std::filesystem::is_directory(model, ignored)) return true;
  for (const std::string& setting : arguments.for_python) {
    if (!setting.starts_with("tokenizer=") && !setting.starts_with("trust_remote_code=")) continue;
    fail("--tokenizer and --trust-remote-code are for the name or the folder of a language model, not for a file");
  }
  return false;
}

void hand_to_python(const char* subcommand, const Arguments& arguments) {
  // Python would import from the present folder first, which may hold a model's files.
  constexpr const char* kProgram =
      "import sys; sys.path[:] = filter(None, sys.path); from lowbeam._command import main; "
      "sys.exit(main(sys.argv[1:]))";
  std::vector<std::string> words = {python_program(), "-c", kProgram, subcommand, "model=" + arguments.model};
  words.push_back(names_language_model(arguments) ? "source=pretrained" : "source=file");
  if (!arguments.output.empty()) words.push_back("output=" + arguments.output);
  words.insert(words.end(), arguments.for_python.begin(), arguments.for_python.end());
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  execvp(pointers[0], pointers.data());
  fail("{} needs Python for this, but {} cannot be run: {}; set LOWBEAM_PYTHON to one that has lowbeam", subcommand,
       in_quotes(words[0]), std::generic_category().message(errno));
}

void generate_text(const Arguments& arguments) { hand_to_python("generate", arguments); }

void serve(const Arguments& arguments) { hand_to_python("serve", arguments); }

}  // namespace lowbeam::cli
