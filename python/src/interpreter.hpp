#pragma once

// The rules between the library's threads and the interpreter: who holds the GIL, who may drop a
// reference, and what happens at exit.

#include <functional>
#include <memory>

#include "binding.hpp"

namespace headrace::python {

/// Lets other Python threads run. No Python object may be touched while it lives.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

/// For a constructor or a function that gives a handle which may own a model's weights. Freeing
/// those is slow and yields, so the object keeps a second handle, which it drops without the GIL.
template <class Handle>
struct DroppedWithoutGil {
  static void precall(PyObject** /*arguments*/, std::size_t /*count*/, void* /*cleanup*/) {}
  static void postcall(PyObject** arguments, std::size_t /*count*/, nb::handle result) {
    if (!result) return;
    const nb::handle object = result.is_none() ? arguments[0] : result;
    nb::keep_alive_cb(object, new Handle(*nb::inst_ptr<Handle>(object)), [](void* last) noexcept {
      const WithoutGil unlocked;
      delete static_cast<Handle*>(last);
    });
  }
};
template <class Handle>
inline constexpr nb::call_policy<DroppedWithoutGil<Handle>> owns_weights;

/// Takes the GIL on any thread. Throws `cancelled` once the interpreter has begun to exit.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil();

 private:
  PyGILState_STATE state_;
};

/// Shares a resource of Python's with the library. The last owner may go on any thread and under
/// any lock, since it only queues `release` for a thread that has the GIL.
std::shared_ptr<void> release_with_gil(void* resource, void (*release)(void*));
/// Runs what is queued. The caller has the GIL.
void release_dropped();

/// A reference that is copied and dropped without the GIL.
class Held {
 public:
  Held() = default;
  explicit Held(nb::handle object);

  /// Using it needs the GIL.
  nb::handle get() const { return static_cast<PyObject*>(object_.get()); }
  const std::shared_ptr<void>& owner() const { return object_; }

 private:
  std::shared_ptr<void> object_;
};

/// Raises TypeError for what cannot be called.
Held hold_callable(nb::handle function);

/// Calls the application's function, which may still be running when the interpreter exits.
nb::object call(nb::handle function, const nb::tuple& arguments);

/// Throws it in a form that any thread may keep, and that is the same exception again in Python.
[[noreturn]] void throw_as_failure(nb::handle exception);

/// Runs `function` on a thread of the library's, and throws what Python raises in that form.
template <class Function>
auto with_gil(const Function& function) {
  const WithGil locked;
  try {
    return function();
  } catch (const nb::python_error& error) {
    throw_as_failure(error.value());
  }
}

/// The exception of a failure, or None.
Hinted<"BaseException | None"> to_exception(const Status& status);

/// Blocks until `wait_for`, which is called without the GIL, gives true; false if the limit runs
/// out first. Signal handlers run meanwhile, and what they raise ends the wait.
bool wait_interruptibly(const std::function<bool(Timeout)>& wait_for, Timeout limit = {});

/// From now on no call of Python starts on the library's threads. Waits a moment for those that
/// are under way.
void begin_exit();

}  // namespace headrace::python
