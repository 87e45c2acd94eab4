// Matmuls of one left factor, each with the rest of its group applied to the product while that is still in the cache.
#include "cpu/product.h"

namespace lowbeam::cpu {
namespace {

/// The left factor as one matrix for each matrix of the right one, if the tile can read it where it lies.
std::optional<plan::View> as_left_factor(const plan::View& view, bool is_batched) {
  if (view.dtype != DType::kF32 || !view.has_dense_rows()) return std::nullopt;
  return is_batched ? view : view.reshaped({sym::product(ir::leading(view.shape, 1)), view.shape.back()});
}

class GemmStep : public Step {
 public:
  GemmStep(Lowering& lowering, const plan::Bundle& bundle, const plan::View& left) : left_(lowering.matrices(left)) {
    for (const plan::Band& band : bundle) {
      Band& products = bands_.emplace_back();
      for (const plan::Task& task : band) products.emplace_back(lowering, task);
    }
  }

  void run(const Frame& frame) const override {
    const int64_t batches = left_.count(frame);
    const int64_t rows = frame[left_.rows.size];
    if (batches == 0) return;
    const Blocking blocking = Blocking::of(frame.kernels, rows, bands_[0][0].columns(frame), frame[left_.columns.size],
                                           ceil_quotient(frame.tasks_wanted(), batches * std::ssize(bands_)),
                                           batches == 1 ? frame.pool.size() : 1);
    const auto blocks_across = [&](const Band& band) {
      return ceil_quotient(band[0].columns(frame), blocking.columns);
    };
    int64_t across = 0;
    for (const Band& band : bands_) across += blocks_across(band);
    const int64_t down = ceil_quotient(rows, blocking.rows);

    frame.pool.run(batches * down * across, blocking.pieces, [&](const Portion& portion, int thread) {
      const int64_t task = portion.task;
      const int64_t batch = task / across / down;
      const int64_t top = task / across % down * blocking.rows;
      const auto [skipped, height] = portion.of(std::min(blocking.rows, rows - top), frame.kernels.tile_rows);
      const int64_t row = top + skipped;
      int64_t index = task % across;
      auto band = bands_.begin();
      while (index >= blocks_across(*band)) index -= blocks_across(*band++);
      const int64_t column = index * blocking.columns;
      const Block block{batch * rows + row, height, column,
                        std::min(blocking.columns, band->front().columns(frame) - column)};
      const void* next_task = nullptr;
      if (portion.first == 0 && task % across + 1 < across) {
        next_task = index + 1 < blocks_across(*band) ? band[0][0].address_of(frame, {batch, column + blocking.columns})
                                                     : band[1][0].address_of(frame, {batch, 0});
      }
      for (auto product = band->begin(); product != band->end(); ++product) {
        const void* next = product + 1 == band->end() ? next_task : product[1].address_of(frame, {batch, column});
        product->compute(frame, frame.scratch[thread], left_.at(frame, batch).from(row, 0), {batch, column}, block,
                         next);
      }
    });
  }

 private:
  using Band = std::vector<Product>;

  Matrices left_;
  std::vector<Band> bands_;
};

}  // namespace

void lower_gemm(Lowering& lowering, const plan::Bundle& bundle) {
  const plan::Task& first = bundle[0][0];
  const ir::Value left = first.group.product.input(0);
  const bool is_batched = first.group.product.input(1).rank() > 2;
  std::optional<plan::View> view = as_left_factor(first.view_of(left), is_batched);
  if (!view) view = as_left_factor(staged(lowering, first, left), is_batched);
  sym::Expr results = 0;
  for (const plan::Band& band : bundle) results = results + std::ssize(band) * sym::product(band[0].result.shape);
  lowering.add(std::make_unique<GemmStep>(lowering, bundle, view.value()), bundle, 2 * results * left.size(-1));
}

}  // namespace lowbeam::cpu
