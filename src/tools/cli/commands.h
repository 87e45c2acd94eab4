// The subcommands. Each prints to standard output, and throws `Error` at bad input.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "engine/export.h"
#include "model/device.h"

namespace lowbeam::cli {

struct Arguments {
  std::string model;
  std::vector<std::string> weights;
  bool has_partial_weights = false;
  std::string precision;
  std::vector<std::string> keep_float32;
  std::string quantize;
  std::string inputs;
  std::string output;
  Device device;

  ExportOptions exporting;

  std::string target = "cpu";
  bool shows_json = false;
  std::string html;
  bool shows_ir = false;
  bool is_optimized = false;
  bool shows_cuda = false;

  std::vector<int> architectures;

  std::map<std::string, int64_t> sizes;
  double seconds = 2;
  bool profiles = false;
  std::string trace;

  std::string reproducer;
  double gigaflops = 4;
};

void compile(const Arguments& arguments);
void precompile(const Arguments& arguments);
void run(const Arguments& arguments);
void inspect_model(const Arguments& arguments);
void bench(const Arguments& arguments);
void check_model(const Arguments& arguments);

}  // namespace lowbeam::cli
