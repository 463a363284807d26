#include "graph/operands.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "graph/program.hpp"

namespace headrace::ir {

const Type& Operands::operator[](std::size_t index) const {
  if (!has(index)) reject("operand {} is missing", index + 1);
  return program_[ids_[index]].type;
}

bool Operands::ranked() const {
  return std::ranges::all_of(ids_,
                             [&](ValueId id) { return id == absent || program_[id].type.ranked; });
}

bool Operands::sized() const {
  return std::ranges::all_of(
      ids_, [&](ValueId id) { return id == absent || program_[id].type.is_static(); });
}

bool Operands::is_constant(std::size_t index) const { return program_[ids_[index]].is<Constant>(); }

const std::vector<Type>& Operands::results(std::size_t index) const {
  return program_[ids_[index]].results;
}

std::optional<Indices> Operands::integers(std::size_t index) const {
  const Type& type = (*this)[index];
  if (!is_integer(type.dtype) || type.rank() > 1) {
    reject("operand {} must be a list of integers, but is {} {}", index + 1, to_string(type.dtype),
           describe_sizes(type.sizes));
  }
  return program_.integers(ids_[index]);
}

std::optional<double> Operands::scalar(std::size_t index) const {
  const Type& type = (*this)[index];
  if (differ(type.element_count(), 1)) {
    reject("operand {} must be one value, but has shape {}", index + 1, describe_sizes(type.sizes));
  }
  return program_.scalar(ids_[index]);
}

DType Operands::common_dtype(std::size_t first, std::size_t end) const {
  const DType dtype = (*this)[first].dtype;
  for (std::size_t index = first + 1; index < end; ++index) {
    if (has(index) && (*this)[index].dtype != dtype) {
      reject("types differ: {} and {}", to_string(dtype), to_string((*this)[index].dtype));
    }
  }
  return dtype;
}

void Operands::require_floating() const {
  const DType dtype = (*this)[0].dtype;
  if (!is_floating(dtype)) reject("expected a floating-point type, got {}", to_string(dtype));
}

void Operands::require_number() const {
  if ((*this)[0].dtype == DType::boolean) reject("expected numbers, got bool");
}

}  // namespace headrace::ir
