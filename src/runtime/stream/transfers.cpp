// Copies, fills, uploads and downloads.

#include <array>
#include <cstring>
#include <utility>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "driver/cpu/cpu_jobs.hpp"
#include "headrace/stream.hpp"
#include "runtime/access.hpp"
#include "runtime/context_state.hpp"
#include "runtime/event_state.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace {
namespace detail {
namespace {

// A download up to this size goes through pinned memory and is finished by whoever retires it. A
// larger one would hold that thread up, so it gets a host thread.
constexpr std::size_t max_staged_download = 256 << 10;

std::span<std::byte> host_bytes(const driver::Region& region) {
  return {region.host(), region.size};
}

enum class Transfer { copy, upload, download };

const trace::LabelPointer& label_of(Transfer transfer) {
  const auto& labels = made_once([] {
    return std::array{trace::permanent_label("copy", "copy"),
                      trace::permanent_label("upload", "upload"),
                      trace::permanent_label("download", "download")};
  });
  return labels[static_cast<std::size_t>(transfer)];
}

class Copy : public StreamOperation {
 public:
  Copy(Transfer transfer, Use to, Use from, Traits traits = {})
      : StreamOperation(traits), label_(label_of(transfer)) {
    const std::string& name = label_->name;
    if (to.size < from.size) {
      reject("{}: {} bytes do not fit in a buffer of {} bytes", name, from.size, to.size);
    }
    to.size = from.size;
    if (&to.allocation() == &from.allocation() && to.overlaps(from.offset, from.size)) {
      reject("{}: the source (bytes {} to {}) overlaps the destination (bytes {} to {})", name,
             from.offset, from.offset + from.size, to.offset, to.offset + to.size);
    }
    to_ = to.region();
    from_ = from.region();
    uses.reserve(2);
    uses.push_back(std::move(to));
    uses.push_back(std::move(from));
  }

  Stage start(StreamState& stream) override {
    if (to_.size == 0) return Stage::issued;
    stream.context().count_bytes(to_.size);
    if (stream.queue() != nullptr) {
      return stream.queue()->try_copy(to_, from_) ? Stage::issued : Stage::for_host;
    }
    if (to_.host() == nullptr || from_.host() == nullptr) return Stage::for_host;
    if (to_.size > driver::inline_transfer_limit) {
      return stream.run_tiles(*this, driver::make_copy_job(host_bytes(to_), from_.host()));
    }
    driver::copy_bytes(host_bytes(to_), from_.host());
    return Stage::issued;
  }
  void run_on_host(StreamState& /*stream*/) override { driver::copy_blocking(to_, from_); }
  std::string describe() const override {
    return fmt::format("{} of {} bytes", label_->name, to_.size);
  }
  trace::Kind kind() const override { return trace::Kind::copy; }
  trace::Work outline() const override {
    // One memory is both read and written, where a bus carries the bytes once.
    const bool within_memory = (to_.host() == nullptr) == (from_.host() == nullptr) &&
                               to_.memory->device == from_.memory->device;
    return {label_, 0, to_.size * (within_memory ? 2 : 1)};
  }

 private:
  const trace::LabelPointer& label_;
  driver::Region to_;
  driver::Region from_;
};

class Download final : public Copy {
 public:
  /// `landing` is either `result` itself or pinned memory to pass through.
  Download(const Buffer& source, Buffer landing, std::span<std::byte> result,
           std::function<void(const Status&)> done)
      : Copy(Transfer::download, Use(landing, Access::out, "download"),
             Use(source, Access::in, "download"), {.awaited = true}),
        landing_(std::move(landing)),
        result_(result),
        done_(std::move(done)) {}

  void retire(StreamState& /*stream*/) noexcept override {
    const std::byte* const landed = landing_.host_span<std::byte>().data();
    if (status.ok() && landed != result_.data()) driver::copy_bytes(result_, landed);
    done_(status);
  }

 private:
  const Buffer landing_;
  const std::span<std::byte> result_;
  const std::function<void(const Status&)> done_;
};

class Fill final : public StreamOperation {
 public:
  Fill(Use target, std::uint64_t pattern, std::size_t width)
      : StreamOperation({}), region_(target.region()), pattern_(pattern), width_(width) {
    uses.push_back(std::move(target));
  }

  Stage start(StreamState& stream) override {
    if (region_.size == 0) return Stage::issued;
    if (stream.queue() != nullptr) {
      if (!stream.device().can_address(*region_.memory)) return Stage::for_host;
      stream.queue()->fill(region_, pattern_, width_);
    } else if (region_.size > driver::inline_transfer_limit) {
      return stream.run_tiles(*this, driver::make_fill_job(host_bytes(region_), pattern_, width_));
    } else {
      driver::fill_bytes(host_bytes(region_), pattern_, width_);
    }
    return Stage::issued;
  }
  void run_on_host(StreamState& /*stream*/) override {
    driver::fill_bytes(host_bytes(region_), pattern_, width_);
  }
  std::string describe() const override { return fmt::format("fill of {} bytes", region_.size); }
  trace::Kind kind() const override { return trace::Kind::fill; }
  trace::Work outline() const override {
    const auto& label = made_once([] { return trace::permanent_label("fill", "fill"); });
    return {label, 0, region_.size};
  }

 private:
  const driver::Region region_;
  const std::uint64_t pattern_;
  const std::size_t width_;
};

/// Host memory that the stream's device copies without blocking. It is outside the pool's limit.
Buffer allocate_staging(StreamState& stream, std::size_t bytes) {
  if (stream.queue() != nullptr) {
    ContextState& context = stream.context();
    return Allocation::from_pool(context.shared_from_this(), context.pinned_pool(), bytes, nullptr);
  }
  const std::shared_ptr<std::byte[]> heap(new std::byte[bytes]);
  return wrap_host_memory(heap.get(), bytes, heap);
}

}  // namespace
}  // namespace detail

using detail::Use;

void Stream::copy(const Buffer& destination, const Buffer& source) const {
  state_->submit(std::make_unique<detail::Copy>(detail::Transfer::copy,
                                                Use(destination, Access::out, "copy"),
                                                Use(source, Access::in, "copy")));
}

void Stream::fill_bytes(const Buffer& buffer, const void* pattern, std::size_t width) const {
  Use target(buffer, Access::out, "fill");
  target.require_addressable(state_->device(), "fill");
  if (target.size % width != 0 || target.misalignment(width) != 0) {
    reject("fill: {} bytes at offset {} are not whole, aligned values of {} bytes", target.size,
           target.offset, width);
  }
  std::uint64_t word = 0;
  std::memcpy(&word, pattern, width);
  state_->submit(std::make_unique<detail::Fill>(std::move(target), word, width));
}

void Stream::upload_bytes(const Buffer& buffer, std::span<const std::byte> bytes) const {
  Use target(buffer, Access::out, "upload");
  const Buffer staging = detail::allocate_staging(*state_, bytes.size());
  auto copy = std::make_unique<detail::Copy>(detail::Transfer::upload, std::move(target),
                                             Use(staging, Access::in, "upload"));
  driver::copy_bytes(staging.host_span<std::byte>(), bytes.data());
  state_->submit(std::move(copy));
}

void Stream::download_bytes(const Buffer& buffer, std::span<std::byte> bytes,
                            detail::FutureCore& future,
                            std::function<void(const Status&)> done) const {
  if (bytes.size() != buffer.size()) {
    reject("download: a buffer of {} bytes is not a whole number of elements of this type",
           buffer.size());
  }
  const bool staged = state_->queue() != nullptr && !buffer.host_accessible() &&
                      bytes.size() <= detail::max_staged_download;
  Buffer landing = staged ? detail::allocate_staging(*state_, bytes.size())
                          : wrap_host_memory(bytes.data(), bytes.size(), {});
  const std::uint64_t sequence = state_->submit(
      std::make_unique<detail::Download>(buffer, std::move(landing), bytes, std::move(done)));
  detail::observe_point(future, {state_->progress(), sequence});
}

}  // namespace headrace
