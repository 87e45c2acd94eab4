// A decoder is a model that a generator can run. It is an ordinary model of one whole sequence, (tokens [T], positions
// [T]) -> logits [T, V], which is known to mix tokens only in `ir::CausalAttention`.
#pragma once

#include "generate/generation_options.h"
#include "model/model.h"

namespace lowbeam::generate {

struct DecoderDescription {
  /// The most tokens that a sequence may have.
  int64_t context_length = 0;
  /// The model's `generation_config`.
  Settings defaults;

  /// Throws unless the model came from `as_decoder`.
  static DecoderDescription of(const Model& model);
};

/// Throws, with the reason, unless the model is proved to be a decoder. The result holds the description.
Model as_decoder(Model imported, const DecoderDescription& description);

}  // namespace lowbeam::generate
