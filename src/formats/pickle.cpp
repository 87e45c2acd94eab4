#include "formats/pickle.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/complex.h"

namespace lowbeam::formats {
namespace {

enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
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
  kEmptySet = 0x8F,
  kAddItems = 0x90,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

/// An unpickled object. It does not own its text or its tensor, so each instruction allocates little memory.
struct Object {
  enum class Kind : uint8_t { kOther, kInteger, kString, kGlobal, kSequence, kDict, kStorage, kTensor };

  Kind kind = Kind::kOther;
  int64_t integer = 0;
  /// A string, or the dotted name of a global.
  std::string_view text{};
  /// A dictionary's keys and values alternate.
  std::vector<Object*> items{};
  /// A storage is a flat tensor, and its `text` is its type.
  const Tensor* tensor = nullptr;
};
using ObjectKind = Object::Kind;

constexpr std::string_view kSubject = "the pickle";

[[noreturn]] void refuse_damaged() { fail("the pickle is damaged"); }

DType storage_dtype(std::string_view type) {
  static const std::map<std::string_view, DType> known = {
      {"torch.BoolStorage", DType::kBool},
      {"torch.ByteStorage", DType::kU8},
      {"torch.CharStorage", DType::kI8},
      {"torch.ShortStorage", DType::kI16},
      {"torch.IntStorage", DType::kI32},
      {"torch.LongStorage", DType::kI64},
      {"torch.HalfStorage", DType::kF16},
      {"torch.FloatStorage", DType::kF32},
      {"torch.DoubleStorage", DType::kF64},
      {"torch.BFloat16Storage", DType::kBF16},
      {"torch.ComplexFloatStorage", DType::kF32},
      {"torch.ComplexDoubleStorage", DType::kF64},
      {"torch.storage.UntypedStorage", DType::kU8},
  };
  if (!known.contains(type)) fail("the pickle holds a {}, whose dtype lowbeam does not support", printable(type));
  return known.at(type);
}

bool is_complex_storage(std::string_view type) { return type.starts_with("torch.Complex"); }

Object& item(const Object& sequence, size_t index, ObjectKind kind) {
  if (index >= sequence.items.size() || sequence.items[index]->kind != kind) refuse_damaged();
  return *sequence.items[index];
}

Extents integers(const Object& sequence) {
  Extents values;
  for (size_t i = 0; i < sequence.items.size(); ++i) values.push_back(item(sequence, i, ObjectKind::kInteger).integer);
  return values;
}

/// The elements of an untyped storage, in the dtype that a global such as `torch.uint16` names.
Tensor typed_elements(const Tensor& bytes, std::string_view global) {
  const std::optional<DType> dtype = dtype_named(global.substr(global.find('.') + 1));
  if (!dtype) fail("the pickle holds a tensor of {}, which lowbeam does not support", printable(global));
  return flat_tensor(*dtype, bytes.bytes());
}

/// `arguments` are (storage, offset, shape, strides, requires_grad, hooks). The dtype follows if the storage is
/// untyped, and then flags if the view changes the elements.
Tensor rebuilt_tensor(const Object& arguments, bool names_dtype) {
  const size_t flags = names_dtype ? 7 : 6;
  if (arguments.items.size() > flags && !arguments.items[flags]->items.empty()) {
    fail("the pickle holds a conjugated or negated view; save a clone of it");
  }
  const Object& storage = item(arguments, 0, ObjectKind::kStorage);
  const int64_t offset = item(arguments, 1, ObjectKind::kInteger).integer;
  const Extents shape = integers(item(arguments, 2, ObjectKind::kSequence));
  const Extents strides = integers(item(arguments, 3, ObjectKind::kSequence));
  if (names_dtype) {
    return typed_elements(*storage.tensor, item(arguments, 6, ObjectKind::kGlobal).text).view(shape, strides, offset);
  }
  return is_complex_storage(storage.text) ? complex_view(*storage.tensor, shape, strides, offset)
                                          : storage.tensor->view(shape, strides, offset);
}

/// The members of a dictionary whose keys are strings and whose values are of this kind.
std::vector<std::pair<std::string_view, const Object*>> members(const Object& dict, ObjectKind kind) {
  std::vector<std::pair<std::string_view, const Object*>> found;
  for (size_t i = 1; dict.kind == ObjectKind::kDict && i < dict.items.size(); i += 2) {
    const Object& key = *dict.items[i - 1];
    if (key.kind == ObjectKind::kString && dict.items[i]->kind == kind) found.emplace_back(key.text, dict.items[i]);
  }
  return found;
}

/// Finds the state dict. A training checkpoint has it one level down, among other values, which may be tensors too.
const Object* state_dict_in(const Object* root) {
  const auto is_state_dict = [](const Object& dict) {
    return 2 * members(dict, ObjectKind::kTensor).size() > dict.items.size() / 2;  // allow for a module's extra state
  };
  std::map<const Object*, std::string_view> inner;  // by address, since the memo can repeat a dict many times
  for (const auto& [key, dict] : members(*root, ObjectKind::kDict)) {
    if (!key.ends_with("_extra_state")) inner.emplace(dict, key);
  }
  std::erase_if(inner, [&](const auto& entry) { return !is_state_dict(*entry.first); });
  if (inner.size() > 1) {
    std::set<std::string_view> keys;
    for (const auto& [dict, key] : inner) keys.insert(key);
    fail("torch.save wrote several state dicts here, {}; save the one to use by itself", join(keys, in_quotes));
  }
  if (!inner.empty()) return inner.begin()->first;
  if (!members(*root, ObjectKind::kTensor).empty()) return root;
  fail("torch.save wrote no dict of tensors here, and lowbeam runs no code from a file; save model.state_dict()");
}

class Unpickler {
 public:
  Unpickler(std::string_view pickle, const std::function<Bytes(std::string_view)>& read_storage, UnknownObjects unknown)
      : read_storage_(read_storage),
        unknown_(unknown),
        rest_(pickle),
        visits_left_(std::min(std::ssize(pickle), limits::kPickleLength.max)) {}

  std::vector<NamedTensor> tensors() && {
    collect(run(), "", 0);
    return std::move(found_);
  }

  std::vector<NamedTensor> state_dict() && {
    for (const auto& [name, tensor] : members(*state_dict_in(&run()), ObjectKind::kTensor))
      collect(*tensor, std::string(name), 0);
    return std::move(found_);
  }

 private:
  const Object& run() {
    int64_t executed = 0;
    for (auto opcode = number<Opcode>(); opcode != Opcode::kStop; opcode = number<Opcode>()) {
      if (++executed > limits::kPickleLength.max) limits::kPickleLength.refuse(kSubject);
      execute(opcode);
    }
    return *pop();
  }

  void execute(Opcode opcode) {
    switch (opcode) {
      case Opcode::kProto: take(1); break;
      case Opcode::kFrame: take(8); break;
      case Opcode::kMark: marks_.push_back(stack_.size()); break;

      case Opcode::kNone:
      case Opcode::kNewTrue:
      case Opcode::kNewFalse: push({}); break;
      case Opcode::kBinFloat: take(8), push({}); break;
      case Opcode::kBinBytes: take(number<uint32_t>()), push({}); break;
      case Opcode::kShortBinBytes: take(number<uint8_t>()), push({}); break;
      case Opcode::kBinInt: push({ObjectKind::kInteger, number<int32_t>()}); break;
      case Opcode::kBinInt1: push({ObjectKind::kInteger, number<uint8_t>()}); break;
      case Opcode::kBinInt2: push({ObjectKind::kInteger, number<uint16_t>()}); break;
      case Opcode::kLong1: push(long_integer(take(number<uint8_t>()))); break;
      case Opcode::kBinUnicode: push(string(take(number<uint32_t>()))); break;
      case Opcode::kShortBinUnicode: push(string(take(number<uint8_t>()))); break;

      case Opcode::kEmptyDict: push({ObjectKind::kDict}); break;
      case Opcode::kEmptyList:
      case Opcode::kEmptySet:
      case Opcode::kEmptyTuple: push_tuple(0); break;
      case Opcode::kTuple1: push_tuple(1); break;
      case Opcode::kTuple2: push_tuple(2); break;
      case Opcode::kTuple3: push_tuple(3); break;
      case Opcode::kTuple: push_tuple(count_since_mark()); break;
      case Opcode::kAppend: append(1); break;
      case Opcode::kSetItem: append(2); break;
      case Opcode::kAppends:
      case Opcode::kAddItems:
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

  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

  /// Strings only matter as names, so one that is too long for a name is ignored.
  static Object string(std::string_view text) {
    return std::ssize(text) > limits::kNameLength.max ? Object() : Object{ObjectKind::kString, 0, text};
  }

  static Object long_integer(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return {};
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return {ObjectKind::kInteger, value};
  }

  Object& make(Object object) { return objects_.emplace_back(std::move(object)); }
  void push(Object object) { stack_.push_back(&make(std::move(object))); }
  void push_tuple(size_t count) { push({.kind = ObjectKind::kSequence, .items = pop_many(count)}); }
  void push_global(const std::pair<std::string_view, std::string_view>& names) {
    constexpr size_t kKept = 100;  // no known name is longer, and a prefix is enough for an error message
    push({ObjectKind::kGlobal, 0,
          globals_.emplace_back(fmt::format("{}.{}", names.first.substr(0, kKept), names.second.substr(0, kKept)))});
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

  std::pair<std::string_view, std::string_view> pop_names() {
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
    stack_.push_back(&built_by(call[0]->text, *call[1]));
  }

  /// What calling `function` would build.
  Object& built_by(std::string_view function, const Object& arguments) {
    if (function == "collections.OrderedDict") return make({ObjectKind::kDict});
    if (function == "torch._utils._rebuild_parameter" || function == "torch._utils._rebuild_parameter_with_state") {
      return item(arguments, 0, ObjectKind::kTensor);
    }
    if (function == "torch._utils._rebuild_tensor_v2" || function == "torch._utils._rebuild_tensor_v3") {
      return make({.kind = ObjectKind::kTensor, .tensor = &keep(rebuilt_tensor(arguments, function.ends_with("v3")))});
    }
    // A tensor with attributes, which torch.export leaves on its examples: (function, class, arguments, attributes).
    const bool has_attributes = function == "torch._tensor._rebuild_from_type_v2";
    if (has_attributes && item(arguments, 1, ObjectKind::kGlobal).text == "torch.Tensor" &&
        item(arguments, 0, ObjectKind::kGlobal).text != function) {
      return built_by(item(arguments, 0, ObjectKind::kGlobal).text, item(arguments, 2, ObjectKind::kSequence));
    }
    if (unknown_ == UnknownObjects::kSkip) {  // a tensor subclass is read as the dict of its attributes
      return has_attributes ? item(arguments, 3, ObjectKind::kDict) : make({});
    }
    if (function == "__builtin__.set" || function == "builtins.set") return make({});
    if (function.ends_with("_rebuild_meta_tensor_no_storage") || function.ends_with("_reconstruct_fake_tensor")) {
      fail("the tensors were saved without data (meta or fake tensors)");
    }
    fail("the pickle holds an object made by {}, and lowbeam runs no code from a file", in_quotes(function));
  }

  const Tensor& keep(Tensor tensor) {
    if (std::ssize(tensors_) == limits::kItems.max) limits::kItems.refuse(kSubject);
    return tensors_.emplace_back(std::move(tensor));
  }

  /// `id` is ("storage", type, key, device, element count).
  Object storage(const Object& id) {
    const std::string_view type = item(id, 1, ObjectKind::kGlobal).text;
    const std::pair key(item(id, 2, ObjectKind::kString).text, storage_dtype(type));
    // Cached, because the tensor is a copy if the bytes are misaligned. Untyped ones must suit any dtype.
    if (!storages_.contains(key)) {
      const Bytes bytes = read_storage_(key.first);
      const bool is_aligned = !type.ends_with("UntypedStorage") || reinterpret_cast<uintptr_t>(bytes.data()) % 8 == 0;
      storages_[key] = flat_tensor(key.second, is_aligned ? bytes : Bytes::copy_of(bytes.text()));
    }
    const int64_t count = checked_mul(item(id, 4, ObjectKind::kInteger).integer, is_complex_storage(type) ? 2 : 1);
    return {.kind = ObjectKind::kStorage, .text = type, .tensor = &keep(storages_[key].view({count}, {1}))};
  }

  void collect(const Object& object, const std::string& name, int depth) {
    // The memo lets a short pickle describe a cycle, an exponentially large tree, or one long name many times.
    constexpr int64_t kCharactersPerVisit = 64;
    if (depth > limits::kNesting.max) limits::kNesting.refuse(kSubject);
    visits_left_ -= 1 + std::ssize(name) / kCharactersPerVisit;
    if (visits_left_ < 0) fail("the pickle repeats its objects too often; {}", limits::kSaveAgain);
    if (object.kind == ObjectKind::kTensor) {
      if (std::ssize(found_) == limits::kItems.max) limits::kItems.refuse(kSubject);
      limits::kNameLength.check(std::ssize(name), "a name in the pickle");
      found_.push_back({name, *object.tensor});
    }
    const std::string outer = unknown_ == UnknownObjects::kSkip && !name.empty() ? name + "." : "";
    for (size_t i = 0; i < object.items.size(); ++i) {
      const bool has_key = object.kind == ObjectKind::kDict && i % 2 == 1;
      collect(*object.items[i], has_key ? outer + std::string(object.items[i - 1]->text) : name, depth + 1);
    }
  }

  const std::function<Bytes(std::string_view)>& read_storage_;
  UnknownObjects unknown_;
  std::string_view rest_;
  int64_t visits_left_;
  std::deque<Object> objects_;
  std::deque<std::string> globals_;
  std::deque<Tensor> tensors_;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, Object*> memo_;
  std::map<std::pair<std::string_view, DType>, Tensor> storages_;
  std::vector<NamedTensor> found_;
};

/// The folder that holds data.pkl, with its trailing slash.
std::optional<std::string> folder_of_pickle(const ZipReader& archive) {
  for (const std::string& name : archive.names()) {
    if (name.ends_with("/data.pkl")) return name.substr(0, name.rfind('/') + 1);
  }
  return std::nullopt;
}

std::vector<NamedTensor> read_pickle_of(const ZipReader& archive, UnknownObjects unknown,
                                        std::vector<NamedTensor> (Unpickler::*read)() &&) {
  const std::optional<std::string> folder = folder_of_pickle(archive);
  if (!folder) refuse_damaged();
  if (archive.contains(*folder + "byteorder") && archive.read(*folder + "byteorder").text() != "little") {
    fail("the file was saved on a big-endian machine; save it again on a little-endian one");
  }
  const std::function storage = [&](std::string_view key) {
    return archive.read(*folder + "data/" + std::string(key));
  };
  return (Unpickler(archive.read(*folder + "data.pkl").text(), storage, unknown).*read)();
}

std::vector<NamedTensor> read_archive(const Bytes& file, UnknownObjects unknown) {
  if (file.size() == 0) return {};
  const ZipReader archive(file);
  // This archive is nested in another, so allowing compression would apply the inflation limit twice.
  if (archive.inflated_size() > 0)
    fail("the pickle's archive is compressed, which torch.save never does; save it again");
  return read_pickle_of(archive, unknown, &Unpickler::tensors);
}

}  // namespace

std::vector<NamedTensor> unpickle(std::string_view pickle, const std::function<Bytes(std::string_view)>& storage,
                                  UnknownObjects unknown) {
  return Unpickler(pickle, storage, unknown).tensors();
}

std::vector<NamedTensor> read_saved_tensors(const Bytes& file) { return read_archive(file, UnknownObjects::kRefuse); }

std::vector<NamedTensor> read_wrapped_tensors(const Bytes& file) { return read_archive(file, UnknownObjects::kSkip); }

bool is_from_torch_save(const ZipReader& archive) { return folder_of_pickle(archive).has_value(); }

std::vector<NamedTensor> read_state_dict(const ZipReader& archive) {
  return read_pickle_of(archive, UnknownObjects::kSkip, &Unpickler::state_dict);
}

}  // namespace lowbeam::formats
