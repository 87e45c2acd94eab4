#include "model/compile.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "model/fixed_sizes.h"
#include "model/given_inputs.h"
#include "model/post_training.h"
#include "passes/decode/paging.h"
#include "passes/lower/tied_tables.h"
#include "passes/pipeline.h"
#include "passes/quantize/precision.h"

namespace lowbeam {
namespace {

void require_named_modules(const ir::Graph& graph, const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    const auto is_named = [&](ir::Value node) { return passes::is_within(node.origin().module, pattern); };
    if (std::ranges::any_of(graph.nodes, is_named)) continue;
    const auto example =
        std::ranges::find_if(graph.nodes, [](ir::Value node) { return !node.origin().module.empty(); });
    fail("keep_float32 has {}, which names no module that computes anything; {}", in_quotes(pattern),
         example == graph.nodes.end() ? "'*' names the whole model"
                                      : "one that does is " + in_quotes(example->origin().module));
  }
}

void apply_precision(Model& model, const CompileOptions& options) {
  if (options.precision.empty() && options.keep_float32.empty()) return;
  if (!options.embedding.is_part) require_named_modules(model.graph, options.keep_float32);
  const std::optional<DType> dtype = dtype_named(options.precision);
  if (!dtype) {
    model.replace_graph(passes::keep_float32(model.graph, options.keep_float32));
  } else if (dtype == DType::kF32) {
    model.replace_graph(passes::upcast_floats(model.graph));
  } else {
    model.replace_graph(passes::downcast_floats(model.graph, *dtype, options.keep_float32));
  }
  for (const ir::Value node : model.graph.nodes) {
    const std::string name = ir::weight_name(node);
    if (!name.empty()) model.weights.at(name) = as_given(name, model.weights.at(name), node.type());
  }
}

void require_use_of_calibration(const CompileOptions& options) {
  if (options.embedding.is_part) {
    fail("calibration has no meaning for a model that runs in parts or follows a module; compile the whole of it");
  }
  if (options.quantize.empty() || options.quantize == "int8-weights") {
    fail("calibration has no meaning unless quantize is 'int8', 'int4' or 'int4-weights'");
  }
}

}  // namespace

Compilation compile(const Model& imported, const CompileOptions& options, const Target& target) {
  Compilation compiled{imported, options, &target};
  const bool only_packs = target.kind == kCpuEngine && !options.memory_limit && !options.embedding.shares_weights &&
                          options.precision.empty() && options.keep_float32.empty() && options.quantize.empty();
  if (!only_packs) compiled.model.unpack_weights();
  if (options.calibrates()) require_use_of_calibration(options);
  for (const std::string& path : files_of_calls(options.calibration)) compiled.model.files.protect(path);
  // A precision is then chosen for each step of a definition. Only ONNX would lose a node of its own by that.
  const bool sets_precision = !options.precision.empty() || !options.keep_float32.empty();
  if (sets_precision && (target.kind & kOnnxFile) == 0)
    compiled.model.graph = passes::expand_high_level(imported.graph);
  apply_precision(compiled.model, options);
  if (!options.quantize.empty()) compiled.quantization = quantize_model(compiled.model, options, target);
  if (!options.sizes.empty()) {
    if (options.embedding.is_part) fail("sizes has no meaning for a model that runs in parts or follows a module");
    fix_sizes(compiled.model, options.sizes);
  }
  compiled.options.calibration_calls.clear();
  compiled.options.on_progress = nullptr;
  return compiled;
}

ir::Graph Compilation::optimized() const { return passes::optimize(model.graph, legal_set()); }

// Heavy arithmetic on weights alone runs on the CPU engine. So it is folded only in a graph that is legal there, and
// only if there is sure to be room for the results.
passes::PreparedGraph Compilation::prepared() const {
  const bool folds_all = target->kind != kCudaEngine && !options.memory_limit;
  const ir::Graph graph = cache_dtype ? passes::with_paged_cache(model.graph, *cache_dtype) : model.graph;
  if (!folds_all) return passes::optimize_and_prepare(graph, legal_set(), passes::Folding::kLight);
  return passes::share_tied_tables(passes::optimize_and_prepare(graph, legal_set(), passes::Folding::kAll));
}

PrecisionNotes Compilation::write(const std::string& path) const {
  if (target->write == nullptr) bug("the target {} has no file", target->name);
  model.files.refuse_as_output(path);
  return target->write(*this, path);
}

}  // namespace lowbeam
