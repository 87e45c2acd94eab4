// The subcommands. Each prints to standard output, and throws `Error` at bad input.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "model/options.h"

namespace lowbeam::cli {

struct Arguments {
  std::string model;
  CompileOptions options;
  /// The flags of the options and of language models, each as "NAME=VALUE", for the part that is written in Python.
  std::vector<std::string> for_python;
  std::string inputs;
  std::string output;
  bool names_outputs = false;

  bool shows_json = false;
  std::string html;
  bool shows_ir = false;
  bool is_optimized = false;
  bool shows_cuda = false;

  std::vector<int> architectures;

  double seconds = 2;
  bool profiles = false;
  std::string trace;

  std::vector<std::string> examples;
  std::string reproducer;
  double gigaflops = 4;

  std::string cache_action;
};

void compile_model(const Arguments& arguments);
void generate_text(const Arguments& arguments);
void serve(const Arguments& arguments);
void show_cache(const Arguments& arguments);
void precompile(const Arguments& arguments);
void run(const Arguments& arguments);
void inspect_model(const Arguments& arguments);
void bench(const Arguments& arguments);
void check_model(const Arguments& arguments);

}  // namespace lowbeam::cli
