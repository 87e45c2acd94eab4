#include "aten/call.h"

#include <algorithm>

#include "aten/complex_call.h"
#include "aten/forms.h"
#include "aten/layouts.h"

namespace lowbeam::aten {
namespace {

using formats::Argument;

class CallImporter : public Site {
 public:
  CallImporter(Scope& scope, const formats::Call& call) : scope_(scope), context_(scope.context()), call_(call) {
    for (const Argument& result : call.results) {
      const bool is_list = result.kind == Argument::Kind::kList;
      for (const Argument& item : is_list ? std::span(result.items) : std::span(&result, 1)) results_.push_back(&item);
    }
  }

  Item run() {
    choose_form();
    for (const Argument* argument : form_.arguments) references_.push_back(scope_.item(*argument));
    const Sharing sharing = form_.op->sharing;
    const bool views = sharing == Sharing::kView || sharing == Sharing::kViewOrCopy;
    List arguments;
    for (const Item& item : references_) {
      arguments.push_back(views && arguments.empty() ? item : context_.values_of(item));
    }
    const Item result = scope_.mode().autocasts && !views ? apply_autocast(arguments) : apply(arguments);
    if (views) return finish_view(result);
    if (!form_.written.empty()) return write_results(result);

    Item fresh = context_.references_to(result);
    if (sharing == Sharing::kReinterpreted) link(fresh, references_[0]);
    return fresh;
  }

  Builder& builder() override { return context_.builder; }
  int64_t result_count() const override { return std::ssize(results_); }

  std::vector<ir::Type> result_types() override {
    std::vector<ir::Type> types;
    for (const Argument* result : results_) {
      const formats::RecordedTensor* tensor = record_of(*result);
      if (tensor != nullptr && tensor->dtype.is_complex()) fail("its results cannot be complex");
      types.push_back(tensor != nullptr ? context_.sizes.type(scope_.graph(), result->text)
                                        : ir::Type{DType::kI64, {}});
    }
    return types;
  }

  DType result_dtype() const override {
    const formats::RecordedTensor* tensor = results_.empty() ? nullptr : record_of(*results_[0]);
    if (tensor == nullptr) fail("its result is not recorded");
    return tensor->dtype.dtype();
  }

  Expr result_size() override {
    if (results_.size() != 1 || !scope_.graph().sizes.contains(results_[0]->text)) fail("its result is not recorded");
    return context_.sizes.size(scope_.graph().sizes.at(results_[0]->text));
  }

  Misrecords& misrecords() override { return context_.misrecords; }

  Storage storage(Array self) override {
    const formats::RecordedTensor& whole = layout_of(self);
    const formats::RecordedTensor* own = record_of(*form_.arguments.at(0));
    if (own == nullptr || own->dtype.code != whole.dtype.code) fail("its memory holds another dtype; clone it first");
    const Expr origin = -context_.sizes.size(whole.storage_offset);
    return {self.sibling(Aliases::root_of(self)).permute(order_in_memory(whole)).flatten(), offset_of(self) + origin,
            origin};
  }

  Expr offset_of(Array self) override {
    try {
      if (const formats::RecordedTensor* own = record_of(*form_.arguments.at(0))) {
        return context_.sizes.size(own->storage_offset);
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it depends on the data, and is worked out below
    }
    const formats::RecordedTensor& whole = layout_of(self);
    const Shape start = Aliases::start_of(self);
    Expr offset = context_.sizes.size(whole.storage_offset);
    for (size_t axis = 0; axis < start.size(); ++axis) {
      offset = offset + start[axis] * context_.sizes.size(whole.strides[axis]);
    }
    return offset;
  }

  void require_plain_layout() const override {
    const formats::RecordedTensor* self = record_of(*form_.arguments.at(0));
    if (self == nullptr || self->storage_offset.value != 0 || !std::ranges::is_sorted(order_in_memory(*self))) {
      fail("it addresses memory, and its tensor is not contiguous; clone that first");
    }
  }

  void overwrite(std::string_view parameter, Array value) override {
    const std::vector<Schema::Parameter>& parameters = form_.op->schema.parameters;
    write(references_.at(std::ranges::find(parameters, parameter, &Schema::Parameter::name) - parameters.begin()),
          value);
  }

  Arrays& vmap_indices() override { return context_.vmap_indices; }

  Array random_key() override {
    if (scope_.mode().repeats) fail("random numbers cannot be drawn inside a loop; draw them before it");
    // The first import has no seed yet. It only detects that one is needed.
    const Array seed(builder(), context_.random_seed ? context_.random_seed : builder().constant({DType::kI64, 0}));
    constexpr int64_t kDrawsPerCall = 1 << 20;
    return seed * kDrawsPerCall + context_.random_draws++;
  }

 private:
  const formats::RecordedTensor* record_of(const Argument& argument) const {
    const auto found = scope_.graph().tensors.find(argument.text);
    return argument.kind == Argument::Kind::kName && found != scope_.graph().tensors.end() ? &found->second : nullptr;
  }

  const formats::RecordedTensor& layout_of(Value reference) {
    const formats::RecordedTensor* whole =
        Aliases::is_reference(reference) ? context_.aliases.layout(reference) : nullptr;
    if (whole == nullptr) fail("the layout of its memory is not recorded");
    return *whole;
  }

  void choose_form() {
    std::optional<Form> real = find_form(Operators::all(), call_);
    std::optional<Form> complex = find_form(Operators::on_complex(), call_);
    if (!real && !complex) {
      fail("this operator is not supported; docs/operators.md lists those that are, and what to try");
    }
    const auto is_complex = [this](const auto& argument) { return involves_complex(scope_.item(argument.second)); };
    const bool has_complex = std::ranges::any_of(call_.arguments, is_complex);
    applies_per_part_ = has_complex && !complex;
    form_ = complex && (has_complex || !real) ? std::move(*complex) : std::move(real).value_or(Form());
  }

  Item apply(const List& arguments) {
    return applies_per_part_ ? apply_to_each_part(*form_.op, *this, arguments) : (*form_.op)(*this, arguments);
  }

  /// The only trace of autocast is the recorded dtype of the result. If the call does not produce that dtype by itself,
  /// its float arguments must have been cast to it.
  Item apply_autocast(const List& arguments) {
    const formats::RecordedTensor* recorded = results_.empty() ? nullptr : record_of(*results_[0]);
    if (recorded == nullptr || !form_.written.empty() || !is_float(recorded->dtype.dtype())) return apply(arguments);
    const DType dtype = recorded->dtype.dtype();
    const auto cast = [&](Value x) { return compute_type(x.dtype()) == DType::kF32 ? builder().cast(x, dtype) : x; };
    const auto with_casts = [&] { return apply(*map_tensors(arguments, cast).as<List>()); };
    try {
      Item result = apply(arguments);
      const Value* first = (result.as<List>() != nullptr ? result.as<List>()->at(0) : result).as<Value>();
      return first == nullptr || first->dtype() == dtype ? result : with_casts();
    } catch (const Error&) {
      return with_casts();
    }
  }

  bool returned_view() const {
    if (form_.copies) return false;
    if (form_.op->sharing == Sharing::kView) return true;
    const auto asks_for_copy = [](const auto& argument) {
      return argument.first == "copy" && argument.second.integer != 0;
    };
    const formats::RecordedTensor* source = record_of(*form_.arguments[0]);
    const formats::RecordedTensor* result = results_.empty() ? nullptr : record_of(*results_[0]);
    return source != nullptr && result != nullptr && was_viewed(*source, *result) &&
           std::ranges::none_of(call_.arguments, asks_for_copy);
  }

  /// Whether strides decided between a view and a copy. They do not for a cast, or for a reshape to the same shape.
  bool depends_on_strides(const Item& result) const {
    if (form_.copies || form_.op->sharing != Sharing::kViewOrCopy) return false;
    const Value* before = references_[0].as<Value>();
    const Value* after = result.as<Value>();
    if (before == nullptr || after == nullptr || !Aliases::is_reference(*before)) return false;
    return before->shape() != after->shape() || call_.target == "aten.contiguous.default";
  }

  Item finish_view(const Item& result) {
    const bool is_in_place = !form_.written.empty() && form_.written[0] == form_.arguments[0];
    if (!form_.written.empty() && !is_in_place) return write_results(context_.values_of(result));
    const bool is_view = returned_view();
    Item references = map_tensors(result, [&](Value chain) {
      return is_view && Aliases::is_reference(chain) ? chain : context_.aliases.allocate(context_.aliases.read(chain));
    });
    if (depends_on_strides(references)) {
      context_.aliases.note_view_or_copy(*references_[0].as<Value>(), *references.as<Value>());
    }
    if (is_in_place) scope_.rebind(form_.arguments[0]->text, references);
    return references;
  }

  Item write_results(const Item& result) {
    const List values = result.as<List>() != nullptr ? *result.as<List>() : List{result};
    if (values.size() < form_.written.size()) fail("it has more outputs than results");
    List references;
    for (const Argument* target : form_.written) {
      const Item& value = values[references.size()];
      const Shape shape = read<Complex>(builder(), scope_.item(*target)).re.shape();
      const auto may_be_equal = [](Expr a, Expr b) { return sym::equal(a, b) != 0; };
      if (std::ranges::equal(shape, read<Complex>(builder(), value).re.shape(), may_be_equal)) {
        write(scope_.item(*target), value);
      } else {
        scope_.rebind(target->text, context_.references_to(value));  // PyTorch resizes it
      }
      references.push_back(scope_.item(*target));
    }
    return references;
  }

  void write(const Item& target, const Item& value) {
    const auto write_part = [this](Value reference, Array part) {
      context_.aliases.write(reference, conform(builder(), part.cast(reference.dtype()), reference.shape()));
    };
    const auto parts = read<Complex>(builder(), value);
    const Complex* complex = target.as<Complex>();
    write_part(complex != nullptr ? complex->re.value() : read<Value>(builder(), target), parts.re);
    if (complex != nullptr) write_part(complex->im, parts.im);
  }

  void link(const Item& results, const Item& sources) {
    map_tensors(results, [&](Value result) {
      map_tensors(sources, [&](Value source) { return context_.aliases.link(result, source), source; });
      return result;
    });
  }

  Scope& scope_;
  ImportContext& context_;
  const formats::Call& call_;
  /// The call's results, with lists flattened.
  std::vector<const Argument*> results_;
  Form form_;
  /// Whether the rule for real numbers is applied to the real and imaginary parts separately.
  bool applies_per_part_ = false;
  /// The argument for each parameter of the schema.
  List references_;
};

}  // namespace

Item import_call(Scope& scope, const formats::Call& call) { return CallImporter(scope, call).run(); }

}  // namespace lowbeam::aten
