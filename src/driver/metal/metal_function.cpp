#include "driver/metal/metal_function.hpp"

#include <algorithm>
#include <utility>

#include "base/division.hpp"
#include "base/fail.hpp"
#include "driver/exit.hpp"
#include "driver/refusals.hpp"

namespace headrace::driver::metal {
namespace {

constexpr std::size_t buffer_slots = 31;
// Threadgroup memory comes in multiples of this, and never in none.
constexpr std::size_t shared_granule = 16;

Owned compile_options(const MetalApi& api) {
  Owned options(api.init(api.alloc(api.find_class("MTLCompileOptions"))));
  if (!options) fail(ErrorCode::out_of_memory, "Metal could not make the options of its compiler");
  api.set_language(options.get(), MTLLanguageVersion::_3_1);
  // By default the compiler assumes that there is no NaN and no infinity. macOS 15 has split that
  // one switch in two.
  if (api.responds_to(options.get(), api.set_math_mode.selector)) {
    api.set_math_mode(options.get(), MTLMathMode::Safe);
    api.set_math_functions(options.get(), MTLMathFloatingPointFunctions::Precise);
  } else {
    api.set_fast_math(options.get(), false);
  }
  return options;
}

MTLSize size_of(const Dim3& extent) { return {extent.x, extent.y, extent.z}; }

}  // namespace

// The system keeps what it compiles, so Headrace's kernel cache is not needed.
Owned compile_library(const std::string& kernel, const std::string& source) {
  const MetalApi& api = metal_api();
  const ExitDelay delay;
  refuse_if_exiting();
  const AutoreleasePool pool;
  Id text = api.string(source);
  if (text == nullptr) fail(ErrorCode::build_failed, "kernel \"{}\" is not UTF-8 text", kernel);
  Id failure = nullptr;  // A library that has only warnings sets it too.
  Owned library(api.new_library(api.device, text, compile_options(api).get(), &failure));
  if (!library) {
    fail(ErrorCode::build_failed, "kernel \"{}\" does not compile for Metal:\n{}", kernel,
         api.describe(failure));
  }
  return library;
}

MetalFunction::MetalFunction(const Owned& library, std::string name) : name_(std::move(name)) {
  const MetalApi& api = metal_api();
  const ExitDelay delay;
  refuse_if_exiting();
  const AutoreleasePool pool;
  Id text = api.string(name_);
  const Owned function(text != nullptr ? api.new_function(library.get(), text) : nullptr);
  if (!function || api.function_type(function.get()) != MTLFunctionType::Kernel) {
    fail(ErrorCode::build_failed, "kernel \"{}\": its Metal source has no kernel of that name",
         name_);
  }
  Id reflection = nullptr, failure = nullptr;
  pipeline_.reset(api.new_pipeline(api.device, function.get(), MTLPipelineOption::BindingInfo,
                                   &reflection, &failure));
  if (!pipeline_ || reflection == nullptr) {
    fail(ErrorCode::build_failed, "kernel \"{}\" could not be built for this GPU: {}", name_,
         api.describe(failure));
  }
  read_bindings(reflection);
  max_threads_ = api.max_threads(pipeline_.get());
  const std::size_t limit = api.max_group_memory(api.device);
  const std::size_t fixed = std::min<std::size_t>(api.static_group_memory(pipeline_.get()), limit);
  max_shared_bytes_ = (limit - fixed) / shared_granule * shared_granule;
}

void MetalFunction::read_bindings(Id reflection) {
  const MetalApi& api = metal_api();
  Id bindings = api.bindings(reflection);
  for (NSUInteger each = 0, count = api.count(bindings); each < count; ++each) {
    Id binding = api.object_at(bindings, each);
    if (!api.is_used(binding)) continue;
    const MTLBindingType type = api.binding_type(binding);
    if (type == MTLBindingType::Buffer) {
      parameters_.push_back({api.binding_index(binding), api.data_size(binding),
                             std::max<NSUInteger>(api.data_alignment(binding), 1),
                             api.binding_access(binding) != MTLBindingAccess::ReadOnly});
    } else if (type == MTLBindingType::ThreadgroupMemory && api.binding_index(binding) == 0) {
      takes_shared_memory_ = true;
    } else {
      fail(ErrorCode::build_failed,
           "kernel \"{}\" has a parameter that a launch cannot give: only [[buffer(n)]] and "
           "[[threadgroup(0)]] can be",
           name_);
    }
  }
}

void MetalFunction::check(const LaunchShape& shape,
                          std::span<const detail::BoundArgument> arguments) const {
  check_block_limits(name_, shape, max_threads_, max_shared_bytes_);
  if (arguments.size() > buffer_slots) {
    reject("kernel \"{}\": Metal takes {} arguments, got {}; put the scalars into a struct", name_,
           buffer_slots, arguments.size());
  }
  for (const Parameter& parameter : parameters_) {
    if (parameter.index >= arguments.size()) {
      reject("kernel \"{}\" uses [[buffer({})]], but got {} arguments", name_, parameter.index,
             arguments.size());
    }
    check(parameter, arguments[parameter.index]);
  }
}

void MetalFunction::check(const Parameter& parameter, const detail::BoundArgument& argument) const {
  if (argument.scalar_size != 0) {
    if (parameter.written) {
      reject("kernel \"{}\" takes a buffer as argument {}, got a scalar", name_, parameter.index);
    }
    if (argument.scalar_size != parameter.size) {
      reject("kernel \"{}\" takes {} bytes as argument {}, got {}", name_, parameter.size,
             parameter.index, argument.scalar_size);
    }
    return;
  }
  const Region& region = argument.region;
  if (region.size == 0) return;
  if (const std::size_t past = region.offset % parameter.alignment; past != 0) {
    reject("kernel \"{}\": argument {} must start on a multiple of {} bytes, but is {} past one",
           name_, parameter.index, parameter.alignment, past);
  }
  if (region.memory->size - region.offset < parameter.size) {
    reject("kernel \"{}\" takes at least {} bytes as argument {}, got {}", name_, parameter.size,
           parameter.index, region.size);
  }
}

void MetalFunction::encode(Id encoder, const LaunchShape& shape,
                           std::span<const detail::BoundArgument> arguments, Id spare) const {
  const MetalApi& api = metal_api();
  api.set_pipeline(encoder, pipeline_.get());
  for (const Parameter& parameter : parameters_) {
    const detail::BoundArgument& argument = arguments[parameter.index];
    const Region& region = argument.region;
    if (argument.scalar_size != 0) {
      api.set_bytes(encoder, argument.scalar_data(), argument.scalar_size, parameter.index);
    } else if (region.size == 0) {
      api.set_buffer(encoder, spare, 0, parameter.index);
    } else {
      api.set_buffer(encoder, static_cast<Id>(region.memory->handle), region.offset,
                     parameter.index);
    }
  }
  if (takes_shared_memory_) {
    const auto bytes = static_cast<std::int64_t>(std::max<std::size_t>(shape.shared_bytes, 1));
    api.set_group_memory(encoder, round_up(bytes, shared_granule), 0);
  }
  api.dispatch(encoder, size_of(shape.grid), size_of(shape.block));
}

}  // namespace headrace::driver::metal
