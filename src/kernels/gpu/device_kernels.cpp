#include "kernels/gpu/device_kernels.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/parallel.hpp"

namespace headrace::kernels::gpu {
namespace {

// CUDA's limit for arrays whose size is in the code.
constexpr std::size_t most_static_shared_bytes = 48 << 10;

}  // namespace

bool has_tensor_cores(const DeviceProperties& device) {
  return device.kind == DeviceKind::cuda && std::stoi(device.compute_capability.value_or("0")) >= 8;
}

EmitTarget target_of(const driver::Device& device, Precision precision) {
  // bf16 and int8 are the CPU's precisions. A GPU takes the nearest that is at least as exact.
  if (precision == Precision::bf16) precision = Precision::tf32;
  if (precision == Precision::int8) precision = Precision::full;
  const DeviceProperties& properties = device.properties();
  if (const std::string unmet = driver::unmet_graph_needs(properties); !unmet.empty()) {
    throw Error(ErrorCode::unsupported, unmet);
  }
  return {.dialect = &dialect_of(properties.kind),
          .doubles = std::ranges::count(properties.supported_types, DType::f64) != 0,
          .compute_units = std::max(properties.compute_units, 1),
          .library_workspace = device.library_workspace(),
          .precision = precision,
          .shared_bytes =
              std::min(properties.shared_memory_per_block.value_or(driver::graph_shared_bytes),
                       most_static_shared_bytes),
          .tensor_cores = has_tensor_cores(properties),
          .dynamic_shared_bytes = properties.shared_memory_per_block.value_or(0),
          .processor = device.is_processor()};
}

DeviceKernels::DeviceKernels(std::shared_ptr<driver::Device> device)
    : device_(std::move(device)), dialect_(dialect_of(device_->properties().kind)) {}

DeviceKernels::Build& DeviceKernels::build_of(const Source& source) {
  const std::lock_guard lock(builds_mutex_);
  return builds_[&source];
}

const driver::Function& DeviceKernels::function(const Source& source) {
  Build& build = build_of(source);
  const std::lock_guard building(build.mutex);
  if (!build.function) {
    build.function =
        device_->build(source.name, spell(source.text, dialect_, device_->divides_exactly()));
    log_message(LogLevel::debug, "built kernel \"{}\" for {}", source.name,
                device_->properties().id);
  }
  return *build.function;
}

void DeviceKernels::build_ahead(std::vector<const Source*> sources,
                                const std::function<void()>& checkpoint) {
  std::ranges::sort(sources);
  sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
  {
    const std::lock_guard lock(builds_mutex_);
    std::erase_if(sources, [this](const Source* source) { return builds_.contains(source); });
  }
  const auto build = [&](std::size_t index, std::size_t thread) {
    try {
      function(*sources[index]);
    } catch (const Error& error) {
      log_message(LogLevel::debug, "a kernel could not be built ahead: {}", error.what());
    }
    if (thread == 0) checkpoint();
  };
  // A compiler, unlike a disk, keeps every core busy.
  parallel_for(sources.size(), 0, build, sources.size());
}

}  // namespace headrace::kernels::gpu
