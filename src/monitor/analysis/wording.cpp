#include "monitor/analysis/wording.hpp"

#include <fmt/format.h>

namespace headrace::monitor {

std::string in_quotes(std::string_view name) {
  return name.find('"') != std::string_view::npos ? std::string(name) : fmt::format("\"{}\"", name);
}

std::string describe_delay(const MissedDeadline& miss) {
  switch (miss.cause) {
    case DelayCause::own_work:
      return "its own running time" +
             (miss.behind.empty() ? "" : ", above all in " + in_quotes(miss.behind));
    case DelayCause::earlier_work:
      return fmt::format("waiting behind {}, earlier in its stream", in_quotes(miss.behind));
    case DelayCause::wait:
    case DelayCause::memory:
      return "waiting for " + miss.behind;
    case DelayCause::other_streams:
      return fmt::format("waiting while {} in stream {} had the device", in_quotes(miss.behind),
                         in_quotes(miss.behind_stream));
    case DelayCause::submission:
      return "being planned or submitted late";
    case DelayCause::unrecorded:
      break;
  }
  return "waiting for a core, or for work that was not recorded";
}

}  // namespace headrace::monitor
