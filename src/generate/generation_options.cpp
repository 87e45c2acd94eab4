#include "generate/generation_options.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "formats/json.h"

namespace lowbeam::generate {
namespace {

using Options = GenerationOptions;
using formats::Json;

// clang-format off
constexpr auto kTable = std::to_array<GenerationOption>({
  {"max_new_tokens", &Options::max_new_tokens, "The most tokens to generate. By default, as many as there is room for"},
  {"min_new_tokens", &Options::min_new_tokens, "No stop token is chosen until this many tokens have been generated"},
  {"max_length", &Options::max_length, "As max_new_tokens, which overrides it, but counting the prompt too"},
  {"min_length", &Options::min_length, "As min_new_tokens, which overrides it, but counting the prompt too"},
  {"bos_token_id", &Options::bos_token_id, "The token that stands in for an empty prompt"},
  {"eos_token_id", &Options::eos_token_id, "The stop tokens: one id, or a list"},

  {"do_sample", &Options::do_sample, "Whether to draw each token at random, rather than take the likeliest"},
  {"temperature", &Options::temperature, "Divides the logits before sampling. At 0, the likeliest token is taken", 0, 1e6},
  {"top_k", &Options::top_k, "Sample among this many of the likeliest tokens, or among all if it is 0"},
  {"top_p", &Options::top_p, "Sample among the fewest tokens whose probabilities add up to this", 0, 1},
  {"min_p", &Options::min_p, "Sample among the tokens that have this share of the likeliest one's probability", 0, 1},
  {"seed", &Options::seed, "Makes the draws repeatable. By default, each request gets a random one"},
  {"repetition_penalty", &Options::repetition_penalty, "Above 1, makes the tokens that have occurred less likely", 1e-6, 1e6},
  {"suppress_tokens", &Options::suppress_tokens, "Tokens that are never chosen"},

  {"logprobs", &Options::logprobs, "Report each token's log-probability, and those of this many of the likeliest", 0, 1000},
  {"prompt_lookup_num_tokens", &Options::prompt_lookup_num_tokens,
   "Guess up to this many tokens from the text so far, and check them in one step. The result does not change", 0, 64},
});
// clang-format on

template <class Number>
Number within_range(Number number, const GenerationOption& option) {
  if (static_cast<double>(number) >= option.min && static_cast<double>(number) <= option.max) return number;
  fail("out of range");
}

std::string expected(const GenerationOption& option) {
  const std::string range = option.max == GenerationOption().max ? fmt::format("of at least {}", option.min)
                                                                 : fmt::format("from {} to {}", option.min, option.max);
  return std::array<std::string, 4>{"true or false", "an integer " + range, "a number " + range,
                                    "a token id or a list of them"}[option.field.index()];
}

void assign(Options& options, const GenerationOption& option, const std::string& text) {
  const formats::JsonDocument document(text, option.name);
  const Json value = document.root();
  const auto read = [&]<class T>(T Options::*field) {
    if constexpr (std::is_same_v<T, bool>) {
      options.*field = value.boolean();
    } else if constexpr (std::is_same_v<T, std::optional<double>>) {
      options.*field = within_range(value.real(), option);
    } else if constexpr (std::is_same_v<T, std::optional<int64_t>>) {
      options.*field = within_range(value.integer(), option);
    } else {
      options.*field = text.find('[') != std::string::npos ? value.integers() : T{value.integer()};
      for (const TokenId token : options.*field) within_range(token, option);
    }
  };
  if (!value.is_null()) std::visit(read, option.field);
}

[[noreturn]] void refuse_unknown(const std::string& name, const std::string& value, bool is_default) {
  if (is_default) {
    fail(
        "the model's generation_config has {}, which lowbeam does not support; to do without it, give {}=None, or "
        "--without {}",
        printable(name + "=" + value), printable(name), printable(name));
  }
  std::vector<std::string> names(kTable.size());
  std::ranges::transform(kTable, names.begin(), [](const GenerationOption& known) { return std::string(known.name); });
  fail("there is no generation option named {}; did you mean {}?", in_quotes(name),
       in_quotes(nearest_word(name, names)));
}

}  // namespace

std::span<const GenerationOption> generation_option_table() { return kTable; }

GenerationOptions GenerationOptions::parse(const Settings& given, const Settings& defaults) {
  Settings all = given;
  all.insert(defaults.begin(), defaults.end());
  if (given.contains("max_length") && !given.contains("max_new_tokens")) all.erase("max_new_tokens");
  GenerationOptions options;
  for (const auto& [name, value] : all) {
    const auto* option = std::ranges::find(kTable, name, &GenerationOption::name);
    if (option == kTable.end()) {
      if (value != "null") refuse_unknown(name, value, !given.contains(name));
      continue;
    }
    try {
      assign(options, *option, value);
    } catch (const Error&) {
      fail("{} must be {}, not {}", name, expected(*option), printable(value));
    }
  }
  return options;
}

}  // namespace lowbeam::generate
