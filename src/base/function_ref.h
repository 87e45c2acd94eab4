#pragma once

namespace lowbeam {

template <class Signature>
class FunctionRef;

/// A non-owning reference to a callable, for parameters. Unlike `std::function`, it never allocates.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)  // NOLINT(google-explicit-constructor)
      : callable_(&callable),
        call_([](const void* erased, Args... args) { return (*static_cast<const Callable*>(erased))(args...); }) {}

  Result operator()(Args... args) const { return call_(callable_, args...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace lowbeam
