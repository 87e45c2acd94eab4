#include "generator.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "generate/generator.h"
#include "gil.h"
#include "sources.h"

namespace lowbeam::python {
namespace {

namespace nb = nanobind;
using generate::Generator;
using generate::Request;

Model as_decoder(const Model& imported, int64_t context_length, const generate::Settings& defaults,
                 const formats::Attachments& attachments) {
  Model decoder = generate::as_decoder(imported, {context_length, defaults});
  decoder.attachments.insert(attachments.begin(), attachments.end());
  return decoder;
}

Model load_decoder(const nb::bytes& path, const nb::list& sources, const CompileOptions& options) {
  const GivenWeights given = weights_from(sources);
  return without_gil([&, name = string_of(path)] { return Model::load_for_engine(name, given, options); });
}

/// `on_progress` is Python code, so Ctrl-C raises in it.
std::unique_ptr<Generator> make_generator(const Model& decoder, CompileOptions options, const nb::list& calibration,
                                          const nb::callable& on_progress) {
  options.calibration_calls = calls_from(calibration);
  options.on_progress = [&](const std::string& step) {
    const nb::gil_scoped_acquire acquire;
    on_progress(step);
  };
  return without_gil([&] { return std::make_unique<Generator>(decoder, options); });
}

/// Returns (index, tokens, finish reason) for each request that has news. A token is (id, logprob, likeliest).
nb::list wait_for_any(const std::vector<Request*>& requests, bool is_main_thread) {
  interruptibly(is_main_thread, [&](const auto& should_stop) { Request::wait_for_any(requests, should_stop); });
  constexpr std::array<const char*, 4> kReasons = {"", "stop", "length", "cancelled"};
  nb::list news;
  for (size_t index = 0; index < requests.size(); ++index) {
    const generate::Progress progress = requests[index]->take();
    if (progress.tokens.empty() && progress.finish == generate::FinishReason::kNone) continue;
    nb::list tokens;
    for (const generate::Token& token : progress.tokens) {
      nb::dict likeliest;
      for (const auto& [id, logprob] : token.likeliest) likeliest[nb::int_(id)] = logprob;
      tokens.append(nb::make_tuple(token.id, token.logprob, likeliest));
    }
    news.append(nb::make_tuple(index, tokens, kReasons.at(static_cast<size_t>(progress.finish))));
  }
  return news;
}

std::vector<float> score(Generator& generator, std::vector<generate::TokenId> tokens, bool is_main_thread) {
  return interruptibly(is_main_thread,
                       [&](const auto& should_stop) { return generator.score(std::move(tokens), should_stop); });
}

std::map<std::string, int64_t> usage(Generator& generator) {
  const generate::Usage now = generator.usage();
  return {{"cache_limit", now.cache_limit},
          {"cache_size", now.cache_size},
          {"cache_in_use", now.cache_in_use},
          {"unfinished_requests", now.unfinished_requests},
          {"steps", now.steps},
          {"reused_tokens", now.reused_tokens}};
}

std::vector<std::pair<std::string_view, std::string_view>> generation_options() {
  std::vector<std::pair<std::string_view, std::string_view>> rows;
  for (const auto& option : generate::generation_option_table()) rows.emplace_back(option.name, option.help);
  return rows;
}

}  // namespace

void define_generator(nb::module_& module) {
  nb::class_<Request>(module, "Request").def("cancel", &Request::cancel);
  nb::class_<Generator>(module, "Generator")
      .def_static("check_options", [](const CompileOptions& options) { Generator::options_for_engine(options); })
      .def_static("of", make_generator)
      .def("submit", &Generator::submit, nb::keep_alive<0, 1>())
      .def("score", score)
      .def("usage", usage)
      .def("save",
           [](const Generator& generator, const nb::bytes& path) {
             without_gil([&, name = string_of(path)] { generator.engine().save(name); });
           })
      .def_prop_ro("context_length", [](const Generator& generator) { return generator.description().context_length; })
      .def_prop_ro("defaults", [](const Generator& generator) { return generator.description().defaults; })
      .def_prop_ro("vocabulary_size", &Generator::vocabulary_size)
      .def_prop_ro("threads", [](const Generator& generator) { return generator.engine().threads(); });
  module.def("as_decoder", as_decoder);
  module.def("load_decoder", load_decoder);
  module.def("context_length_of",
             [](const Model& model) { return generate::DecoderDescription::of(model).context_length; });
  module.attr("FOR_GENERATORS") = unsigned{kGenerator};
  module.def("wait_for_any", wait_for_any);
  module.def("generation_options", generation_options);
}

}  // namespace lowbeam::python
