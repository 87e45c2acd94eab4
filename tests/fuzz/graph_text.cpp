// The text form of a graph, as an engine file holds it.
#include "fuzz/harness.h"
#include "ir/signature.h"
#include "ir/text.h"

namespace lowbeam::fuzz {

void test_input(const Bytes& input) {
  const ir::Graph graph = ir::parse(input.text());
  ir::parse(ir::print(graph));
  const ir::Signature signature(graph);
}

}  // namespace lowbeam::fuzz
