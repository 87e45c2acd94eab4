// The engine file (.lbe), which docs/files.md specifies. Every version ever released must stay readable.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/nibbles.h"
#include "base/tensor.h"
#include "formats/safetensors.h"
#include "formats/weight_reference.h"

namespace lowbeam::formats {

struct QuantizationRecord {
  /// How some derived weights were computed: a `passes::Recipe`, with its graph in text form.
  struct Recipe {
    std::string graph;
    std::vector<std::string> names;
    int searched_bits = 0;
  };

  std::vector<Recipe> recipes;
  /// The weights whose values the graph relies on.
  std::set<std::string> frozen;
  /// The weights of 4 or 5 bits, which the file packs, with their widths.
  std::map<std::string, int> narrow;
  /// The float weights whose quantization cannot be repeated, because it needed calibration or came with a checkpoint.
  std::set<std::string> sealed{};
};

using Attachments = std::map<std::string, std::string>;

struct EngineDescription {
  /// The graph as it was imported, in its text form.
  std::string graph;
  /// How Python's arguments and results map onto the graph's, as JSON.
  std::string calling_convention;
  /// The example's values, which a file holds only if the user asked for them, and the example's shapes.
  std::vector<Tensor> sample_inputs;
  std::vector<Extents> example_shapes;
  /// For each weight of the model, the name that it is stored under, or none if it is unused.
  std::map<std::string, std::string> weight_names;
  /// The names that are in the model's state dict: its parameters and persistent buffers.
  std::set<std::string> state_dict_names;
  QuantizationRecord quantization{};
  Attachments attachments{};
  /// The weights that are in other files.
  std::map<std::string, WeightReference> references{};
};

struct EngineFile {
  EngineDescription description;
  /// A narrow one has only its type here, and every element 0.
  std::vector<NamedTensor> weights;
  NarrowWeights narrow_weights{};
};

/// Verifies every checksum. Returns nothing for a safetensors file that is not an engine file.
std::optional<EngineFile> read_engine_file(const Bytes& file);

/// Reads only the header. A file that is no sound engine file has none.
std::set<std::string> attachment_names(const std::string& path);

void write_engine_file(OutputFile& file, const EngineDescription& description, std::vector<PendingTensor> weights);

}  // namespace lowbeam::formats
