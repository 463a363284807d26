#pragma once

#include <exception>
#include <optional>
#include <type_traits>
#include <utility>

#include "headrace/export.hpp"
#include "headrace/future.hpp"

namespace headrace {
struct OperationInfo;
}

namespace headrace::detail {

/// An operation's function and promise, without their types.
class HEADRACE_API OperationBody {
 public:
  virtual ~OperationBody() = default;

  virtual FutureCore& future() = 0;
  /// One attempt. Gives the future that the function returned, or null if it returned a result.
  virtual FutureCore* run(OperationInfo& info) = 0;
  /// Takes the result of that future, which is ready, or throws its failure.
  virtual void collect() = 0;
  virtual void succeed() = 0;
  /// It may be called while `run` is in progress.
  virtual void fail(std::exception_ptr exception) = 0;
};

template <class Function>
class TypedOperationBody final : public OperationBody {
  using Returned = std::decay_t<std::invoke_result_t<Function&, OperationInfo&>>;

 public:
  using Result = typename Awaited<Returned>::type;

  explicit TypedOperationBody(Function function) : function_(std::move(function)) {}

  Future<Result> typed_future() const { return promise_.future(); }
  FutureCore& future() override { return promise_.future().core(); }

  FutureCore* run(OperationInfo& info) override {
    if constexpr (IsFuture<Returned>) {
      awaited_ = function_(info);
      return &awaited_.core();
    } else {
      keep([&] { return function_(info); });
      return nullptr;
    }
  }
  void collect() override {
    if constexpr (IsFuture<Returned>) keep([&] { return std::move(awaited_).get(); });
  }
  void succeed() override {
    if constexpr (std::is_void_v<Result>) {
      promise_.set_value();
    } else {
      promise_.set_value(std::move(*result_));
    }
  }
  void fail(std::exception_ptr exception) override { promise_.set_exception(std::move(exception)); }

 private:
  template <class Producer>
  void keep(Producer produce) {
    if constexpr (std::is_void_v<Result>) {
      produce();
    } else {
      result_.emplace(produce());
    }
  }

  Function function_;
  const Promise<Result> promise_;
  Future<Result> awaited_;
  std::optional<std::conditional_t<std::is_void_v<Result>, Nothing, Result>> result_;
};

}  // namespace headrace::detail
