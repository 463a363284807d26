// write_value and wait_value.
//
// A GPU's own wait for a value is never used: it is invisible to the scheduler, which may put the
// waiter in front of the writer, and nothing can cancel it. A wait is held on the host until its
// word has been written, or until a `write_value` that meets it is in a queue whose markers the
// waiter's device can wait for.

#include <utility>

#include "base/fail.hpp"
#include "headrace/stream.hpp"
#include "runtime/memory/value_watch.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace {
namespace detail {
namespace {

constexpr auto first_poll_delay = std::chrono::microseconds(20);

const char* to_string(WaitCondition condition) {
  switch (condition) {
    case WaitCondition::greater_equal:
      return "greater_equal";
    case WaitCondition::equal:
      return "equal";
    case WaitCondition::bit_and:
      return "bit_and";
    case WaitCondition::bit_nor:
      return "bit_nor";
  }
  reject("wait_value: {} is not a WaitCondition", static_cast<int>(condition));
}

class WriteValue final : public StreamOperation {
 public:
  WriteValue(Use word, std::uint64_t value)
      : StreamOperation({}), word_(word.region()), value_(value) {
    uses.push_back(std::move(word));
  }

  Stage start(StreamState& stream) override {
    const driver::Device& device = stream.device();
    if (!device.can_address(*word_.memory) || !device.can_write_word(word_.size)) {
      return Stage::for_host;
    }
    note_as_writer(stream);
    if (stream.queue() != nullptr) {
      stream.queue()->write_word(word_, value_);
      marker_ = stream.queue()->record(false);
      uses.front().allocation().value_watch(true);
    } else {
      driver::store_word(word_, value_);
    }
    return Stage::issued;
  }
  void run_on_host(StreamState& stream) override {
    note_as_writer(stream);
    driver::store_word(word_, value_);
  }
  std::shared_ptr<driver::Marker> marker() const override { return marker_; }
  std::optional<std::uint64_t> written_word() const override { return value_; }
  std::string describe() const override { return fmt::format("write_value({})", value_); }

 private:
  // Before the word changes, since a wait may see it at once; and though no wait has come yet.
  void note_as_writer(const StreamState& stream) const {
    if (!stream.monitored()) return;
    uses.front().allocation().value_watch(true)->note_writer({stream.progress()->id, sequence});
  }

  const driver::Region word_;
  const std::uint64_t value_;
  std::shared_ptr<driver::Marker> marker_;
};

class WaitValue final : public StreamOperation {
 public:
  WaitValue(Use word, std::uint64_t value, WaitCondition condition)
      : StreamOperation({.holds = true}),
        watch_(*word.allocation().value_watch(true)),
        condition_{condition, value, word.size},
        condition_name_(to_string(condition)) {
    watch_.expect_wait();
    uses.push_back(std::move(word));
  }

  bool await(StreamState& stream) override {
    if (!await_on_device(stream) && !await_on_host(stream)) return false;
    if (races::tracking()) {
      races::learn_from_word({stream.progress(), sequence}, uses.front(), condition_, host_stores_);
    }
    return true;
  }
  void stop_waiting() noexcept override {
    if (!wait_) return;
    watch_.remove(*wait_);
    wait_->withdraw();
  }

  std::string describe() const override {
    return fmt::format("wait_value({}, {})", condition_name_, condition_.value);
  }
  void list_links(Links& links) const override { links.awaited_word = &uses.front(); }

 private:
  bool await_on_device(StreamState& stream) const {
    if (stream.queue() == nullptr) return false;
    const auto marker = watch_.issued_writer(uses.front().offset, condition_, wait_.get());
    return marker && stream.queue()->try_wait(*marker);
  }

  bool await_on_host(StreamState& stream) {
    if (!wait_) {
      // The stream's own earlier work may still change the word.
      if (!stream.await_drained(*this)) return false;
      const Use& word = uses.front();
      wait_ = std::make_shared<ValueWait>(word, condition_, stream.weak_from_this());
      watch_.add(wait_, stamp_);
      if (word.allocation().polled() && !wait_->resolved()) wait_->poll(first_poll_delay);
    }
    if (!wait_->resolved()) return false;
    wait_->status().throw_if_failed();
    return true;
  }

  ValueWatch& watch_;
  const ValueCondition condition_;
  const char* const condition_name_;
  const std::uint64_t stamp_ = ValueWatch::current_stamp();
  const std::uint64_t host_stores_ = races::host_store_count();
  std::shared_ptr<ValueWait> wait_;
};

}  // namespace
}  // namespace detail

// The options only relax or ask for what holds here anyway: every write follows a barrier, and a
// wait ends only after the writer has finished.

void Stream::write_word(const Buffer& buffer, std::uint64_t value, std::size_t width,
                        WriteValueOptions /*options*/) const {
  detail::Use word(buffer, Access::out, "write_value");
  word.narrow_to_word(width, "write_value");
  state_->submit(std::make_unique<detail::WriteValue>(std::move(word), value));
}

void Stream::wait_word(const Buffer& buffer, std::uint64_t value, std::size_t width,
                       WaitCondition condition, WaitValueOptions /*options*/) const {
  detail::Use word(buffer, Access::in, "wait_value");
  word.narrow_to_word(width, "wait_value");
  state_->submit(std::make_unique<detail::WaitValue>(std::move(word), value, condition));
}

}  // namespace headrace
