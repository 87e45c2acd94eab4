// A guard, and on a second line the input spec that its names refer to.
#include "aten/guards.h"
#include "fuzz/harness.h"

namespace lowbeam::fuzz {

void test_input(const Bytes& input) {
  const std::string text(input.text());
  const size_t end_of_guard = text.find('\n');
  formats::ExportedProgram program;
  program.input_spec = text.substr(end_of_guard + 1);
  program.parameter_names = {"x", "y", "count"};
  for (const std::string& name : program.parameter_names) {
    program.inputs.push_back({"user_input", {.kind = formats::Argument::Kind::kName, .text = name}, ""});
  }
  const aten::GuardReader reader(program, [](const std::string& name) {
    const sym::Expr own = sym::Expr::symbol(name, {0, sym::kUnbounded});
    return name == "count" ? ir::Shape{own} : ir::Shape{sym::Expr::symbol("batch", {1, 64}), 2 * own + 1, 8};
  });
  in_words(reader.read(text.substr(0, end_of_guard)));
}

}  // namespace lowbeam::fuzz
