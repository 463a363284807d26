// Streams, and the buffers, events and signals that their operations take.

#include <cstring>

#include "arrays.hpp"
#include "base/fail.hpp"
#include "future.hpp"
#include "headrace/context.hpp"
#include "runtime/access.hpp"
#include "runtime/handles.hpp"
#include "waits.hpp"

namespace headrace::python {
namespace {

using Integer = Hinted<"typing.SupportsIndex">;

void check_bits(int bits) {
  if (bits != 32 && bits != 64) reject("a value in a buffer has 32 or 64 bits, not {}", bits);
}

/// Calls `use` with the number, signed or not, as an unsigned integer of so many bits.
template <class Use>
void with_word(nb::handle value, int bits, const Use& use) {
  check_bits(bits);
  const nb::object number = nb::steal(PyNumber_Index(value.ptr()));
  if (!number) throw nb::python_error();
  const nb::object count = nb::int_(1) << nb::int_(bits);
  if (number >= count || number < -(count >> nb::int_(1))) {
    reject("{} does not fit in {} bits", nb::str(number).c_str(), bits);
  }
  const std::uint64_t word = PyLong_AsUnsignedLongLongMask(number.ptr());
  bits == 32 ? use(static_cast<std::uint32_t>(word)) : use(word);
}

void fill(const Stream& self, const Buffer& buffer, const Hinted<"float | numpy.generic">& value,
          const DTypeLike& dtype) {
  if (dtype.is_none() && !nb::hasattr(value, "dtype")) {
    throw nb::type_error("fill needs the value's type: give a dtype, or a scalar of NumPy's");
  }
  const nb::object type = dtype.is_none() ? nb::none() : to_numpy_dtype(to_dtype(dtype));
  const Tensor scalar = to_tensor(imported("numpy", "array")(value, type), Sharing::read);
  if (scalar.element_count() != 1) reject("fill takes one value, not {}", scalar.element_count());
  const auto fill_as = [&](auto pattern) {
    std::memcpy(&pattern, scalar.bytes().data(), sizeof(pattern));
    self.fill(buffer, pattern);
  };
  switch (scalar.size_in_bytes()) {
    case 1:
      return fill_as(std::uint8_t());
    case 2:
      return fill_as(std::uint16_t());
    case 4:
      return fill_as(std::uint32_t());
    default:
      return fill_as(std::uint64_t());
  }
}

void upload(const Stream& self, const Buffer& buffer,
            const Hinted<"headrace.typing.TensorLike | bytes">& data) {
  nb::object array = data;
  if (nb::isinstance<nb::bytes>(data)) array = imported("numpy", "frombuffer")(data, "uint8");
  const Tensor source = to_host(to_tensor(array, Sharing::read));
  const WithoutGil unlocked;
  self.upload(buffer, source.bytes());
}

Shape elements_of(const Buffer& buffer, DType dtype) {
  if (buffer.size() % size_of(dtype) != 0) {
    reject("a buffer of {} bytes does not hold a whole number of {}", buffer.size(),
           to_string(dtype));
  }
  return {buffer.size() / size_of(dtype)};
}

FutureOf<Array> download(const Stream& self, const Buffer& buffer, const DTypeLike& type) {
  const DType dtype = to_dtype(type);
  const Shape shape = elements_of(buffer, dtype);
  const auto future =
      std::make_shared<Future<std::vector<std::byte>>>(self.download<std::byte>(buffer));
  return AnyFuture(*future, [=](const std::vector<std::byte>& bytes) {
    const Buffer memory =
        wrap_host_memory(const_cast<std::byte*>(bytes.data()), bytes.size(), future);
    return to_array(Tensor::wrap(memory, dtype, shape));
  });
}

void enqueue(const Stream& self, const Hinted<"collections.abc.Callable[[], object]">& function,
             const std::string& name, const std::vector<Buffer>& reads,
             const std::vector<Buffer>& writes) {
  const Held held = hold_callable(function);
  self.enqueue([held] { with_gil([&] { call(held.get(), nb::tuple()); }); }, {name, reads, writes});
}

void callback(const Stream& self,
              const Hinted<"collections.abc.Callable[[BaseException | None], object]">& function) {
  self.callback([function = hold_callable(function)](const Status& status) {
    with_gil([&] { call(function.get(), nb::make_tuple(to_exception(status))); });
  });
}

template <class Handle>
std::size_t hash_of(const Handle& handle) {
  return std::hash<const void*>()(detail::Handles::state(handle).get());
}

void bind_buffer(nb::module_& module) {
  nb::class_<Buffer>(module, "Buffer", "Bytes on a device. Queued work keeps them alive.")
      .def_prop_ro("size", &Buffer::size)
      .def_prop_ro("context", &Buffer::context)
      .def_prop_ro("host_accessible", &Buffer::host_accessible)
      .def_prop_ro(
          "native_handle",
          [](const Buffer& self) { return reinterpret_cast<std::uintptr_t>(self.native_handle()); })
      .def_prop_ro("native_offset", &Buffer::native_offset)
      .def("slice", &Buffer::slice, "offset"_a, "size"_a)
      .def(
          "host_array",
          [](const Buffer& self, const DTypeLike& type) {
            if (!self.host_accessible())
              reject("host_array: the buffer is on {}", self.context().device());
            const DType dtype = to_dtype(type);
            return to_array(Tensor::wrap(self, dtype, elements_of(self, dtype)));
          },
          "dtype"_a = DType::u8, "An array over CPU or pinned memory. Use it in stream order.")
      .def(
          "store_value",
          [](const Buffer& self, const Integer& value, int bits) {
            with_word(value, bits, [&](auto word) {
              const WithoutGil unlocked;
              self.store_value(word);
            });
          },
          "value"_a, nb::kw_only(), "bits"_a = 32, "Writes now, and checks the waits parked there.")
      .def(
          "load_value",
          [](const Buffer& self, int bits) -> std::uint64_t {
            check_bits(bits);
            return bits == 32 ? self.load_value<std::uint32_t>() : self.load_value<std::uint64_t>();
          },
          nb::kw_only(), "bits"_a = 32, nb::call_guard<WithoutGil>(), "Reads now, as unsigned.")
      .def("__repr__", [](const Buffer& self) {
        return fmt::format("<Buffer of {} bytes on {}>", self.size(), self.context().device());
      });
}

void bind_events(nb::module_& module) {
  static constexpr auto synchronize_for = [](const Event& self, Timeout limit) {
    return wait_interruptibly([&](Timeout slice) { return self.synchronize_for(slice); }, limit);
  };
  nb::class_<Event> event(module, "Event",
                          "One point in one stream. It carries that stream's error.");
  compare_by_identity(event, &hash_of<Event>)
      .def("finished", &Event::finished)
      .def(
          "exception", [](const Event& self) { return to_exception(self.status()); },
          "None while pending.")
      .def("synchronize", [](const Event& self) { synchronize_for(self, {}); })
      .def("synchronize_for", synchronize_for, "timeout"_a)
      .def("future", [](const Event& self) -> VoidFuture { return AnyFuture(self.future()); })
      .def("elapsed_since", &Event::elapsed_since, "start"_a, "Device time, in seconds.")
      .def(
          "__await__",
          [](const Event& self) -> Hinted<"collections.abc.Generator[typing.Any, None, None]"> {
            return await_future(nb::cast(AnyFuture(self.future())));
          });

  static constexpr auto wait_for = [](const Signal& self, std::uint64_t value, Timeout limit) {
    return wait_interruptibly([&](Timeout slice) { return self.wait_for(value, slice); }, limit);
  };
  nb::class_<Signal> signal(module, "Signal",
                            "A rising counter, shared by the host and all devices.");
  compare_by_identity(signal, &hash_of<Signal>)
      .def(nb::init<std::string>(), "name"_a = "")
      .def_prop_ro("name", &Signal::name)
      .def_prop_ro("value", &Signal::value)
      .def("signal", &Signal::signal, "value"_a, nb::call_guard<WithoutGil>())
      .def(
          "wait", [](const Signal& self, std::uint64_t value) { wait_for(self, value, {}); },
          "value"_a)
      .def("wait_for", wait_for, "value"_a, "timeout"_a)
      .def(
          "future",
          [](const Signal& self, std::uint64_t value) -> VoidFuture {
            return AnyFuture(self.future(value));
          },
          "value"_a);
}

}  // namespace

void bind_streams(nb::module_& module) {
  bind_buffer(module);
  bind_events(module);
  nb::enum_<WaitCondition>(module, "WaitCondition")
      .value("greater_equal", WaitCondition::greater_equal)
      .value("equal", WaitCondition::equal)
      .value("bit_and", WaitCondition::bit_and)
      .value("bit_nor", WaitCondition::bit_nor);

  nb::class_<Stream> stream(
      module, "Stream",
      "A queue of work that runs in order. After a failure it skips later work "
      "until clear_error().");
  compare_by_identity(stream, &hash_of<Stream>)
      .def_prop_ro("context", &Stream::context)
      .def_prop_ro("name", &Stream::name)
      .def_prop_ro("priority", &Stream::priority)
      .def_prop_ro("non_blocking", &Stream::non_blocking)
      .def_prop_ro(
          "native_handle",
          [](const Stream& self) { return reinterpret_cast<std::uintptr_t>(self.native_handle()); })
      .def("allocate", &Stream::allocate, "size"_a, nb::call_guard<WithoutGil>(),
           "So many bytes of uninitialised pool memory.")
      .def("copy", &Stream::copy, "destination"_a, "source"_a, nb::call_guard<WithoutGil>())
      .def("fill", &fill, "buffer"_a, "value"_a, "dtype"_a = nb::none(),
           "Repeats a number of the given type, or a scalar of NumPy's.")
      .def("upload", &upload, "buffer"_a, "data"_a, "The data may be changed once this returns.")
      .def("download", &download, "buffer"_a, "dtype"_a = DType::u8,
           "The buffer's contents at this point of the stream.")
      .def("enqueue", &enqueue, "function"_a, nb::kw_only(), "name"_a = "", "reads"_a = nb::tuple(),
           "writes"_a = nb::tuple(),
           "Calls it on a host thread, in order. What it raises fails the stream.")
      .def("callback", &callback, "function"_a,
           "As enqueue, but it also runs after a failure, and gets that or None.")
      .def(
          "record", [](const Stream& self, bool timing) { return self.record({timing}); },
          nb::kw_only(), "timing"_a = true)
      .def("wait", nb::overload_cast<const Event&>(&Stream::wait, nb::const_), "event"_a)
      .def("wait", nb::overload_cast<const Signal&, std::uint64_t>(&Stream::wait, nb::const_),
           "signal"_a, "value"_a)
      .def("signal", &Stream::signal, "signal"_a, "value"_a)
      .def(
          "write_value",
          [](const Stream& self, const Buffer& buffer, const Integer& value, int bits,
             bool no_barrier) {
            with_word(value, bits,
                      [&](auto word) { self.write_value(buffer, word, {no_barrier}); });
          },
          "buffer"_a, "value"_a, nb::kw_only(), "bits"_a = 32, "no_barrier"_a = false)
      .def(
          "wait_value",
          [](const Stream& self, const Buffer& buffer, const Integer& value,
             WaitCondition condition, int bits, bool flush) {
            with_word(value, bits,
                      [&](auto word) { self.wait_value(buffer, word, condition, {flush}); });
          },
          "buffer"_a, "value"_a, "condition"_a = WaitCondition::greater_equal, nb::kw_only(),
          "bits"_a = 32, "flush_remote_writes"_a = false)
      .def("finished", &Stream::finished)
      .def("pending", &Stream::pending)
      .def(
          "synchronize", [](const Stream& self) { synchronize({&self, 1}, {}); },
          "Waits for the work so far, then raises the stream's error if it has one.")
      .def(
          "synchronize_for",
          [](const Stream& self, Timeout limit) { return synchronize({&self, 1}, limit); },
          "timeout"_a, "As synchronize, but False if the time runs out first.")
      .def(
          "when_room", [](const Stream& self) -> VoidFuture { return AnyFuture(self.when_room()); },
          "Done when the stream is below max_pending.")
      .def(
          "exception", [](const Stream& self) { return to_exception(self.status()); },
          "The stream's first error, or None.")
      .def("clear_error", &Stream::clear_error)
      .def("__repr__", [](const Stream& self) {
        return fmt::format("<Stream \"{}\" on {}>", self.name(), self.context().device());
      });
}

}  // namespace headrace::python
