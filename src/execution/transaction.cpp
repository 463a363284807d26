#include "execution/transaction.hpp"

#include <utility>

#include "base/host_pool.hpp"
#include "execution/task_scheduler.hpp"

namespace headrace::detail {
namespace {

constinit thread_local bool disposing = false;

}  // namespace

Transaction::Transaction(TaskScheduler& scheduler) : scheduler_(scheduler) {
  scheduler_.lock_.lock();
}

Transaction::~Transaction() {
  scheduler_.resources.release_due(*this);
  scheduler_.lifecycle.advance(*this);
  // One caller on its way is enough: it calls another when it takes its task.
  const bool call_server =
      !caller_serves_next && !scheduler_.server_called_ && scheduler_.can_start();
  const int priority = call_server ? scheduler_.queue_.top_priority() : 0;
  if (call_server) scheduler_.server_called_ = true;
  scheduler_.lock_.unlock();
  if (call_server) {
    post_to_host(priority, [scheduler = scheduler_.shared_from_this()] { scheduler->serve(); });
  }
  const bool was_disposing = std::exchange(disposing, true);
  for (const auto& [body, extras] : remains_) {
    if (!extras) continue;
    for (const auto& [future, ticket] : extras->subscriptions) future->unsubscribe(ticket);
  }
  remains_.clear();
  for (const std::function<void()>& call : calls_) call();
  disposing = was_disposing;
}

bool Transaction::disposing_here() noexcept { return disposing; }

}  // namespace headrace::detail
