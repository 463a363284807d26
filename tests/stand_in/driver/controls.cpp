#include "stand_in/driver/controls.hpp"

#include <cstdlib>
#include <sstream>
#include <string>

namespace stand_in {
namespace {

#define STAND_IN_FIND(owner, member) \
  if (name == #member) return (owner).member;

std::atomic<int>& find_switch(Switches& all, const std::string& name) {
  STAND_IN_FIND(all, harsh)
  STAND_IN_FIND(all, version)
  STAND_IN_FIND(all, stub)
  STAND_IN_FIND(all, devices)
  STAND_IN_FIND(all, no_attributes)
  STAND_IN_FIND(all, fault)
  STAND_IN_FIND(all, no_cublas)
  STAND_IN_FIND(all, cublas_wrong)
  STAND_IN_FIND(all, cublas_declines)
  STAND_IN_FIND(all, cublas_version)
  STAND_IN_FIND(all, no_cudnn)
  STAND_IN_FIND(all, cudnn_wrong)
  STAND_IN_FIND(all, cudnn_declines)
  STAND_IN_FIND(all, cudnn_fails)
  STAND_IN_FIND(all, cudnn_cuda)
  STAND_IN_FIND(all, graphs_fail)
  STAND_IN_FIND(all, architecture)
  STAND_IN_FIND(all, managed)
  STAND_IN_FIND(all, refuse)
  STAND_IN_FIND(all, patience)
  violation("there is no switch \"%s\"", name.c_str());
}

std::atomic<std::uint64_t>& find_counter(const std::string& name) {
  STAND_IN_FIND(counters(), launches)
  STAND_IN_FIND(counters(), graph_launches)
  STAND_IN_FIND(counters(), captures)
  STAND_IN_FIND(counters(), products)
  STAND_IN_FIND(counters(), convolutions)
  STAND_IN_FIND(counters(), compilations)
  STAND_IN_FIND(counters(), copies)
  STAND_IN_FIND(counters(), bytes_to_host)
  STAND_IN_FIND(counters(), peer_copies)
  STAND_IN_FIND(counters(), frees)
  STAND_IN_FIND(counters(), starts)
  STAND_IN_FIND(counters(), retains)
  violation("there is no counter \"%s\"", name.c_str());
}

int set(Switches& all, const std::string& setting) {
  const std::size_t equals = setting.find('=');
  const int value = equals == std::string::npos ? 1 : std::stoi(setting.substr(equals + 1));
  return find_switch(all, setting.substr(0, equals)).exchange(value);
}

}  // namespace

Switches& switches() {
  static Switches* const instance = [] {
    auto* const all = new Switches;
    const char* const variable = std::getenv("HEADRACE_STAND_IN");
    std::istringstream settings(variable != nullptr ? variable : "");
    for (std::string setting; std::getline(settings, setting, ',');) set(*all, setting);
    return all;
  }();
  return *instance;
}

bool is_refused() { return switches().refuse > 0 && switches().refuse.fetch_sub(1) == 1; }

Counters& counters() {
  static constinit Counters instance;
  return instance;
}

const char* const vendor_interface = "CUDA";

extern "C" int stand_in_set(const char* setting) { return set(switches(), setting); }
extern "C" std::uint64_t stand_in_count(const char* name) { return find_counter(name); }

}  // namespace stand_in
