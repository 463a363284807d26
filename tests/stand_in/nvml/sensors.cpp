// The first device answers only the newer call for its temperature. The second answers only the
// older one, and has no figure for power.

#include <string_view>

namespace {

constexpr int success = 0, invalid_argument = 2, not_supported = 3, not_found = 6;
int devices[2];

struct Temperature {
  unsigned version;
  int sensor;
  int celsius;
};

}  // namespace

extern "C" {

int nvmlInit_v2() { return success; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, void** device) {
  const std::string_view id = bus_id;
  if (id != "0000:00:00.0" && id != "0000:01:00.0") return not_found;
  *device = &devices[id[6] - '0'];
  return success;
}

int nvmlDeviceGetTemperatureV(void* device, Temperature* reading) {
  if (reading->version != 0x0100000C || reading->sensor != 0) return invalid_argument;
  if (device != &devices[0]) return not_supported;
  reading->celsius = 40;
  return success;
}

int nvmlDeviceGetTemperature(void* device, int sensor, unsigned* celsius) {
  if (device != &devices[1] || sensor != 0) return not_supported;
  *celsius = 41;
  return success;
}

int nvmlDeviceGetPowerUsage(void* device, unsigned* milliwatts) {
  if (device != &devices[0]) return not_supported;
  *milliwatts = 75500;
  return success;
}
}
