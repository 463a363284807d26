#pragma once

#include "headrace/future.hpp"
#include "interpreter.hpp"

namespace headrace::python {

/// Makes the Python object of a result. Only calling it needs the GIL.
using LazyObject = std::function<nb::object()>;

/// Python's `Future`: any of the library's, without its type.
class AnyFuture {
 public:
  /// `convert` takes the result, with the GIL.
  template <class T, class Convert>
  AnyFuture(const Future<T>& future, const Convert& convert)
      : core_(std::make_shared<Future<T>>(future), &future.core()),
        value_([future, convert = std::decay_t<Convert>(convert)]() -> nb::object {
          return convert(future.get());
        }) {}
  AnyFuture(const Future<void>& future);
  AnyFuture(const Future<LazyObject>& future);

  bool done() const { return core_->poll(); }
  bool wait_for(Timeout limit) const;
  void cancel() const { core_->cancel(); }
  /// These wait, and throw `timeout` if the limit runs out.
  Status outcome(Timeout limit) const;
  nb::object result(Timeout limit = {}) const;
  /// As `result`, for a caller that keeps no future: an interrupt cancels the work.
  nb::object result_or_cancel() const;

  /// Runs `function` on a host thread once done.
  void when_done(std::function<void()> function) const;
  /// The same outcome, for the library to wait for.
  Future<LazyObject> typed() const;

 private:
  std::shared_ptr<detail::FutureCore> core_;
  LazyObject value_;
};

/// A future that signatures show with the type of its result.
template <class Result>
using FutureOf = nb::typed<AnyFuture, Result>;
using VoidFuture = FutureOf<Hinted<"None">>;

/// What the application's function returned, as a future: its own, if it returned one.
Future<LazyObject> as_future(nb::handle returned);

/// What `__await__` gives for an object of Python's `Future`.
nb::object await_future(nb::handle future);

}  // namespace headrace::python
