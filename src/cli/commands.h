// The subcommands. Each prints to standard output, and throws `Error` at bad input.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "api/export.h"

namespace lowbeam::cli {

struct Arguments {
  std::string model;
  std::vector<std::string> weights;
  std::string inputs;
  std::string output;
  std::optional<int> threads;

  ExportOptions exporting;

  bool shows_ir = false;
  bool is_optimized = false;

  std::map<std::string, int64_t> sizes;
  double seconds = 2;
  bool profiles = false;
};

void compile(const Arguments& arguments);
void run(const Arguments& arguments);
void inspect(const Arguments& arguments);
void bench(const Arguments& arguments);

}  // namespace lowbeam::cli
