#include "base/log.h"

#include <atomic>
#include <cstdio>

namespace lowbeam {
namespace {

void print_warning(const std::string& message) { std::fprintf(stderr, "lowbeam: warning: %s\n", message.c_str()); }

std::atomic<WarningSink> warning_sink = print_warning;

}  // namespace

void warn(const std::string& message) { warning_sink.load()(message); }

void send_warnings_to(WarningSink sink) { warning_sink = sink; }

}  // namespace lowbeam
