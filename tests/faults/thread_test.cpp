// Only glibc lets a test change the stack that every new thread asks for.

#ifdef __linux__

#include <pthread.h>

#include "headrace/context.hpp"
#include "support/gate.hpp"
#include "support/new_process.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

/// While it lives, a new thread asks for a stack that no address space holds.
class NoThreads {
 public:
  NoThreads() {
    pthread_getattr_default_np(&usual_);
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, std::size_t{1} << 60);
    pthread_setattr_default_np(&huge);
    pthread_attr_destroy(&huge);
  }
  NoThreads(const NoThreads&) = delete;
  NoThreads& operator=(const NoThreads&) = delete;
  ~NoThreads() {
    pthread_setattr_default_np(&usual_);
    pthread_attr_destroy(&usual_);
  }

 private:
  pthread_attr_t usual_{};
};

void work_without_threads() {
  {
    const NoThreads none;
    EXPECT_FAILS(Context("cpu"), unavailable, "refused the thread");
  }
  const Context context("cpu");
  const Stream kernels = context.create_stream(), host = context.create_stream();
  const Kernel nothing("nothing", {.cpu = [](const KernelBlock&) {}});
  const test::Journal journal;
  {
    const NoThreads none;
    kernels.allocate(4096);  // Freeing it sets the pool's timer.
    kernels.launch(nothing, {});
    EXPECT_FAILS(kernels.synchronize_for(test::patience), unavailable, "refused the thread");
    host.enqueue(journal.noting(1));
    EXPECT_FALSE(host.finished());
  }
  kernels.clear_error();
  kernels.launch(nothing, {});
  EXPECT_TRUE(context.synchronize_for(test::patience));
  EXPECT_EQ(journal.entries(), std::vector{1});
}

TEST(ThreadFaults, AThreadThatCannotStartIsAnErrorAndLaterWorkRuns) {
#ifdef HEADRACE_SANITIZED
  GTEST_SKIP() << "a sanitizer keeps its own record of each thread, also of one that failed";
#endif
  EXPECT_IN_NEW_PROCESS(work_without_threads);
}

}  // namespace
}  // namespace headrace::test

#endif
