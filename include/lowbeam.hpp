// lowbeam.h with destructors and exceptions, for C++17 and later.
#pragma once

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "lowbeam.h"

namespace lowbeam {
inline namespace client {

class Error : public std::runtime_error {
 public:
  Error(lowbeam_status status, const char* message) : std::runtime_error(message), status_(status) {}
  lowbeam_status status() const { return status_; }

 private:
  lowbeam_status status_;
};

/// Describes dense memory of the caller's, as an input or as the place for an output of up to that size.
inline lowbeam_tensor view(const void* data, lowbeam_dtype dtype, const std::vector<int64_t>& shape) {
  if (shape.size() > LOWBEAM_MAX_RANK) throw Error(LOWBEAM_ERROR, "a tensor has more than LOWBEAM_MAX_RANK axes");
  lowbeam_tensor tensor{};
  tensor.data = const_cast<void*>(data);
  tensor.dtype = dtype;
  tensor.rank = static_cast<int32_t>(shape.size());
  std::copy(shape.begin(), shape.end(), tensor.shape);
  tensor.capacity = static_cast<size_t>(std::max<int64_t>(lowbeam_size_in_bytes(&tensor), 0));
  return tensor;
}

/// An output in lowbeam's memory.
class Output {
 public:
  Output() = default;
  Output(Output&& other) noexcept : tensor_(std::exchange(other.tensor_, {})) {}
  Output& operator=(Output&& other) noexcept {
    std::swap(tensor_, other.tensor_);
    return *this;
  }
  ~Output() { lowbeam_release(&tensor_); }

  /// It can be an input of another call.
  const lowbeam_tensor& tensor() const { return tensor_; }
  std::vector<int64_t> shape() const { return {tensor_.shape, tensor_.shape + tensor_.rank}; }
  template <class T>
  T* data() const {
    return static_cast<T*>(tensor_.data);
  }

 private:
  friend class Engine;
  lowbeam_tensor tensor_{};
};

class Engine {
 public:
  /// `settings` are strings such as "quantize=int8". If there are any, they replace those of `options`.
  explicit Engine(const std::string& path, lowbeam_options options = {},
                  const std::vector<std::string>& settings = {}) {
    std::vector<const char*> texts(settings.size() + 1);
    std::transform(settings.begin(), settings.end(), texts.begin(),
                   [](const std::string& text) { return text.c_str(); });
    if (!settings.empty()) options.settings = texts.data();
    options.size = sizeof(options);
    lowbeam_engine* engine = nullptr;
    check(lowbeam_load(path.c_str(), &options, &engine));
    handle_.reset(engine);
  }

  Engine session() const {
    lowbeam_engine* session = nullptr;
    check(lowbeam_new_session(handle(), &session));
    return Engine(session);
  }

  std::vector<lowbeam_port> inputs() const { return ports(lowbeam_input); }
  std::vector<lowbeam_port> outputs() const { return ports(lowbeam_output); }

  size_t input_index(const std::string& name) const { return find(lowbeam_find_input, name); }
  size_t output_index(const std::string& name) const { return find(lowbeam_find_output, name); }

  std::vector<Output> operator()(const std::vector<lowbeam_tensor>& inputs) {
    std::vector<Output> outputs(lowbeam_output_count(handle()));
    std::vector<lowbeam_tensor> tensors(outputs.size());
    run(inputs, tensors);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].tensor_ = tensors[i];
    return outputs;
  }

  /// For outputs in the caller's memory.
  void run(const std::vector<lowbeam_tensor>& inputs, std::vector<lowbeam_tensor>& outputs) {
    check(lowbeam_run(handle(), inputs.data(), inputs.size(), outputs.data(), outputs.size()));
  }

  std::vector<lowbeam_tensor> infer_shapes(const std::vector<lowbeam_tensor>& inputs) const {
    std::vector<lowbeam_tensor> outputs(lowbeam_output_count(handle()));
    check(lowbeam_infer_shapes(handle(), inputs.data(), inputs.size(), outputs.data(), outputs.size()));
    return outputs;
  }

  void interrupt() { lowbeam_interrupt(handle()); }
  void reset_state() { check(lowbeam_reset_state(handle())); }
  void update_weights(const std::string& path) { check(lowbeam_update_weights(handle(), path.c_str())); }
  void save(const std::string& path) const { check(lowbeam_save(handle(), path.c_str())); }

  lowbeam_engine* handle() const { return handle_.get(); }

 private:
  explicit Engine(lowbeam_engine* engine) { handle_.reset(engine); }

  static void check(lowbeam_status status) {
    if (status != LOWBEAM_OK) throw Error(status, lowbeam_last_error());
  }

  size_t find(decltype(lowbeam_find_input)* find_port, const std::string& name) const {
    size_t index = 0;
    check(find_port(handle(), name.c_str(), &index));
    return index;
  }

  std::vector<lowbeam_port> ports(decltype(lowbeam_input)* port_at) const {
    std::vector<lowbeam_port> all;
    while (const lowbeam_port* port = port_at(handle(), all.size())) all.push_back(*port);
    return all;
  }

  std::unique_ptr<lowbeam_engine, decltype(&lowbeam_free)> handle_{nullptr, lowbeam_free};
};

}  // namespace client
}  // namespace lowbeam
