// The subcommands. Each prints to standard output, and throws `Error` at bad input.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "api/device.h"
#include "api/export.h"

namespace lowbeam::cli {

struct Arguments {
  std::string model;
  std::vector<std::string> weights;
  std::string quantize;
  std::string inputs;
  std::string output;
  Device device;

  ExportOptions exporting;

  bool shows_ir = false;
  bool is_optimized = false;
  bool shows_cuda = false;

  std::vector<int> architectures;

  std::map<std::string, int64_t> sizes;
  double seconds = 2;
  bool profiles = false;
};

void compile(const Arguments& arguments);
void precompile(const Arguments& arguments);
void run(const Arguments& arguments);
void inspect(const Arguments& arguments);
void bench(const Arguments& arguments);

}  // namespace lowbeam::cli
