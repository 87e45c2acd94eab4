#include "formats/pickle.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "formats/complex.h"
#include "formats/zip_reader.h"

namespace lowbeam::formats {
namespace {

enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

struct Object {
  enum class Kind : uint8_t { kOther, kInteger, kString, kGlobal, kSequence, kDict, kStorage, kTensor };

  Kind kind = Kind::kOther;
  int64_t integer = 0;
  /// A string, or the dotted name of a global.
  std::string text{};
  /// A dictionary's keys and values alternate.
  std::vector<Object*> items{};
  /// A storage is a flat tensor, and its `text` is its type.
  Tensor tensor{};
};
using Kind = Object::Kind;

[[noreturn]] void refuse_damaged() { fail("the pickle is damaged"); }

DType storage_dtype(std::string_view type) {
  static const std::map<std::string_view, DType> known = {
      {"torch.BoolStorage", DType::kBool},        {"torch.ByteStorage", DType::kU8},
      {"torch.CharStorage", DType::kI8},          {"torch.ShortStorage", DType::kI16},
      {"torch.IntStorage", DType::kI32},          {"torch.LongStorage", DType::kI64},
      {"torch.HalfStorage", DType::kF16},         {"torch.FloatStorage", DType::kF32},
      {"torch.DoubleStorage", DType::kF64},       {"torch.BFloat16Storage", DType::kBF16},
      {"torch.ComplexFloatStorage", DType::kF32}, {"torch.ComplexDoubleStorage", DType::kF64},
  };
  if (!known.contains(type)) fail("the pickle holds a {}, whose dtype lowbeam does not support", printable(type));
  return known.at(type);
}

bool is_complex_storage(std::string_view type) { return type.starts_with("torch.Complex"); }

const Object& item(const Object& sequence, size_t index, Kind kind) {
  if (index >= sequence.items.size() || sequence.items[index]->kind != kind) refuse_damaged();
  return *sequence.items[index];
}

Extents integers(const Object& sequence) {
  Extents values;
  for (size_t i = 0; i < sequence.items.size(); ++i) values.push_back(item(sequence, i, Kind::kInteger).integer);
  return values;
}

/// Whether objects other than tensors and containers are refused, or passed over unmade.
enum class Strangers : uint8_t { kRefuse, kSkip };

/// What calling `function` would build.
Object built_by(const std::string& function, const Object& arguments, Strangers strangers) {
  if (function == "collections.OrderedDict") return {Kind::kDict};
  if (function == "torch._utils._rebuild_parameter" || function == "torch._utils._rebuild_parameter_with_state") {
    return item(arguments, 0, Kind::kTensor);
  }
  if (function == "torch._utils._rebuild_tensor_v2") {
    const Object& storage = item(arguments, 0, Kind::kStorage);
    const int64_t offset = item(arguments, 1, Kind::kInteger).integer;
    const Extents shape = integers(item(arguments, 2, Kind::kSequence));
    const Extents strides = integers(item(arguments, 3, Kind::kSequence));
    return {.kind = Kind::kTensor,
            .tensor = is_complex_storage(storage.text) ? complex_view(storage.tensor, shape, strides, offset)
                                                       : storage.tensor.view(shape, strides, offset)};
  }
  // A tensor with attributes, which torch.export leaves on its examples: (function, class, arguments, attributes).
  if (function == "torch._tensor._rebuild_from_type_v2" && item(arguments, 1, Kind::kGlobal).text == "torch.Tensor" &&
      item(arguments, 0, Kind::kGlobal).text != function) {
    return built_by(item(arguments, 0, Kind::kGlobal).text, item(arguments, 2, Kind::kSequence), strangers);
  }
  if (strangers == Strangers::kSkip) {  // a subclass is its attributes
    return function == "torch._tensor._rebuild_from_type_v2" ? item(arguments, 3, Kind::kDict) : Object();
  }
  if (function == "__builtin__.set" || function == "builtins.set") return {};
  if (function.ends_with("_rebuild_meta_tensor_no_storage") || function.ends_with("_reconstruct_fake_tensor")) {
    fail("the tensors were saved without data (meta or fake tensors)");
  }
  fail("the pickle holds an object made by {}, and lowbeam runs no code from a file", in_quotes(function));
}

class Unpickler {
 public:
  Unpickler(const ZipReader& archive, std::string folder, Strangers strangers)
      : archive_(archive),
        strangers_(strangers),
        folder_(std::move(folder)),
        pickle_(archive.read(folder_ + "data.pkl")),
        rest_(pickle_.text()) {}

  std::vector<NamedTensor> tensors() && {
    for (auto opcode = number<Opcode>(); opcode != Opcode::kStop; opcode = number<Opcode>()) execute(opcode);
    collect(*pop(), "", 0);
    return std::move(found_);
  }

 private:
  void execute(Opcode opcode) {
    switch (opcode) {
      case Opcode::kProto: take(1); break;
      case Opcode::kFrame: take(8); break;
      case Opcode::kMark: marks_.push_back(stack_.size()); break;

      case Opcode::kNone:
      case Opcode::kNewTrue:
      case Opcode::kNewFalse: push({}); break;
      case Opcode::kBinFloat: take(8), push({}); break;
      case Opcode::kBinInt: push({Kind::kInteger, number<int32_t>()}); break;
      case Opcode::kBinInt1: push({Kind::kInteger, number<uint8_t>()}); break;
      case Opcode::kBinInt2: push({Kind::kInteger, number<uint16_t>()}); break;
      case Opcode::kLong1: push(long_integer(take(number<uint8_t>()))); break;
      case Opcode::kBinUnicode: push({Kind::kString, 0, std::string(take(number<uint32_t>()))}); break;
      case Opcode::kShortBinUnicode: push({Kind::kString, 0, std::string(take(number<uint8_t>()))}); break;

      case Opcode::kEmptyDict: push({Kind::kDict}); break;
      case Opcode::kEmptyList:
      case Opcode::kEmptyTuple: push_tuple(0); break;
      case Opcode::kTuple1: push_tuple(1); break;
      case Opcode::kTuple2: push_tuple(2); break;
      case Opcode::kTuple3: push_tuple(3); break;
      case Opcode::kTuple: push_tuple(count_since_mark()); break;
      case Opcode::kAppend: append(1); break;
      case Opcode::kSetItem: append(2); break;
      case Opcode::kAppends:
      case Opcode::kSetItems: append(count_since_mark()); break;

      case Opcode::kBinPut: memo_[number<uint8_t>()] = top(); break;
      case Opcode::kLongBinPut: memo_[number<uint32_t>()] = top(); break;
      case Opcode::kMemoize: memo_.emplace(memo_.size(), top()); break;
      case Opcode::kBinGet: recall(number<uint8_t>()); break;
      case Opcode::kLongBinGet: recall(number<uint32_t>()); break;

      case Opcode::kGlobal: push_global({line(), line()}); break;
      case Opcode::kStackGlobal: push_global(pop_names()); break;
      case Opcode::kBinPersId: push(storage(*pop())); break;
      case Opcode::kNewObj:
      case Opcode::kReduce: call(); break;
      case Opcode::kBuild: pop(); break;  // attributes, such as a state dict's _metadata
      default:
        fail("the pickle holds an object that is no tensor or plain container (opcode {})", static_cast<int>(opcode));
    }
  }

  std::string_view take(size_t count) {
    if (count > rest_.size()) refuse_damaged();
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <class T>
  T number() {
    std::array<char, sizeof(T)> bytes{};
    take(bytes.size()).copy(bytes.data(), bytes.size());
    return std::bit_cast<T>(bytes);
  }

  std::string line() {
    std::string text(take(rest_.find('\n')));
    take(1);
    return text;
  }

  static Object long_integer(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return {};
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return {Kind::kInteger, value};
  }

  void push(Object object) { stack_.push_back(&objects_.emplace_back(std::move(object))); }
  void push_tuple(size_t count) { push({.kind = Kind::kSequence, .items = pop_many(count)}); }
  void push_global(const std::pair<std::string, std::string>& names) {
    push({Kind::kGlobal, 0, names.first + "." + names.second});
  }

  Object* top() const {
    if (stack_.empty()) refuse_damaged();
    return stack_.back();
  }

  Object* pop() { return pop_many(1).front(); }

  std::vector<Object*> pop_many(size_t count) {
    if (count > stack_.size()) refuse_damaged();
    std::vector<Object*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::pair<std::string, std::string> pop_names() {
    const std::vector<Object*> names = pop_many(2);
    return {names[0]->text, names[1]->text};
  }

  size_t count_since_mark() {
    if (marks_.empty()) refuse_damaged();
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void append(size_t count) {
    const std::vector<Object*> items = pop_many(count);
    top()->items.insert(top()->items.end(), items.begin(), items.end());
  }

  void recall(uint32_t key) {
    if (!memo_.contains(key)) refuse_damaged();
    stack_.push_back(memo_[key]);
  }

  void call() {
    const std::vector<Object*> call = pop_many(2);
    push(built_by(call[0]->text, *call[1], strangers_));
  }

  /// `id` is ("storage", type, key, device, element count).
  Object storage(const Object& id) {
    const std::string& type = item(id, 1, Kind::kGlobal).text;
    const std::string& key = item(id, 2, Kind::kString).text;
    if (!storages_.contains(key)) storages_[key] = archive_.read(folder_ + "data/" + key);
    const int64_t count = checked_mul(item(id, 4, Kind::kInteger).integer, is_complex_storage(type) ? 2 : 1);
    return {.kind = Kind::kStorage, .text = type, .tensor = Tensor(storage_dtype(type), {count}, storages_[key])};
  }

  void collect(const Object& object, const std::string& name, int depth) {
    // The memo lets a short pickle describe a cycle, or an exponentially large tree.
    constexpr int kMaxDepth = 100;
    if (depth > kMaxDepth || ++visited_ > pickle_.size()) fail("the pickle nests or repeats its objects too often");
    if (object.kind == Kind::kTensor) found_.push_back({name, object.tensor});
    for (size_t i = 0; i < object.items.size(); ++i) {
      const bool has_key = object.kind == Kind::kDict && i % 2 == 1;
      const std::string outer = strangers_ == Strangers::kSkip && !name.empty() ? name + "." : "";
      collect(*object.items[i], has_key ? outer + object.items[i - 1]->text : name, depth + 1);
    }
  }

  const ZipReader& archive_;
  Strangers strangers_;
  std::string folder_;
  Bytes pickle_;
  std::string_view rest_;
  std::deque<Object> objects_;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, Object*> memo_;
  std::map<std::string, Bytes> storages_;
  std::vector<NamedTensor> found_;
  int64_t visited_ = 0;
};

std::vector<NamedTensor> read_archive(const Bytes& file, Strangers strangers) {
  if (file.size() == 0) return {};
  const ZipReader archive(file);
  for (const std::string& name : archive.names()) {
    if (name.ends_with("/data.pkl"))
      return Unpickler(archive, name.substr(0, name.rfind('/') + 1), strangers).tensors();
  }
  refuse_damaged();
}

}  // namespace

std::vector<NamedTensor> read_saved_tensors(const Bytes& file) { return read_archive(file, Strangers::kRefuse); }

std::vector<NamedTensor> read_wrapped_tensors(const Bytes& file) { return read_archive(file, Strangers::kSkip); }

}  // namespace lowbeam::formats
