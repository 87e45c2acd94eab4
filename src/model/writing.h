// How the targets that write a file read their options. The table in targets.cpp lists these functions.
#pragma once

#include <string>

#include "model/targets.h"

namespace lowbeam {

PrecisionNotes write_engine(const Compilation& compiled, const std::string& path);

passes::Target onnx_legal_set(const ir::Graph& graph, const CompileOptions& options);
PrecisionNotes write_onnx(const Compilation& compiled, const std::string& path);

passes::Target linalg_legal_set(const ir::Graph& graph, const CompileOptions& options);
PrecisionNotes write_linalg(const Compilation& compiled, const std::string& path);

passes::Target stablehlo_legal_set(const ir::Graph& graph, const CompileOptions& options);
PrecisionNotes write_stablehlo(const Compilation& compiled, const std::string& path);

passes::Target tosa_legal_set(const ir::Graph& graph, const CompileOptions& options);
PrecisionNotes write_tosa(const Compilation& compiled, const std::string& path);

}  // namespace lowbeam
