#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "base/block_cache.hpp"
#include "driver/memory.hpp"
#include "headrace/buffer.hpp"
#include "headrace/kernel.hpp"
#include "runtime/progress.hpp"

namespace headrace::detail {

struct AccessLog;
struct PoolBlock;
class Pool;
class ValueWatch;

/// What the copies and slices of a Buffer share.
///
/// It has two counts. When the handles are gone, a pool block goes back to its pool, along with the
/// points in the streams that still use it. When the queued uses are gone too, so is this object,
/// and with it the hold on the context and on foreign memory.
class Allocation : public CachedAllocation {
 public:
  static Buffer from_pool(std::shared_ptr<ContextState> context, Pool& pool, std::size_t bytes,
                          const Progress* stream);
  /// `context` may be null, for host memory. Waits on the values of `polled` memory do not rely on
  /// being told of writes.
  static Buffer from_memory(std::shared_ptr<ContextState> context,
                            std::shared_ptr<driver::Memory> memory, bool polled);

  // Relaxed to add, since the caller already has one; the last drop must see all earlier uses.
  void add_handle() noexcept { handles_.fetch_add(1, std::memory_order_relaxed); }
  void drop_handle() noexcept;
  void add_reference() noexcept { references_.fetch_add(1, std::memory_order_relaxed); }
  void drop_reference() noexcept;

  const std::shared_ptr<ContextState>& context() const { return context_; }
  bool polled() const { return polled_; }
  driver::Region region(std::size_t offset, std::size_t size) const {
    return {memory_, start_ + offset, size};
  }

  /// Queued work on the block's previous contents, which other streams must let finish.
  const ProgressPoint& inherited_use() const { return inherited_use_; }
  /// Keeps the block from other streams until this point. Call it while a handle exists.
  void note_use(const std::shared_ptr<Progress>& stream, std::uint64_t sequence);

  /// The waits on this memory's values. Without `create`, null if there never were any.
  ValueWatch* value_watch(bool create);
  bool has_value_watch() const { return has_value_watch_; }

  /// Marks bytes that a failed job was to write. The job's stream goes on, and whoever reads the
  /// bytes gets the job's error, until something else writes them.
  void poison(std::size_t offset, std::size_t size, const Status& cause);
  void clear_poison(std::size_t offset, std::size_t size);
  /// Ok unless some of the bytes are poisoned.
  Status poison_status(std::size_t offset, std::size_t size);
  bool has_poisoned_bytes() const { return has_poisoned_bytes_; }
  /// Notes that a job in a device's queue writes the memory and may still fail. Whether the memory
  /// is poisoned is known only once that point has passed.
  void set_unchecked_write(ProgressPoint point);
  /// The last such point, which may have passed.
  ProgressPoint unchecked_write();
  bool had_unchecked_write() const { return had_unchecked_write_; }

  std::shared_ptr<AccessLog> accesses;  ///< The race checker's, under its lock.

 private:
  struct PoisonedRange {
    std::size_t offset = 0, size = 0;
    Status cause;

    bool overlaps(std::size_t other_offset, std::size_t other_size) const;
  };

  Allocation();
  ~Allocation();

  std::atomic<std::uint32_t> handles_ = 1;
  std::atomic<std::uint32_t> references_ = 1;  // One for all the handles, and one for each `Use`.
  std::shared_ptr<ContextState> context_;
  const driver::Memory* memory_ = nullptr;
  std::size_t start_ = 0;
  Pool* pool_ = nullptr;
  PoolBlock* block_ = nullptr;
  std::shared_ptr<driver::Memory> unpooled_;
  ProgressPoint inherited_use_;
  bool polled_ = false;
  std::atomic<bool> has_value_watch_ = false;
  std::atomic<bool> has_poisoned_bytes_ = false;
  std::atomic<bool> had_unchecked_write_ = false;

  SpinLock lock_;                    // Guards the members below.
  std::vector<ProgressPoint> uses_;  // The latest in each stream.
  std::unique_ptr<ValueWatch> value_watch_;
  std::vector<PoisonedRange> poisoned_;
  std::unique_ptr<ProgressPoint> unchecked_write_;
};

/// An operation's hold on some bytes of an allocation.
class Use {
 public:
  /// Throws for a null buffer, naming `operation`.
  Use(const Buffer& buffer, Access access, std::string_view operation);
  Use(Use&& other) noexcept
      : offset(other.offset),
        size(other.size),
        access(other.access),
        atomic(other.atomic),
        allocation_(std::exchange(other.allocation_, nullptr)) {}
  Use& operator=(Use&&) = delete;
  ~Use() {
    if (allocation_ != nullptr) allocation_->drop_reference();
  }

  Allocation& allocation() const { return *allocation_; }
  driver::Region region() const { return allocation_->region(offset, size); }
  bool writes() const { return access != Access::in; }
  bool overlaps(std::size_t other_offset, std::size_t other_size) const {
    return size > 0 && other_size > 0 && offset < other_offset + other_size &&
           other_offset < offset + size;
  }
  /// The lowest offset at which a word that overlaps it can start.
  std::size_t earliest_word() const { return offset - std::min(offset, sizeof(std::uint64_t) - 1); }

  /// How far its first byte is past a multiple of `alignment`.
  std::size_t misalignment(std::size_t alignment) const;
  /// Throws unless the device's kernels can use these bytes.
  void require_addressable(const driver::Device& device, std::string_view operation) const;
  /// Narrows it to the word at its start, or throws if there is no aligned one.
  void narrow_to_word(std::size_t width, std::string_view operation);

  std::size_t offset;
  std::size_t size;
  Access access;
  bool atomic = false;  ///< A word that streams synchronise on.

 private:
  Allocation* allocation_;
};

}  // namespace headrace::detail
