#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/nibbles.h"
#include "ir/graph.h"

namespace lowbeam {

/// Prepared weights in a device's memory. A weight appears once for each layout that the plan reads it in.
class WeightStore {
 public:
  virtual ~WeightStore() = default;

  virtual size_t size() const = 0;
  virtual const ir::Weight& weight(size_t index) const = 0;
  virtual void set(size_t index, const Tensor& elements) = 0;
  virtual bool can_read_back(size_t index) const = 0;
  virtual Tensor read_back(size_t index) const = 0;
  /// A dense copy of a host tensor, made without keeping the pages of a mapped file.
  virtual Tensor kept_copy(const Tensor& tensor) = 0;
};

using WeightSource = std::function<Tensor(const ir::Weight&)>;

/// Runs a preparation graph, and returns a function that looks up its results. What depends on a narrow weight, or on a
/// concat of weights, is computed only when it is asked for, so that those are never all in memory at once. The
/// arguments must outlive it.
WeightSource prepared_weights(const ir::Graph& preparation, const ir::Weights& originals, int threads,
                              const NarrowWeights& narrow = {});

/// The original weights behind a store. One that the store holds merely rearranged is recovered from there, and
/// any other is kept as a copy.
class ResidentWeights {
 public:
  /// The store has been filled from these, and must outlive this.
  ResidentWeights(WeightStore& store, ir::Graph preparation, const ir::Weights& originals, int threads,
                  const NarrowWeights& narrow = {});

  Tensor original(const std::string& name) const;
  void replace(const ir::Weights& fresh);

 private:
  /// Recomputes the outputs of the preparation that depend on any of the `fresh` weights, and returns them by index.
  std::map<size_t, Tensor> prepare_again(ir::Weights fresh) const;
  /// How one of the store's weights is made from the originals.
  ir::Value preparation_of(size_t index) const;

  WeightStore& store_;
  ir::Graph preparation_;
  int threads_;
  std::map<std::string, size_t> recoverable_;
  ir::Weights kept_;
};

}  // namespace lowbeam
