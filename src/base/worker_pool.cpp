#include "base/worker_pool.hpp"

#include <algorithm>
#include <condition_variable>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "base/running_job.hpp"
#include "base/yielding.hpp"
#include "platform/cores.hpp"

namespace headrace {
namespace {

using std::chrono::microseconds;

// Waking a sleeper costs tens of microseconds, so a worker polls for about that long first.
constexpr auto idle_spin = microseconds(50);
// Longer inside a job, where the next phase is certain to come and is at most a tile away.
constexpr auto phase_spin = microseconds(150);
// With other jobs waiting, idling is worth only a short gap between phases.
constexpr auto contended_phase_spin = microseconds(10);
// Among equally urgent jobs, one of the newest overtakes a job that is so many times as long, and
// not itself short. A job's length is what it expects to take, or what it has had if that is more.
constexpr int overtaking_ratio = 4, overtaking_candidates = 8;
constexpr auto shortest_overtaken = microseconds(2000);
// Short jobs earn half of the workers' time to overtake with, and save up at most this much of each
// worker's. So a flood of them divides the workers with the long ones as equals do.
constexpr auto most_saved_time = microseconds(100'000);

constinit thread_local bool is_worker = false;
constinit std::atomic<std::size_t> jobs_in_all_pools = 0;

}  // namespace

bool on_compute_worker() noexcept { return is_worker; }
bool compute_is_busy() noexcept { return jobs_in_all_pools != 0; }

class WorkerPool::TileScheduler {
 public:
  explicit TileScheduler(std::size_t size)
      : running_priority_(size, nothing_running), running_core_(size, -1) {}

  void submit(TileJob& job, std::size_t lanes, int priority, std::shared_ptr<WorkerShare> share,
              std::function<void(Status)> done) {
    auto entry = std::make_shared<Entry>(job, lanes);
    entry->priority = priority;
    entry->share = std::move(share);
    entry->done = std::move(done);
    entry->last_served = Clock::now();
    entry->expected_time = job.expected_time();
    {
      const std::lock_guard guard(lock_);
      // A forked child has none of the workers that its parent had counted.
      if (std::exchange(entry->share->generation, process_generation()) != process_generation())
        entry->share->busy = 0;
      entry->position = queue_.emplace(priority, entry);
      job_count_ = queue_.size();
      ++jobs_in_all_pools;
    }
    count_urgent_workers(priority, static_cast<std::ptrdiff_t>(lanes));
    call_workers(1);
  }

  void stop() {
    stopping_ = true;
    call_workers(running_priority_.size());
  }

  void serve(std::size_t index) {
    is_worker = true;
    Worker worker{.index = index, .taken_cores = std::vector<int>(running_core_.size())};
    for (;;) {
      choose_job(worker);
      if (worker.entry) {
        work_on_job(worker);
      } else if (stopping_ && job_count_ == 0) {
        return;
      } else {
        wait_for_call(worker.seen_calls);
      }
    }
  }

 private:
  struct Entry;
  using Queue = std::multimap<int, std::shared_ptr<Entry>>;

  struct Entry : RunningJob {
    using RunningJob::RunningJob;

    int priority = 0;
    std::shared_ptr<WorkerShare> share;
    std::function<void(Status)> done;
    Queue::iterator position;
    Clock::time_point last_served;
    Clock::duration expected_time{}, served_time{};
    std::atomic<bool> overtakes = false;

    Clock::duration length() const { return std::max(expected_time, served_time); }
  };

  struct Worker {
    std::size_t index = 0;
    std::shared_ptr<Entry> entry = {};
    std::size_t lane = 0;
    bool idle = false;
    std::uint64_t seen_calls = 0;
    Clock::time_point chosen_at = {};
    bool spends_saved_time = false;
    bool offers_core = false;  // Between tiles, to whoever waited for a job that went first.
    std::vector<int> taken_cores = {};  // Room for a copy of `running_core_`.
  };

  static constexpr int nothing_running = std::numeric_limits<int>::min();

  static bool can_join(const Entry& entry) {
    return entry.share->busy < entry.share->limit && entry.has_free_lane() && entry.has_work();
  }

  /// Makes every worker choose again at its next tile, and wakes up to `count` sleepers.
  void call_workers(std::size_t count) {
    ++calls_;
    const std::size_t sleepers = sleepers_;
    if (sleepers == 0) return;
    {
      const std::lock_guard guard(sleep_mutex_);
    }
    if (count >= sleepers) return called_.notify_all();
    while (count-- > 0) called_.notify_one();
  }

  void wait_for_call(std::uint64_t seen_calls) {
    const auto called = [&] { return calls_ != seen_calls; };
    if (spin_until(idle_spin, called)) return;
    std::unique_lock lock(sleep_mutex_);
    ++sleepers_;
    called_.wait(lock, called);
    --sleepers_;
  }

  Entry* starving_job(Clock::time_point now) {
    if (now < next_starvation_check_) return nullptr;
    next_starvation_check_ = now + starvation_limit;
    Entry* oldest = nullptr;
    for (const auto& [priority, entry] : queue_) {
      if (entry->active_workers() > 0 || now - entry->last_served < starvation_limit) continue;
      if (oldest != nullptr && oldest->last_served <= entry->last_served) continue;
      if (can_join(*entry)) oldest = entry.get();
    }
    return oldest;
  }

  /// The most urgent job, then the one with the fewest workers, then `previous`, then the oldest.
  Entry* best_job(Entry* previous) {
    Entry* best = previous != nullptr && can_join(*previous) ? previous : nullptr;
    for (const auto& [priority, entry] : queue_) {
      if (best != nullptr && priority >= best->priority) {
        if (priority > best->priority || best->active_workers() == 0) break;
        if (entry->active_workers() >= best->active_workers()) continue;
      }
      if (can_join(*entry)) best = entry.get();
    }
    return best;
  }

  static bool is_much_shorter(const Entry& entry, const Entry& other) {
    return other.length() >=
           std::max<Clock::duration>(shortest_overtaken, overtaking_ratio * entry.length());
  }

  /// The job that is to go before `best` for being much shorter, or `best` itself.
  Entry* overtaking_job(Worker& worker, Entry* best, Clock::time_point now) {
    const auto workers = std::ssize(running_priority_);
    const auto earned = std::min<Clock::duration>(now - saved_at_, 2 * most_saved_time) / 2;
    saved_time_ =
        std::min<Clock::duration>(saved_time_ + earned * workers, most_saved_time * workers);
    saved_at_ = now;

    const auto [oldest, end] = queue_.equal_range(best->priority);
    Entry *shortest = best, *longest = oldest->second.get();
    auto position = end;
    for (int seen = 0; seen < overtaking_candidates && position != oldest; ++seen) {
      Entry& entry = *(--position)->second;
      if (entry.length() > longest->length()) longest = &entry;
      if (saved_time_.count() > 0 && is_much_shorter(entry, *shortest) && can_join(entry))
        shortest = &entry;
    }
    worker.spends_saved_time = shortest != best || is_much_shorter(*shortest, *longest);
    shortest->overtakes = worker.spends_saved_time && saved_time_.count() > 0;
    return shortest;
  }

  void choose_job(Worker& worker) {
    const std::shared_ptr<Entry> previous = std::move(worker.entry);
    const Clock::time_point now = Clock::now();
    // Counted as idle before looking, so that a phase published meanwhile is seen or calls again.
    if (!std::exchange(worker.idle, true)) ++idle_workers_;
    worker.seen_calls = calls_;

    std::unique_lock lock(lock_);
    if (previous) {
      previous->leave_lane(worker.lane);
      previous->last_served = now;
      previous->served_time += now - worker.chosen_at;
      if (std::exchange(worker.spends_saved_time, false))
        saved_time_ =
            std::max<Clock::duration>(saved_time_ - (now - worker.chosen_at), -starvation_limit);
      --previous->share->busy;
    }
    Entry* chosen = queue_.size() > 1 ? starving_job(now) : nullptr;
    if (chosen == nullptr) {
      chosen = best_job(previous.get());
      if (chosen != nullptr && queue_.size() > 1) chosen = overtaking_job(worker, chosen, now);
    }
    if (chosen != nullptr) {
      worker.entry = chosen->position->second;
      worker.lane = chosen->take_lane(worker.index);
      worker.chosen_at = now;
      worker.idle = false;
      --idle_workers_;
      ++chosen->share->busy;
    }
    running_priority_[worker.index] = chosen != nullptr ? chosen->priority : nothing_running;
    least_urgent_running_ = *std::max_element(running_priority_.begin(), running_priority_.end());
    // Moving on may have left tiles behind, or made room in a share.
    const bool work_for_others = chosen != nullptr && chosen != previous.get() &&
                                 idle_workers_ > 0 && best_job(nullptr) != nullptr;
    running_core_[worker.index] = chosen != nullptr ? platform::current_core() : -1;
    const bool joins_urgent_job = !previous && chosen != nullptr && chosen->priority < 0;
    if (joins_urgent_job) find_own_core(worker, lock);
    worker.offers_core =
        chosen != nullptr && chosen->priority >= offering_priority_ && now < results_taken_at_;
    lock.unlock();
    if (work_for_others) call_workers(1);
    if (worker.offers_core) yield_thread();
  }

  // While a thread that is about to yield still has the other core, Linux wakes two workers onto
  // one. It then leaves them there for several ticks, which is all the time that an urgent job
  // takes.
  void find_own_core(Worker& worker, std::unique_lock<SpinLock>& lock) {
    const int core = running_core_[worker.index];
    if (core < 0 || std::ranges::count(running_core_, core) == 1) return;
    std::ranges::copy(running_core_, worker.taken_cores.begin());
    lock.unlock();
    platform::move_off_cores(worker.taken_cores);
    lock.lock();
    running_core_[worker.index] = platform::current_core();
  }

  bool should_review(const Worker& worker) const {
    return calls_ != worker.seen_calls || worker.offers_core ||
           (job_count_ > 1 && Clock::now() >= worker.chosen_at + review_interval);
  }

  /// Runs tiles until the job ends, it has none to give, or another job may matter more.
  void work_on_job(Worker& worker) {
    Entry& entry = *worker.entry;
    if (entry.claim_start() && !begin_phase(worker)) return;
    for (;;) {
      const std::uint64_t announcements = entry.announcements();
      std::size_t tiles_run = 0;
      bool review = false;
      while (!review) {
        const std::optional<std::size_t> tile = entry.claim_tile(worker.lane);
        if (!tile) break;
        entry.run_tile(*tile);
        tiles_run += 1 + entry.claim_skipped_tiles();
        review = should_review(worker);
      }
      if (tiles_run > 0 && entry.finish_tiles(tiles_run)) {
        if (!begin_phase(worker) || review) return;
        continue;
      }
      if (review || entry.ended()) return;
      const auto announced = [&] { return entry.announcements() != announcements; };
      spin_until(job_count_ > 1 ? contended_phase_spin : phase_spin,
                 [&] { return announced() || calls_ != worker.seen_calls; });
      if (!announced()) return;
    }
  }

  /// False if the worker should leave, because the job ended or a review is due.
  bool begin_phase(Worker& worker) {
    Entry& entry = *worker.entry;
    std::size_t tiles = entry.next_phase();
    bool review = false;
    // A lone tile is run on the spot, and nobody else hears of it.
    while (tiles == 1 && !review) {
      entry.run_tile(0);
      tiles = entry.next_phase();
      review = should_review(worker);
    }
    if (tiles == 0) {
      end_job(entry);
      return false;
    }
    entry.publish_phase(tiles);
    const std::size_t active_workers = entry.active_workers();
    if (tiles > active_workers && entry.has_free_lane() &&
        (idle_workers_ > 0 || least_urgent_running_ > entry.priority || entry.overtakes)) {
      call_workers(std::min(tiles, entry.share->limit) - active_workers);
      // Its own call is no reason for this worker to choose again.
      ++worker.seen_calls;
    }
    return !review;
  }

  void end_job(Entry& entry) {
    {
      const std::lock_guard guard(lock_);
      queue_.erase(entry.position);
      job_count_ = queue_.size();
      --jobs_in_all_pools;
    }
    entry.publish_end();
    std::exchange(entry.done, nullptr)(entry.take_status());
    count_urgent_workers(entry.priority, -static_cast<std::ptrdiff_t>(entry.lanes()));
    if (job_count_ > 0) let_waiter_run(entry);
    if (stopping_) stop();
  }

  /// Workers that return to the jobs that this one went ahead of yield their cores for a moment, so
  /// that the thread that waits for it can wake.
  void let_waiter_run(const Entry& ended) {
    const int passed = ended.overtakes ? ended.priority : ended.priority + 1;
    const std::lock_guard guard(lock_);
    if (queue_.empty() || queue_.rbegin()->first < passed) return;
    offering_priority_ = passed;
    results_taken_at_ = Clock::now() + time_to_take_results;
    ++calls_;
  }

  // Read between tiles, and seldom written.
  alignas(cache_line) std::atomic<std::uint64_t> calls_ = 0;
  std::atomic<std::size_t> job_count_ = 0;
  std::atomic<std::size_t> idle_workers_ = 0;
  std::atomic<int> least_urgent_running_ = nothing_running;
  std::atomic<bool> stopping_ = false;

  // Guards the members down to `saved_time_`, the jobs' lanes and times, and the shares' counts.
  alignas(cache_line) SpinLock lock_;
  Queue queue_;
  std::vector<int> running_priority_;
  std::vector<int> running_core_;  // The core where each worker chose its job, or -1.
  int offering_priority_ = 0;      // Workers offer their cores from jobs of this priority on.
  Clock::time_point results_taken_at_, next_starvation_check_, saved_at_;
  Clock::duration saved_time_{};

  Mutex sleep_mutex_;  // Orders a call after a sleeper's last look at `calls_`.
  std::condition_variable_any called_;
  std::atomic<std::size_t> sleepers_ = 0;
};

WorkerPool::WorkerPool(std::size_t size, std::vector<int> cores)
    : size_(size), cores_(std::move(cores)) {}

WorkerPool::~WorkerPool() {
  if (generation_ == process_generation()) scheduler_->stop();
}

void WorkerPool::submit(TileJob& job, int priority, std::shared_ptr<WorkerShare> share,
                        std::function<void(Status)> done) {
  std::unique_lock lock(lock_);
  if (generation_ != process_generation()) {
    auto scheduler = std::make_shared<TileScheduler>(size_);
    for (std::size_t index = 0; index < size_; ++index) {
      const int core = cores_.empty() ? -1 : cores_[index];
      try {
        start_thread("headrace-tile", [scheduler, index, core] {
          platform::prefer_fast_cores();
          if (core >= 0) platform::pin_this_thread({core});
          scheduler->serve(index);
        });
      } catch (const Error&) {
        if (index == 0) throw;
        break;  // Fewer workers can do all the same work.
      }
    }
    scheduler_ = std::move(scheduler);
    generation_ = process_generation();
  }
  // The job may end, and its end may destroy this pool, before the call below returns.
  const std::shared_ptr<TileScheduler> scheduler = scheduler_;
  const std::size_t lanes = std::min(size_, share->limit);
  lock.unlock();
  scheduler->submit(job, lanes, priority, std::move(share), std::move(done));
}

}  // namespace headrace
