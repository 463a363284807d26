#include <fmt/format.h>

#include "commands.hpp"
#include "json.hpp"
#include "text.hpp"

namespace headrace::cli {

void list_devices(bool json) {
  const std::vector<DeviceProperties> found = devices();
  if (json) return print_json(found);

  TableRows rows{{"ID", "NAME", "UNITS", "MEMORY", "ARCHITECTURE"}};
  for (const DeviceProperties& device : found) {
    rows.push_back({device.id, device.name, std::to_string(device.compute_units),
                    device.total_memory ? format_bytes(*device.total_memory) : "",
                    device.instruction_set.value_or(device.compute_capability.value_or(""))});
  }
  print_table(rows);
  for (const DriverStatus& driver : drivers()) {
    if (!driver.available)
      fmt::print("\nNo {} devices: {}\n", to_string(driver.kind), printable(driver.detail));
  }
}

}  // namespace headrace::cli
