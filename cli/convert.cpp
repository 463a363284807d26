#include "convert.hpp"

#include <cmath>
#include <limits>
#include <optional>

#include "base/dispatch.hpp"
#include "base/fail.hpp"

namespace headrace::cli {
namespace {

/// Any element. An integer is `rounded + rest`, since a double may lack its last digits.
struct Number {
  double rounded = 0;
  std::int64_t rest = 0;

  bool operator==(const Number&) const = default;
};

template <class T>
Number number_of(T element) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    __extension__ using Wide = __int128;
    const auto rounded = static_cast<double>(element);
    return {rounded, static_cast<std::int64_t>(Wide{element} - static_cast<Wide>(rounded))};
  } else {
    using Plain = std::conditional_t<std::is_arithmetic_v<T>, double, float>;
    return {static_cast<Plain>(element)};
  }
}

template <class T>
std::optional<T> element_of(const Number& number, bool may_round) {
  if constexpr (std::is_integral_v<T>) {
    __extension__ using Wide = __int128;
    if (!(std::abs(number.rounded) <= 0x1p64) || std::trunc(number.rounded) != number.rounded)
      return {};
    const Wide whole = static_cast<Wide>(number.rounded) + number.rest;
    if (whole < std::numeric_limits<T>::min() || whole > std::numeric_limits<T>::max()) return {};
    return static_cast<T>(whole);
  } else {
    const auto element = static_cast<T>(number.rounded);
    const Number back = number_of(element);
    const bool fits =
        may_round ? std::isinf(back.rounded) == std::isinf(number.rounded) : back == number;
    return fits ? std::optional(element) : std::nullopt;
  }
}

// Reading and writing are chosen apart, so that there is no loop for each pair of types.
using Reader = Number (*)(const std::byte* elements, std::size_t index);

Reader reader_for(DType dtype) {
  return dispatch(dtype, []<class T>(std::type_identity<T>) -> Reader {
    return [](const std::byte* elements, std::size_t index) {
      return number_of(reinterpret_cast<const T*>(elements)[index]);
    };
  });
}

[[noreturn]] void refuse_element(const Tensor& tensor, std::size_t index, DType dtype) {
  const std::string text = dispatch(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    using Shown = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
    return fmt::format("{}", static_cast<Shown>(tensor.span<T>()[index]));
  });
  reject("element {} is {}, which {} cannot hold", index, text, to_string(dtype));
}

}  // namespace

Tensor convert(const Tensor& tensor, DType dtype) {
  const Reader read = reader_for(tensor.dtype());
  const std::byte* const source = tensor.bytes().data();
  const bool may_round = is_floating(tensor.dtype());
  Tensor result = Tensor::zeros(dtype, tensor.shape());
  dispatch(dtype, [&]<class T>(std::type_identity<T>) {
    for (std::size_t index = 0; T & element : result.span<T>()) {
      const std::optional<T> converted = element_of<T>(read(source, index), may_round);
      if (!converted) refuse_element(tensor, index, dtype);
      element = *converted;
      ++index;
    }
  });
  return result;
}

}  // namespace headrace::cli
