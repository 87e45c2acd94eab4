// Scans and sorts. They process a row sequentially, so threads divide the work by whole rows.
#include <algorithm>
#include <numeric>

#include "backends/cpu/steps/lowering.h"
#include "base/element_math.h"

namespace lowbeam::cpu {
namespace {

template <class T>
void along_row(const ir::Scan& scan, const Matrix& in, int64_t length, const Matrix& out, int64_t /*count*/,
               Scratch& /*scratch*/) {
  using Total = std::conditional_t<std::is_same_v<T, float>, double, T>;  // as in PyTorch
  Total total{};
  for (int64_t i = 0; i < length; ++i) {
    const Total element = *in.at<T>(0, i);
    total = i == 0 ? element : compute(step_of(scan.kind), total, element);
    *out.at<T>(0, i) = static_cast<T>(total);
  }
}

template <class T>
void along_row(const ir::ArgSort& sort, const Matrix& in, int64_t length, const Matrix& out, int64_t count,
               Scratch& scratch) {
  struct Entry {
    T key;
    int64_t position;
  };
  Scratch::Scope scope(scratch);
  auto* entries = scope.take<Entry>(length);
  for (int64_t i = 0; i < length; ++i) entries[i] = {*in.at<T>(0, i), i};
  const auto comes_first = [&](const Entry& a, const Entry& b) {
    if (sorts_before(a.key, b.key)) return !sort.descending;
    return sorts_before(b.key, a.key) ? sort.descending : a.position < b.position;
  };
  if (count < length) std::nth_element(entries, entries + count, entries + length, comes_first);
  std::sort(entries, entries + count, comes_first);
  for (int64_t i = 0; i < count; ++i) *out.at<int64_t>(0, i) = entries[i].position;
}

template <class Op>
class SequenceStep : public Step {
 public:
  SequenceStep(Lowering& lowering, const plan::Task& task)
      : op_(*task.headline().as<Op>()),
        in_(lowering.matrices(task.view_of(task.headline().input()))),
        out_(lowering.matrices(task.result)) {}

  void run(const Frame& frame) const override {
    constexpr int64_t kGrain = 1 << 11;
    const int64_t height = frame[in_.rows.size];
    const int64_t rows = in_.count(frame) * height;
    const int64_t length = frame[in_.columns.size];
    const int64_t share = ceil_quotient(kGrain, length + 1);
    frame.pool.run(ceil_quotient(rows, share), [&](int64_t task, int thread) {
      for (int64_t row = task * share; row < std::min(rows, (task + 1) * share); ++row) {
        with_compute_type(in_.dtype, [&]<class T>(T /*zero*/) {
          along_row<T>(op_, in_.at(frame, row / height).from(row % height, 0), length,
                       out_.at(frame, row / height).from(row % height, 0), frame[out_.columns.size],
                       frame.scratch[thread]);
        });
      }
    });
  }

 private:
  Op op_;
  Matrices in_;
  Matrices out_;
};

}  // namespace

void lower_scan(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<SequenceStep<ir::Scan>>(lowering, task), task);
}

void lower_sort(Lowering& lowering, const plan::Task& task) {
  lowering.add(std::make_unique<SequenceStep<ir::ArgSort>>(lowering, task), task);
}

}  // namespace lowbeam::cpu
