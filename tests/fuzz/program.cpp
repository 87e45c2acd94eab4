// The JSON of an exported program, read and imported. Its weights are zeros of the types that it records.
#include "aten/calling_convention.h"
#include "aten/import.h"
#include "aten/weight_ties.h"
#include "base/error.h"
#include "fuzz/harness.h"
#include "ir/signature.h"
#include "ir/text.h"

namespace lowbeam::fuzz {
namespace {

Tensor zeros_for(const formats::ExportedProgram& program, const std::string& weight) {
  for (const formats::Port& port : program.inputs) {
    const auto recorded = program.tensors.find(port.argument.text);
    if (port.name != weight || recorded == program.tensors.end()) continue;
    Extents shape;
    for (const formats::RecordedSize& size : recorded->second.sizes) shape.push_back(size.value);
    if (recorded->second.dtype.is_complex()) shape.push_back(2);
    return Tensor::filled({recorded->second.dtype.dtype(), 0}, shape);
  }
  fail("its data is missing");
}

}  // namespace

void test_input(const Bytes& input) {
  formats::ExportedProgram program = formats::read_exported_program(input.text());
  program.weight = [&](const std::string& name) { return zeros_for(program, name); };
  aten::find_ties(program);
  const ir::Graph graph = aten::import_program(program).graph;
  aten::complex_outputs(aten::calling_convention_of(program));
  ir::print(graph);
  const ir::Signature signature(graph);
}

}  // namespace lowbeam::fuzz
