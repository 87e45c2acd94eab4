// Replaces gpu_backend.cpp where NVIDIA's headers were not found.
#include "base/error.h"
#include "engine/backend.h"

namespace lowbeam {

std::unique_ptr<Backend> make_gpu_backend(const passes::PreparedGraph& /*graph*/, const ir::Weights& /*originals*/,
                                          const CompileOptions& /*options*/) {
  bug("a build without CUDA has prepared a graph for a GPU");
}

}  // namespace lowbeam
