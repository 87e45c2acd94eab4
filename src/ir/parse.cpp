#include "sym/parse.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "base/scanner.h"
#include "base/text.h"
#include "ir/builder.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "sym/work_limit.h"

namespace lowbeam::ir {
namespace {

template <NamedKind Kind>
std::optional<Kind> kind_named(std::string_view name) {
  constexpr auto kNames = names_of(Kind{});
  const auto found = std::ranges::find(kNames, name);
  return found == kNames.end() ? std::nullopt : std::optional(static_cast<Kind>(found - kNames.begin()));
}

template <size_t kIndex = 0>
Op op_named(std::string_view name) {
  if constexpr (kIndex < std::variant_size_v<Op>) {
    using Candidate = std::variant_alternative_t<kIndex, Op>;
    return Candidate::kName == name ? Candidate{} : op_named<kIndex + 1>(name);
  } else {
    if (const auto kind = kind_named<UnaryKind>(name)) return Unary{*kind};
    if (const auto kind = kind_named<BinaryKind>(name)) return Binary{*kind};
    fail("the graph text has an unknown operation, {}", in_quotes(name));
  }
}

void for_each_attribute(Op& op, const auto& visit) {
  std::visit([&](auto& held) { held.fields(held, visit); }, op);
}

class Parser {
 public:
  explicit Parser(std::string_view text) : in_(text, "the graph text") {}

  Graph graph() && {
    while (in_.accept("size")) symbol();
    while (in_.accept("require")) requirement();
    while (!in_.accept("return")) node();
    std::vector<Value> outputs;
    in_.expect("(");
    in_.items_until(")", [&] { outputs.push_back(value()); });
    in_.expect_end();
    return std::move(builder_).finish(std::move(outputs));
  }

 private:
  void symbol() {
    const std::string name(in_.word());
    in_.expect("in");
    in_.expect("[");
    const int64_t min = in_.accept("-inf") ? -sym::kUnbounded : in_.integer();
    in_.expect(",");
    const int64_t max = in_.accept("inf") ? sym::kUnbounded : in_.integer();
    if (min > max) in_.fail_expecting("a range of sizes");
    in_.expect("]");
    symbols_[name] = Expr::symbol(name, {min, max});
  }

  void requirement() {
    in_.expect("(");
    const Expr condition = size();
    const std::string reason = in_.accept(",") ? in_.string() : "";
    in_.expect(")");
    builder_.set_origin(origin());
    builder_.require(condition, reason);
  }

  void node() {
    in_.expect("%");
    const int64_t number = in_.integer();
    in_.expect(":");
    const Type declared = type();
    in_.expect("=");
    Op op = op_named(in_.word());
    for_each_attribute(op, [&]<class Attribute>(std::string_view /*name*/, Attribute& attribute) {
      if constexpr (OneOf<Attribute, Type>) attribute = declared;
      if constexpr (OneOf<Attribute, Shape>) attribute = declared.shape;
      if constexpr (OneOf<Attribute, DType>) attribute = declared.dtype;
    });
    std::vector<Value> inputs;
    in_.expect("(");
    in_.items_until(")", [&] { in_.at("%") ? inputs.push_back(value()) : attribute(op, declared.dtype); });
    builder_.set_origin(origin());
    const Value result = builder_.emit(std::move(op), std::move(inputs));
    if (result.type() != declared) {
      fail("%{} is declared as {}, but is {}", number, declared.str(), result.type().str());
    }
    if (!values_.emplace(number, result).second) fail("%{} is defined twice", number);
  }

  void attribute(Op& op, DType dtype) {
    bool found = false;
    for_each_attribute(op, [&]<class Attribute>(std::string_view name, Attribute& attribute) {
      if constexpr (!OneOf<Attribute, Type, Shape, DType>) {
        if (found || !in_.accept(name)) return;
        found = true;
        in_.expect("=");
        attribute = read<Attribute>(dtype);
      }
    });
    if (!found) in_.fail_expecting(fmt::format("an operand or an attribute of {}", name_of(op)));
  }

  template <class Attribute>
  Attribute read(DType dtype) {
    if constexpr (OneOf<Attribute, std::string>) {
      return in_.string();
    } else if constexpr (OneOf<Attribute, Expr>) {
      return size();
    } else if constexpr (OneOf<Attribute, Scalar>) {
      return is_float(dtype) ? Scalar(dtype, in_.real()) : Scalar(dtype, in_.integer());
    } else if constexpr (OneOf<Attribute, double>) {
      return in_.real();
    } else if constexpr (OneOf<Attribute, bool>) {
      if (in_.accept("true")) return true;
      in_.expect("false");
      return false;
    } else if constexpr (OneOf<Attribute, Axes>) {
      Axes axes;
      in_.expect("[");
      in_.items_until("]", [&] { axes.push_back(read<int>(dtype)); });
      return axes;
    } else if constexpr (NamedKind<Attribute>) {
      if (const auto kind = kind_named<Attribute>(in_.word())) return *kind;
      in_.fail_expecting("a kind of operation");
    } else {
      const int64_t integer = in_.integer();
      if (!std::in_range<Attribute>(integer)) in_.fail_expecting("a smaller number");
      return static_cast<Attribute>(integer);
    }
  }

  Origin origin() {
    if (!in_.accept("from")) return {};
    const auto string_after = [&](std::string_view token) {
      in_.expect(token);
      return in_.string();
    };
    Origin origin{string_after("("), string_after(","), string_after(",")};
    in_.expect(")");
    return origin;
  }

  Type type() {
    const std::optional<DType> dtype = dtype_named(in_.word());
    if (!dtype) in_.fail_expecting("a dtype");
    Type type{*dtype, {}};
    in_.expect("[");
    in_.items_until("]", [&] { type.shape.push_back(size()); });
    return type;
  }

  Expr size() {
    return sym::parse(in_, [&](std::string_view name) {
      const auto found = symbols_.find(name);
      if (found == symbols_.end()) fail("the graph text uses the size {} without declaring it", in_quotes(name));
      return found->second;
    });
  }

  Value value() {
    in_.expect("%");
    const int64_t number = in_.integer();
    const auto found = values_.find(number);
    if (found == values_.end()) fail("%{} is used before it is defined", number);
    return found->second;
  }

  Scanner in_;
  Builder builder_;
  std::map<std::string, Expr, std::less<>> symbols_;
  std::unordered_map<int64_t, Value> values_;
};

}  // namespace

Graph parse(std::string_view text) {
  limits::kTextSize.check(std::ssize(text), "the graph text");
  const sym::WorkLimit work_limit;
  Graph graph = Parser(text).graph();
  verify(graph);
  return graph;
}

}  // namespace lowbeam::ir
