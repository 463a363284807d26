#pragma once

// A test's view of the stand-ins. README.md lists their switches and counters.

#include <cstdint>
#include <string>

#include "platform/library.hpp"

namespace headrace::test::stand_in {

enum Interface { cuda, metal };

template <class Function>
Function* find(const char* name, Interface of = cuda) {
  using platform::Library;
  const Library library =
      of == cuda ? Library::open("libcuda.so.1") : Library::open_framework("Metal");
  return reinterpret_cast<Function*>(library.symbol(name));
}

/// Whether this process has the stand-in for that. The rest of this file needs it to.
inline bool present(Interface of = cuda) { return find<void()>("stand_in_count", of) != nullptr; }

/// A total since the process began, such as "launches".
inline std::uint64_t count(const char* counter, Interface of = cuda) {
  return find<std::uint64_t(const char*)>("stand_in_count", of)(counter);
}

/// Sets a switch, such as "graphs_fail" or "fault=1", and gives its value before.
inline int set(const std::string& setting, Interface of = cuda) {
  return find<int(const char*)>("stand_in_set", of)(setting.c_str());
}

/// The same, for as long as this object lives.
class Switch {
 public:
  explicit Switch(const std::string& setting, Interface of = cuda)
      : restore_(setting.substr(0, setting.find('=')) + '=' + std::to_string(set(setting, of))),
        of_(of) {}
  Switch(const Switch&) = delete;
  Switch& operator=(const Switch&) = delete;
  ~Switch() { set(restore_, of_); }

 private:
  const std::string restore_;
  const Interface of_;
};

}  // namespace headrace::test::stand_in
