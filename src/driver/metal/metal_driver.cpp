#include "driver/metal/metal_driver.hpp"

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "driver/graph_needs.hpp"
#include "driver/metal/metal_device.hpp"
#include "driver/refusals.hpp"

namespace headrace::driver {
namespace metal {
namespace {

class SharedEvent final : public ForeignCounter {
 public:
  explicit SharedEvent(Id event) : event_(retained(event)) {}

  NativeHandle native_handle() const override { return event_.get(); }

  std::uint64_t value() const noexcept override {
    if (api_.inherited()) return 0;
    const AutoreleasePool pool;
    return api_.signaled_value(event_.get());
  }

  void raise(std::uint64_t to) noexcept override {
    if (api_.inherited()) return;
    const AutoreleasePool pool;
    if (value() < to) api_.set_signaled_value(event_.get(), to);
  }

  // A listener would need no thread, but is not sure to hear of a value that the host sets.
  void wait(std::uint64_t until, std::chrono::milliseconds limit) const noexcept override {
    const AutoreleasePool pool;
    api_.wait_for_value(event_.get(), until, limit.count());
  }

 private:
  const MetalApi& api_ = metal_api();
  const Owned event_;
};

class MetalDriver final : public Driver {
 public:
  DriverStatus status() override {
    if (!api_.problem.empty()) return {DeviceKind::metal, false, api_.problem};
    if (api_.inherited()) return status_in_forked_child(DeviceKind::metal, "Metal");
    return {DeviceKind::metal, true, R"(1 device, which "auto" does not take: ask for "metal:0")"};
  }

  std::size_t device_count() override { return status().available ? 1 : 0; }
  std::string objection_to_graphs(std::size_t index) override {
    return unmet_graph_needs(describe(index));
  }
  DeviceProperties describe(std::size_t /*index*/) override { return query_properties(); }
  std::shared_ptr<Device> open(std::size_t /*index*/) override { return device(); }

  std::shared_ptr<Device> adopt(NativeHandle handle) override {
    const AutoreleasePool pool;
    auto* const given = static_cast<Id>(handle);
    if (!api_.responds_to(given, api_.new_queue.selector)) {
      reject("Context::adopt: on Metal the handle must be an MTLDevice");
    }
    if (!device()->is(given)) reject("Context::adopt: the MTLDevice is of another GPU");
    return device();
  }

 private:
  static const std::shared_ptr<MetalDevice>& device() {
    return made_once([] { return std::make_shared<MetalDevice>(); });
  }

  const MetalApi& api_ = metal_api();
};

}  // namespace
}  // namespace metal

Driver& metal_driver() {
  return made_once([] { return metal::MetalDriver(); });
}

std::shared_ptr<ForeignCounter> adopt_shared_event(NativeHandle handle) {
  const metal::MetalApi& api = metal::metal_api();
  const metal::AutoreleasePool pool;
  auto* const event = static_cast<metal::Id>(handle);
  if (!api.responds_to(event, api.wait_for_value.selector)) {
    reject("Signal::adopt: the handle must be an MTLSharedEvent");
  }
  return std::make_shared<metal::SharedEvent>(event);
}

}  // namespace headrace::driver
