#pragma once

#include <gtest/gtest.h>

#include <string>

#include "backends/cpu/kernels/kernels.h"
#include "base/tensor.h"

namespace lowbeam::testing {

/// A test that runs once for each instruction set that the processor has.
class EachInstructionSet : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    cpu::restrict_instruction_set(GetParam());
    kernels_ = cpu::Kernels::select(/*for_integers=*/true);
    ASSERT_EQ(kernels_.instruction_set, GetParam());
  }
  void TearDown() override { cpu::restrict_instruction_set(""); }

  const cpu::Kernels& kernels() const { return kernels_; }

 private:
  cpu::Kernels kernels_;
};

inline cpu::Matrix matrix_of(const Tensor& tensor) {
  return {tensor.data<void>(), tensor.dtype(), tensor.strides()[0], tensor.strides()[1]};
}

}  // namespace lowbeam::testing

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define LOWBEAM_ON_EACH_INSTRUCTION_SET(Suite)                                                           \
  using Suite = ::lowbeam::testing::EachInstructionSet;                                                  \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::ValuesIn(::lowbeam::cpu::available_instruction_sets()), \
                           [](const auto& instance) { return instance.param; })
// NOLINTEND(bugprone-macro-parentheses)
