#include "kernels/gpu/device_kernels.hpp"

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/fail.hpp"
#include "base/host_pool.hpp"
#include "base/log.hpp"
#include "kernels/gpu/dialect.hpp"

namespace headrace::kernels::gpu {
namespace {

Dialect dialect_of(const driver::Device& device) {
  return device.properties().kind == DeviceKind::cuda ? Dialect::cuda : Dialect::opencl;
}

}  // namespace

Target target_of(const driver::Device& device, Precision precision) {
  const DeviceProperties& properties = device.properties();
  if (const std::string unmet = driver::unmet_graph_needs(properties); !unmet.empty()) {
    throw Error(ErrorCode::unsupported, unmet);
  }
  return {.dialect = dialect_of(device),
          .doubles = std::ranges::count(properties.supported_types, DType::f64) != 0,
          .compute_units = std::max(properties.compute_units, 1),
          .product_workspace = device.product_workspace(),
          .precision = precision};
}

DeviceKernels::DeviceKernels(std::shared_ptr<driver::Device> device)
    : device_(std::move(device)), dialect_(dialect_of(*device_)) {}

const driver::Function& DeviceKernels::function(const Source& source) {
  std::unique_lock lock(builds_mutex_);
  Build& build = builds_[&source];
  lock.unlock();
  const std::lock_guard building(build.mutex);
  if (!build.function) {
    build.function =
        device_->build(source.name, spell(source, dialect_, device_->divides_exactly()));
    log_message(LogLevel::debug, "built kernel \"{}\" for {}", source.name,
                device_->properties().id);
  }
  return *build.function;
}

void DeviceKernels::build(std::vector<const Source*> sources) {
  struct Work {
    std::vector<const Source*> sources;
    std::atomic<std::size_t> next = 0;
  };
  std::ranges::sort(sources);
  sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
  const auto work = std::make_shared<Work>();
  {
    const std::lock_guard lock(builds_mutex_);
    std::ranges::copy_if(sources, std::back_inserter(work->sources),
                         [this](const Source* source) { return !builds_.contains(source); });
  }
  const auto take_turns = [self = shared_from_this(), work] {
    try {
      for (std::size_t index = 0; (index = work->next++) < work->sources.size();) {
        self->function(*work->sources[index]);
      }
    } catch (const Error&) {
      work->next = work->sources.size();  // The last loop below meets the error again, and throws.
    }
  };
  const std::size_t threads =
      std::min<std::size_t>(work->sources.size(), std::thread::hardware_concurrency());
  for (std::size_t helper = 1; helper < threads; ++helper) {
    post_to_host(continuation_priority, take_turns);
  }
  take_turns();
  for (const Source* source : sources) function(*source);
}

std::unique_ptr<driver::Product> DeviceKernels::product(const driver::ProductShape& shape) {
  std::unique_lock lock(library_mutex_);
  if (!library_works_.contains(shape.precision)) {
    try {
      check_library(*this, shape.precision);
      library_works_[shape.precision] = true;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::device_lost) throw;
      // A want of memory may pass, so then the next plan checks again.
      if (error.code() != ErrorCode::out_of_memory) library_works_[shape.precision] = false;
      lock.unlock();
      log_message(LogLevel::warning, "{} multiplies matrices with Headrace's own kernels: {}",
                  device_->properties().id, error.what());
      return nullptr;
    }
  }
  const bool works = library_works_[shape.precision];
  lock.unlock();
  return works ? device_->prepare_product(shape) : nullptr;
}

}  // namespace headrace::kernels::gpu
