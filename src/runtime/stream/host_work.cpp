// The application's own functions in a stream.

#include <utility>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "headrace/stream.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace {
namespace detail {
namespace {

// Both go to a host thread even when skipped: what a function has captured is the application's
// too, and its destructors may block.
constexpr StreamOperation::Traits host_traits = {.holds = true, .unskippable = true};

[[gnu::noinline]] trace::LabelPointer label_for(const std::string& name, const std::string& type) {
  return trace::make_label({name, type});
}

trace::Work named_work(const StreamOperation& operation, const trace::LabelPointer& unnamed) {
  const bool named = operation.extras && !operation.extras->name.empty();
  return {named ? label_for(operation.extras->name, unnamed->type) : unnamed};
}

class HostFunction final : public StreamOperation {
 public:
  explicit HostFunction(std::function<void()>&& function)
      : StreamOperation(host_traits), function_(std::move(function)) {}

  Stage start(StreamState& /*stream*/) override { return Stage::for_host; }
  void run_on_host(StreamState& /*stream*/) override {
    const std::function<void()> function = std::exchange(function_, nullptr);
    if (status.ok()) function();
  }
  std::string describe() const override { return with_name("host function"); }
  trace::Kind kind() const override { return trace::Kind::host; }
  trace::Work outline() const override {
    const auto& label = made_once([] { return trace::permanent_label("host function", "host"); });
    return named_work(*this, label);
  }

 private:
  std::function<void()> function_;
};

class Callback final : public StreamOperation {
 public:
  explicit Callback(std::function<void(const Status&)>&& function)
      : StreamOperation(host_traits), function_(std::move(function)) {}

  Stage start(StreamState& /*stream*/) override { return Stage::for_host; }
  void run_on_host(StreamState& /*stream*/) override { std::exchange(function_, nullptr)(status); }
  std::string describe() const override { return "callback"; }
  trace::Kind kind() const override { return trace::Kind::host; }
  trace::Work outline() const override {
    const auto& label = made_once([] { return trace::permanent_label("callback", "callback"); });
    return {label};
  }

 private:
  std::function<void(const Status&)> function_;
};

class NativeWork final : public StreamOperation {
 public:
  explicit NativeWork(std::function<void(NativeHandle)>&& function)
      : StreamOperation({}), function_(std::move(function)) {}

  Stage start(StreamState& stream) override {
    stream.queue()->run_native(extras ? extras->name : std::string(), function_);
    return Stage::issued;
  }
  std::string describe() const override { return with_name("native work"); }
  trace::Kind kind() const override { return trace::Kind::native; }
  trace::Work outline() const override {
    const auto& label = made_once([] { return trace::permanent_label("native work", "native"); });
    return named_work(*this, label);
  }

 private:
  const std::function<void(NativeHandle)> function_;
};

void declare(StreamOperation& operation, const WorkOptions& options, std::string_view call) {
  if (!options.name.empty()) operation.make_extras().name = options.name;
  operation.uses.reserve(options.reads.size() + options.writes.size());
  for (const Buffer& buffer : options.reads) operation.uses.emplace_back(buffer, Access::in, call);
  for (const Buffer& buffer : options.writes)
    operation.uses.emplace_back(buffer, Access::out, call);
}

}  // namespace
}  // namespace detail

void Stream::enqueue_function(std::function<void()> function, const WorkOptions* options) const {
  if (!function) reject("enqueue: the function is empty");
  auto operation = std::make_unique<detail::HostFunction>(std::move(function));
  if (options != nullptr) detail::declare(*operation, *options, "enqueue");
  state_->submit(std::move(operation));
}

void Stream::enqueue_callback(std::function<void(const Status&)> function) const {
  if (!function) reject("callback: the function is empty");
  state_->submit(std::make_unique<detail::Callback>(std::move(function)));
}

void Stream::enqueue_native(std::function<void(NativeHandle)> function,
                            const WorkOptions& options) const {
  if (!function) reject("enqueue_native: the function is empty");
  if (state_->queue() == nullptr) {
    return enqueue([function = std::move(function)] { function(nullptr); }, options);
  }
  auto operation = std::make_unique<detail::NativeWork>(std::move(function));
  detail::declare(*operation, options, "enqueue_native");
  state_->submit(std::move(operation));
}

}  // namespace headrace
