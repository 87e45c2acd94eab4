// The options of one request. They have the names and meanings of transformers' `GenerationConfig`. Python's keywords,
// the command's flags and the C API's settings all come from the table in generation_options.cpp.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace lowbeam::generate {

using TokenId = int64_t;

/// Options by name, each with its value as JSON. `null` switches an option off.
using Settings = std::map<std::string, std::string>;

/// Each field is described by its row of `generation_option_table`, and starts out switched off.
struct GenerationOptions {
  std::optional<int64_t> max_new_tokens{};
  std::optional<int64_t> min_new_tokens{};
  std::optional<int64_t> max_length{};
  std::optional<int64_t> min_length{};
  std::optional<TokenId> bos_token_id{};
  std::vector<TokenId> eos_token_id{};

  bool do_sample = false;
  std::optional<double> temperature{};
  std::optional<int64_t> top_k{};
  std::optional<double> top_p{};
  std::optional<double> min_p{};
  std::optional<int64_t> seed{};
  std::optional<double> repetition_penalty{};
  std::vector<TokenId> suppress_tokens{};

  std::optional<int64_t> logprobs{};
  std::optional<int64_t> prompt_lookup_num_tokens{};

  /// Throws at a bad value, and at a name that is not in the table, unless it is switched off.
  static GenerationOptions parse(const Settings& given, const Settings& defaults = {});
};

struct GenerationOption {
  template <class... Types>
  using FieldOf = std::variant<Types GenerationOptions::*...>;

  std::string_view name;
  FieldOf<bool, std::optional<int64_t>, std::optional<double>, std::vector<TokenId>> field;
  std::string_view help;
  /// The range of a number.
  double min = 0;
  double max = 0x1p63;
};

std::span<const GenerationOption> generation_option_table();

}  // namespace lowbeam::generate
