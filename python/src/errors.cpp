// Failures cross between the library and Python, in both directions.

#include "interpreter.hpp"

namespace headrace::python {
namespace {

/// An exception of Python's. It has the code of a `headrace.Error`, so that retries see that.
class Raised : public Error {
 public:
  Raised(ErrorCode code, const std::string& message, nb::handle exception)
      : Error(code, message), exception_(exception) {}

  nb::handle exception() const { return exception_.get(); }

 private:
  Held exception_;
};

void translate(const std::exception_ptr& failure, void* /*payload*/) {
  nb::object exception;
  try {
    std::rethrow_exception(failure);
  } catch (const Raised& raised) {
    exception = nb::borrow(raised.exception());
  } catch (const Error& error) {
    exception = imported("headrace.errors", "_from_library")(static_cast<int>(error.code()),
                                                             nb::bytes(error.what()));
  }
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

}  // namespace

void throw_as_failure(nb::handle exception) {
  const nb::object description = imported("headrace.errors", "_for_library")(exception);
  throw Raised(static_cast<ErrorCode>(nb::cast<int>(description[0])),
               nb::cast<std::string>(description[1]), exception);
}

Hinted<"BaseException | None"> to_exception(const Status& status) {
  if (status.ok()) return nb::object(nb::none());
  try {
    translate(status.exception(), nullptr);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (...) {
    PyErr_SetString(PyExc_RuntimeError, status.message().c_str());
  }
  return nb::borrow(nb::python_error().value());
}

void bind_errors(nb::module_& /*module*/) { nb::register_exception_translator(translate); }

}  // namespace headrace::python
