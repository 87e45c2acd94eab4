#include "ir/signature.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "support/graphs.h"

namespace lowbeam::testing {
namespace {

TEST(Builder, SharesEqualNodesAndDropsDeadOnes) {
  const Graph graph = build([](Builder& b) {
    const Value x = b.input("x", {kF32, {batch()}});
    b.input("unused", {kF32, {}});
    b.unary(UnaryKind::kSin, x);
    return std::vector{b.add(b.unary(UnaryKind::kExp, x), b.unary(UnaryKind::kExp, x))};
  });
  EXPECT_EQ(count(graph, "exp"), 1);
  EXPECT_EQ(count(graph, "sin"), 0);
  EXPECT_EQ(graph.inputs.size(), 2);
}

TEST(Builder, NeitherPromotesNorBroadcasts) {
  Builder b;
  const Value x = b.input("x", {kF16, {batch(), 8}});
  const Value scale = b.weight("scale", {kF32, {8}});
  EXPECT_EQ(error_from([&] {
              b.emit(ir::Norm{}, {x, scale});
            }),
            "norm(float16[batch, 8], float32[8]) is not valid: scale and bias must have the type of one row");
  EXPECT_EQ(error_from([&] { b.mul(x, b.cast(scale, kF16)); }),
            "mul(float16[batch, 8], float16[8]) is not valid: the operands must have one type");
}

TEST(Builder, AnUnprovedEqualityBecomesARequirement) {
  Graph graph = build([](Builder& b) {
    const Value x = b.input("x", {kF32, {length()}});
    b.set_origin({"aten.view.default", "merge", "model.py:7"});
    return std::vector{b.reshape(x, {sym::floor_div(length(), 2), 2})};
  });
  EXPECT_EQ(error_from([&] { ir::Signature(graph).bind(std::vector{Tensor::uninitialized(kF32, {5})}); }),
            "aten.view.default (model.py:7, in merge) needs 2*(length//2) == length, but the inputs have length = 5");

  graph.requirements.clear();
  EXPECT_EQ(error_from([&] { ir::verify(graph); }),
            "reshape, from aten.view.default (model.py:7, in merge): it assumes 2*(length//2) == length, which is "
            "neither proved nor checked");
}

TEST(Verifier, CatchesMisorderedNodesAndUnboundSizes) {
  Graph misordered = build([](Builder& b) { return std::vector{b.unary(UnaryKind::kExp, b.input("x", {kF32, {}}))}; });
  std::swap(misordered.nodes[0], misordered.nodes[1]);
  EXPECT_EQ(error_from([&] { ir::verify(misordered); }),
            "exp, from the model: an operand is not an earlier node of the graph");

  const Graph unbound = build([](Builder& b) { return std::vector{b.iota({length()})}; });
  EXPECT_EQ(error_from([&] { ir::verify(unbound); }), "iota, from the model: no input determines the size length");
}

TEST(Text, KeepsUsersTextAndExactNumbers) {
  const std::string name = "\"); <script>\n\\ \xC3\xA9";
  const Graph graph = ir::parse(ir::print(build([&](Builder& b) {
    b.set_origin({"op", name, ""});
    const Value x = b.input(name, {kF64, {}});
    return std::vector{b.mul(x, 0.1), b.mul(x, -0.0), b.constant({kI64, INT64_MAX}), b.constant({kF16, -1e9})};
  })));
  EXPECT_EQ(graph.inputs[0].as<ir::Input>()->name, name);
  EXPECT_EQ(graph.inputs[0].origin().module, name);
  EXPECT_EQ(graph.outputs[0].input(1).as<ir::Constant>()->value, Scalar(kF64, 0.1));
  EXPECT_EQ(graph.outputs[1].input(1).as<ir::Constant>()->value, Scalar(kF64, -0.0));
  EXPECT_EQ(graph.outputs[2].as<ir::Constant>()->value.to_integer(), INT64_MAX);
  EXPECT_EQ(graph.outputs[3].as<ir::Constant>()->value.str(), "-inf");
}

TEST(Text, SaysWhatIsWrong) {
  const auto error_in = [](const std::string& line) {
    return error_from([&] { ir::parse("%0: float32[4] = input(name=\"x\")\n" + line + "\nreturn(%1)"); });
  };
  EXPECT_EQ(error_in("%1: float32[4] = frobnicate(%0)"), "the graph text has an unknown operation, 'frobnicate'");
  EXPECT_EQ(error_in("%1: float32[5] = exp(%0)"), "%1 is declared as float32[5], but is float32[4]");
  EXPECT_EQ(error_in("%1: float32[4] = exp(%7)"), "%7 is used before it is defined");
  EXPECT_EQ(error_in("%1: float32[3] = slice(%0, axis=0, start=2, length=3)"),
            "slice(float32[4]) is not valid: axis 0 has no 3 elements from 2 on");
  EXPECT_EQ(error_in("%1: float32[4] = exp(%0, fast=true)"),
            "cannot read the graph text: expected an operand or an attribute of exp on line 2, but found 'fast=true)'");
}

TEST(Signature, SolvesForDerivedSizes) {
  const ir::Signature signature(build([](Builder& b) {
    return std::vector{b.input("sum", {kF32, {batch() + length()}}), b.input("odd", {kF32, {2 * batch() + 1}})};
  }));
  const auto bind = [&](int64_t sum, int64_t odd) {
    return signature.bind(std::vector{Tensor::uninitialized(kF32, {sum}), Tensor::uninitialized(kF32, {odd})});
  };
  EXPECT_EQ(bind(10, 7).describe(batch() + length()), "batch = 3, length = 7");
  EXPECT_EQ(error_from([&] { bind(10, 8); }),
            "input 'odd' has shape [8], but axis 0 must be of the form 2*batch + 1; it was exported as [2*batch + 1]");
  EXPECT_EQ(error_from([&] { bind(2, 7); }),
            "input 'sum' has shape [2], but length must be from 0 to 512, not -1; it was exported as [batch + length]");
}

}  // namespace
}  // namespace lowbeam::testing
