#include "platform/threads.hpp"

#include <process.h>

#include <cerrno>
#include <memory>
#include <tuple>

#include "platform/library.hpp"
#include "platform/windows/win32.hpp"

namespace headrace::platform {
namespace {

struct ThreadStart {
  std::wstring name;
  std::function<void()> body;
};

unsigned __stdcall run_thread(void* argument) noexcept {
  const std::unique_ptr<ThreadStart> start(static_cast<ThreadStart*>(argument));
  // MinGW's import libraries lack it.
  HRESULT(WINAPI * set_name)(HANDLE, const wchar_t*) = nullptr;
  if (Library::open("kernel32.dll").find("SetThreadDescription", set_name))
    set_name(GetCurrentThread(), start->name.c_str());
  start->body();
  return 0;
}

}  // namespace

void start_detached_thread(const std::string& name, std::function<void()> body) {
  // The usual 1 MiB would not hold the planning of a deeply nested graph.
  constexpr unsigned stack_bytes = 8 << 20;
  keep_library_loaded();
  auto start = std::make_unique<ThreadStart>();
  *start = {to_utf16(name), std::move(body)};
  const std::uintptr_t thread = _beginthreadex(nullptr, stack_bytes, run_thread, start.get(),
                                               STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr);
  if (thread == 0) throw std::system_error(errno, std::generic_category());
  std::ignore = start.release();
  CloseHandle(reinterpret_cast<HANDLE>(thread));
}

bool thread_ends_first_at_exit() noexcept { return false; }

ThreadTime::ThreadTime() noexcept : handle_(GetCurrentThreadId()) {}

std::chrono::nanoseconds ThreadTime::used() const noexcept {
  const HANDLE thread =
      OpenThread(THREAD_QUERY_LIMITED_INFORMATION, FALSE, static_cast<DWORD>(handle_));
  if (thread == nullptr) return {};
  FILETIME created{}, ended{}, kernel{}, user{};
  GetThreadTimes(thread, &created, &ended, &kernel, &user);
  CloseHandle(thread);
  return std::chrono::nanoseconds(100 * (ticks_of(kernel) + ticks_of(user)));
}

}  // namespace headrace::platform
