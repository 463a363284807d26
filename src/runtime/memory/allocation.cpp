#include "runtime/memory/allocation.hpp"

#include <mutex>

#include "base/fail.hpp"
#include "runtime/handles.hpp"
#include "runtime/memory/pool.hpp"
#include "runtime/memory/value_watch.hpp"

namespace headrace::detail {

Allocation::Allocation() = default;
Allocation::~Allocation() = default;

Buffer Allocation::from_pool(std::shared_ptr<ContextState> context, Pool& pool, std::size_t bytes,
                             const Progress* stream) {
  auto* const allocation = new Allocation;
  Buffer buffer = Handles::buffer(allocation, bytes);
  PoolBlock* const block = pool.allocate(bytes, stream);
  allocation->context_ = std::move(context);
  allocation->pool_ = &pool;
  allocation->block_ = block;
  allocation->memory_ = block->segment;
  allocation->start_ = block->offset;
  if (!block->uses.empty()) {
    allocation->uses_ = std::exchange(block->uses, {});
    allocation->inherited_use_ = allocation->uses_.front();
  }
  return buffer;
}

Buffer Allocation::from_memory(std::shared_ptr<ContextState> context,
                               std::shared_ptr<driver::Memory> memory, bool polled) {
  auto* const allocation = new Allocation;
  allocation->context_ = std::move(context);
  allocation->memory_ = memory.get();
  allocation->unpooled_ = std::move(memory);
  allocation->polled_ = polled;
  return Handles::buffer(allocation, allocation->memory_->size);
}

// A count of 1 is the caller's own, which nobody else can change: that saves a locked instruction.
void Allocation::drop_handle() noexcept {
  if (handles_ != 1 && handles_.fetch_sub(1) != 1) return;
  if (block_ != nullptr) pool_->release(block_, std::move(uses_));
  drop_reference();
}

void Allocation::drop_reference() noexcept {
  if (references_ == 1 || references_.fetch_sub(1) == 1) delete this;
}

void Allocation::note_use(const std::shared_ptr<Progress>& stream, std::uint64_t sequence) {
  if (block_ == nullptr) return;
  const std::lock_guard guard(lock_);
  for (ProgressPoint& use : uses_) {
    if (use.progress == stream) {
      use.sequence = sequence;
      return;
    }
  }
  std::erase_if(uses_, [](const ProgressPoint& use) { return use.passed(); });
  uses_.push_back({stream, sequence});
}

bool Allocation::PoisonedRange::overlaps(std::size_t other_offset, std::size_t other_size) const {
  // An empty result fails its readers too.
  return offset == other_offset ||
         (offset < other_offset + other_size && other_offset < offset + size);
}

void Allocation::poison(std::size_t offset, std::size_t size, const Status& cause) {
  clear_poison(offset, size);
  const std::lock_guard guard(lock_);
  poisoned_.push_back({offset, size, cause});
  has_poisoned_bytes_ = true;
}

void Allocation::clear_poison(std::size_t offset, std::size_t size) {
  std::vector<PoisonedRange> before;  // Dropped after the lock.
  const std::lock_guard guard(lock_);
  before = poisoned_;
  std::erase_if(poisoned_,
                [&](const PoisonedRange& range) { return range.overlaps(offset, size); });
  has_poisoned_bytes_ = !poisoned_.empty();
}

Status Allocation::poison_status(std::size_t offset, std::size_t size) {
  const std::lock_guard guard(lock_);
  for (const PoisonedRange& range : poisoned_) {
    if (range.overlaps(offset, size)) return range.cause;
  }
  return {};
}

void Allocation::set_unchecked_write(ProgressPoint point) {
  auto unchecked_write = std::make_unique<ProgressPoint>(std::move(point));
  const std::lock_guard guard(lock_);
  unchecked_write_.swap(unchecked_write);
  had_unchecked_write_ = true;
}

ProgressPoint Allocation::unchecked_write() {
  const std::lock_guard guard(lock_);
  return unchecked_write_ ? *unchecked_write_ : ProgressPoint();
}

// The lock also orders a write before the first look of a wait that the writer did not see.
ValueWatch* Allocation::value_watch(bool create) {
  const std::lock_guard guard(lock_);
  if (create && !value_watch_) {
    value_watch_ = std::make_unique<ValueWatch>();
    has_value_watch_ = true;
  }
  return value_watch_.get();
}

Use::Use(const Buffer& buffer, Access access, std::string_view operation)
    : offset(Handles::offset(buffer)),
      size(buffer.size()),
      access(access),
      allocation_(Handles::allocation(buffer)) {
  if (allocation_ == nullptr) reject("{}: the buffer is null", operation);
  allocation_->add_reference();
}

std::size_t Use::misalignment(std::size_t alignment) const {
  const driver::Region bytes = region();
  if (bytes.memory->opaque) return bytes.offset % alignment;
  return (reinterpret_cast<std::uintptr_t>(bytes.memory->handle) + bytes.offset) % alignment;
}

void Use::require_addressable(const driver::Device& device, std::string_view operation) const {
  const driver::Memory& memory = *region().memory;
  if (memory.device.get() == &device || device.can_address(memory)) return;
  reject("{}: the stream is on {}, but the buffer is on {}; copy it first", operation,
         device.properties().id, memory.device->properties().id);
}

void Use::narrow_to_word(std::size_t width, std::string_view operation) {
  if (size < width) {
    reject("{}: a {}-bit value needs {} bytes, but the buffer has {}", operation, 8 * width, width,
           size);
  }
  const std::size_t past = misalignment(width);
  if (past != 0) {
    reject("{}: a {}-bit value must be aligned to {} bytes, but the buffer starts {} past that",
           operation, 8 * width, width, past);
  }
  size = width;
  atomic = true;
}

}  // namespace headrace::detail
