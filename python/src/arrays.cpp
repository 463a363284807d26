#include "arrays.hpp"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include "dlpack.hpp"
#include "interpreter.hpp"
#include "runtime/access.hpp"
#include "runtime/tensor_state.hpp"

namespace headrace::python {
namespace {

PyArray_Descr* as_descriptor(nb::handle type) {
  return reinterpret_cast<PyArray_Descr*>(type.ptr());
}

nb::object checked(void* object) {
  if (object == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

nb::object numpy_type_of(nb::handle type) {
  PyArray_Descr* descriptor = nullptr;
  PyArray_DescrConverter(type.ptr(), &descriptor);
  return checked(descriptor);
}

DType dtype_of(PyArray_Descr* descriptor) {
  const npy_intp size = PyDataType_ELSIZE(descriptor);
  const auto of_that_size = [size](std::initializer_list<DType> types) -> std::optional<DType> {
    for (const DType type : types) {
      if (static_cast<npy_intp>(size_of(type)) == size) return type;
    }
    return {};
  };
  const int number = descriptor->type_num;
  std::optional<DType> dtype;
  if (PyTypeNum_ISBOOL(number)) {
    dtype = DType::boolean;
  } else if (PyTypeNum_ISSIGNED(number)) {
    dtype = of_that_size({DType::i8, DType::i16, DType::i32, DType::i64});
  } else if (PyTypeNum_ISUNSIGNED(number)) {
    dtype = of_that_size({DType::u8, DType::u16, DType::u32, DType::u64});
  } else if (PyTypeNum_ISFLOAT(number)) {
    dtype = of_that_size({DType::f16, DType::f32, DType::f64});
  } else if (nb::handle(descriptor->typeobj).attr("__name__").equal(nb::str("bfloat16"))) {
    dtype = of_that_size({DType::bf16});
  }
  if (dtype) return *dtype;
  const nb::str name(nb::handle(reinterpret_cast<PyObject*>(descriptor)));
  throw Error(ErrorCode::unsupported,
              std::string("NumPy's ") + name.c_str() +
                  " is not a type of tensor: those are bool, the integers, float16, bfloat16, "
                  "float32 and float64");
}

Shape shape_of_array(PyArrayObject* array) {
  Shape shape;
  shape.assign(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
  return shape;
}

std::span<PyObject*> objects_in(nb::handle dense) {
  auto* const array = reinterpret_cast<PyArrayObject*>(dense.ptr());
  return {static_cast<PyObject**>(PyArray_DATA(array)),
          static_cast<std::size_t>(PyArray_SIZE(array))};
}

Tensor from_array(nb::handle object, Sharing sharing) {
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  const DType dtype = dtype_of(PyArray_DESCR(array));
  nb::object copy;
  const bool dense = PyArray_ISCARRAY_RO(array);
  if (!dense || (sharing != Sharing::read && !PyArray_ISWRITEABLE(array))) {
    if (sharing == Sharing::write) {
      throw Error(ErrorCode::invalid_argument,
                  "an array that is to be filled must be writeable, C-contiguous, aligned and of "
                  "this machine's byte order");
    }
    copy = checked(PyArray_FromArray(array, as_descriptor(to_numpy_dtype(dtype).release()),
                                     NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY));
    object = copy;
    array = reinterpret_cast<PyArrayObject*>(copy.ptr());
  }
  Shape shape = shape_of_array(array);
  const std::size_t bytes = shape.element_count() * size_of(dtype);
  void* const data = bytes == 0 ? nullptr : PyArray_DATA(array);
  return Tensor::wrap(wrap_host_memory(data, bytes, Held(object).owner()), dtype, std::move(shape));
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

DType to_dtype(nb::handle type) {
  if (nb::isinstance<DType>(type)) return nb::cast<DType>(type);
  // "i8" means 8 bits here, and 8 bytes to NumPy.
  if (nb::isinstance<nb::str>(type) || type.is_none()) {
    throw nb::type_error("expected a type such as headrace.DType.f32 or numpy.float32");
  }
  return dtype_of(as_descriptor(numpy_type_of(type)));
}

nb::object to_numpy_dtype(DType dtype) {
  if (dtype == DType::bf16) return numpy_type_of(imported("headrace._arrays", "bfloat16")());
  constexpr std::pair<DType, int> numbers[] = {
      {DType::boolean, NPY_BOOL}, {DType::i8, NPY_INT8},     {DType::i16, NPY_INT16},
      {DType::i32, NPY_INT32},    {DType::i64, NPY_INT64},   {DType::u8, NPY_UINT8},
      {DType::u16, NPY_UINT16},   {DType::u32, NPY_UINT32},  {DType::u64, NPY_UINT64},
      {DType::f16, NPY_FLOAT16},  {DType::f32, NPY_FLOAT32}, {DType::f64, NPY_FLOAT64}};
  for (const auto& [each, number] : numbers) {
    if (each == dtype) return checked(PyArray_DescrFromType(number));
  }
  throw Error(ErrorCode::unsupported, "NumPy has no type for " + std::string(to_string(dtype)));
}

bool is_array(nb::handle object) { return PyArray_Check(object.ptr()); }

Tensor to_tensor(nb::handle object, Sharing sharing, const Stream* stream,
                 std::optional<DType> plain_type) {
  if (is_array(object)) return from_array(object, sharing);
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  if (nb::hasattr(object, "__dlpack__")) return from_dlpack(object, sharing, stream);
  if (sharing == Sharing::write) {
    throw nb::type_error("only a Tensor, an array or an object with __dlpack__ can be filled");
  }
  PyArray_Descr* const type =
      plain_type ? as_descriptor(to_numpy_dtype(*plain_type).release()) : nullptr;
  return from_array(checked(PyArray_FromAny(object.ptr(), type, 0, 0, 0, nullptr)), sharing);
}

bool wait_for_tensor(const Tensor& tensor, Timeout limit) {
  if (tensor.ready()) return tensor.wait_for(limit);
  return wait_interruptibly([&](Timeout slice) { return tensor.wait_for(slice); }, limit);
}

Tensor placed(const Tensor& tensor) {
  detail::TensorState& state = detail::TensorState::of(tensor);
  if (!state.placed() && state.is_promised()) {
    const WithoutGil unlocked;
    state.place_if_promised();
  }
  if (!state.placed()) wait_for_tensor(tensor);
  return tensor;
}

Tensor shaped(const Tensor& tensor) {
  if (!detail::TensorState::of(tensor).has_shape()) wait_for_tensor(tensor);
  return tensor;
}

Tensor to_host(const Tensor& tensor) {
  wait_for_tensor(tensor);
  if (tensor.buffer().host_accessible()) return tensor;
  const WithoutGil unlocked;
  return tensor.to_host();
}

Array to_array(const Tensor& tensor) {
  const Tensor host = to_host(tensor);
  const Shape& shape = host.shape();
  auto memory = std::make_unique<Buffer>(host.buffer());
  static_assert(sizeof(npy_intp) == sizeof(std::int64_t));
  const nb::object array = checked(PyArray_NewFromDescr(
      &PyArray_Type, as_descriptor(to_numpy_dtype(host.dtype()).release()),
      static_cast<int>(shape.size()), reinterpret_cast<const npy_intp*>(shape.data()), nullptr,
      host_address(*memory), NPY_ARRAY_CARRAY, nullptr));
  nb::capsule owner(memory.release(),
                    [](void* buffer) noexcept { delete static_cast<Buffer*>(buffer); });
  if (PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr()) <
      0) {
    throw nb::python_error();
  }
  return array;
}

Array make_objects(const Shape& shape, const std::function<nb::object(std::size_t)>& element) {
  const nb::object array = checked(PyArray_SimpleNew(
      static_cast<int>(shape.size()), reinterpret_cast<const npy_intp*>(shape.data()), NPY_OBJECT));
  // NumPy starts them as null.
  for (std::size_t index = 0; PyObject * &slot : objects_in(array))
    slot = element(index++).release().ptr();
  return array;
}

bool holds_objects(nb::handle object) {
  if (!is_array(object)) return false;
  const int number = PyArray_TYPE(reinterpret_cast<PyArrayObject*>(object.ptr()));
  return number == NPY_OBJECT || number == NPY_VSTRING || PyTypeNum_ISSTRING(number);
}

Shape visit_objects(nb::handle object, const std::function<void(nb::handle)>& visit) {
  // A copy, since `visit` may run code that changes the original.
  const nb::object copy =
      checked(PyArray_FromAny(object.ptr(), PyArray_DescrFromType(NPY_OBJECT), 0, 0,
                              NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY, nullptr));
  for (PyObject* const each : objects_in(copy)) visit(each != nullptr ? each : Py_None);
  return shape_of_array(reinterpret_cast<PyArrayObject*>(copy.ptr()));
}

}  // namespace headrace::python
