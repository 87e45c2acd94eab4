#include "backends/cuda/steps/library.h"

#include <algorithm>

#include "backends/cuda/steps/fallback.h"
#include "base/checked.h"

namespace lowbeam::cuda {
namespace {

using plan::View;

class LibraryStep : public Step {
 public:
  LibraryStep(Lowering& lowering, const plan::Task& task, const std::vector<View>& operands, ProblemOf problem_of)
      : operands_(operands), problem_of_(std::move(problem_of)), fallback_(lowering, task) {
    for (const View& operand : operands) lowering.use(operand.buffer);
  }

  Launch prepare(Context& context, const sym::Bindings& sizes) const override {
    Operands views;
    for (const View& view : operands_) {
      views.push_back(
          {view.dtype, sizes.evaluate(view.shape), sizes.evaluate(view.strides), sizes.evaluate(view.offset)});
    }
    if (element_count(views.front().sizes) == 0) return {};
    const std::optional<Problem> problem = problem_of_(views);
    const Answer answer =
        problem ? context.solve(*problem) : Refusal{"the library cannot express its sizes or its strides"};
    if (const auto* solution = std::get_if<Solution>(&answer)) return launch_of(*solution, views);
    Launch launch = fallback_.prepare(context, sizes);
    launch.fallback = std::get<Refusal>(answer).reason;
    return launch;
  }

 private:
  using Operands = std::vector<ConcreteView>;

  Launch launch_of(const Solution& solution, const Operands& views) const {
    std::vector<std::pair<int, int64_t>> addresses;
    addresses.reserve(views.size());
    for (size_t i = 0; i < views.size(); ++i) {
      addresses.emplace_back(operands_[i].buffer, checked_mul(views[i].offset, size_of(views[i].dtype)));
    }
    const auto start = [addresses, call = solution.start](const Frame& frame) {
      std::vector<void*> pointers;
      pointers.reserve(addresses.size());
      for (const auto& [buffer, bytes] : addresses) pointers.push_back(frame.buffers[buffer] + bytes);
      call(pointers, frame.workspace, frame.stream);
    };
    return {start, solution.workspace};
  }

  std::vector<View> operands_;
  ProblemOf problem_of_;
  Fallback fallback_;
};

}  // namespace

void add_library_step(Lowering& lowering, const plan::Task& task, const std::vector<View>& operands,
                      ProblemOf problem_of, sym::Expr flops) {
  lowering.add(std::make_unique<LibraryStep>(lowering, task, operands, std::move(problem_of)),
               plan::StepInfo::of(task, flops));
}

View operand_for_library(Lowering& lowering, plan::Task& task, ir::Value operand, const ir::Shape& shape,
                         LayoutCheck accepts) {
  View& view = std::ranges::find(task.operands, operand, &std::pair<ir::Value, View>::first)->second;
  const std::optional<View> shaped = view.reshaped(shape);
  if (shaped && !lowering.constant_in(view) && accepts(*shaped)) return *shaped;
  view = lowering.dense_copy(operand, view);
  return View::dense(view.buffer, {view.dtype, shape});
}

void with_result_for_library(Lowering& lowering, plan::Task task, const ir::Shape& shape, LayoutCheck accepts,
                             FunctionRef<void(plan::Task&, const View&)> lower) {
  const View wanted = task.result;
  if (const std::optional<View> shaped = wanted.reshaped(shape); shaped && accepts(*shaped))
    return lower(task, *shaped);
  task.result = lowering.temporary({wanted.dtype, wanted.shape});
  lower(task, View::dense(task.result.buffer, {wanted.dtype, shape}));
  lowering.copy(task.group.root(), task.result, wanted);
}

}  // namespace lowbeam::cuda
