#include "graph/ops/quantized.hpp"

namespace headrace::ir {

Type IntegerProduct::infer(const Operands& operands) const {
  return is_matmul ? product_type(operands[0], operands[1], requantization.result)
                   : convolution.result_type(operands, requantization.result);
}

Type BlockProduct::infer(const Operands& operands) const {
  return product_type(operands[0], {DType::f32, {k, operands[1].sizes[0]}}, DType::f32);
}

Type BytePool::infer(const Operands& operands) const {
  return pool.result_type(operands[0], pool.kind == Pool::Kind::max ? DType::u8 : DType::f32);
}

}  // namespace headrace::ir
