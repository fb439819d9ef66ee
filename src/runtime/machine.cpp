#include "runtime/machine.h"

#include "core/log.h"
#include "cuda/compiler.h"
#include "cuda/driver.h"

namespace tilewright {
namespace {

std::string driver_version() {
  const int version = cuda::driver_version();
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string version_or_empty(std::string (*read_version)()) {
  try {
    return read_version();
  } catch (const Error& error) {
    logger().debug("{}", error.what());
    return "";
  }
}

}  // namespace

Toolchain loaded_toolchain() {
  return {cuda::installed_nvrtc_version(), version_or_empty(driver_version)};
}

std::optional<Gpu> local_gpu() {
  if (cuda::device_count() == 0) return std::nullopt;
  return cuda::describe_device(0);
}

std::vector<Gpu> local_gpus() {
  std::vector<Gpu> gpus(cuda::device_count());
  for (int ordinal = 0; Gpu & gpu : gpus) gpu = cuda::describe_device(ordinal++);
  return gpus;
}

std::vector<Gpu> known_gpus(const Store& store, const ShippedWinners& shipped) {
  std::vector<Gpu> kinds;
  for (const Gpu& gpu : local_gpus()) add_kind(kinds, gpu);
  for (const Gpu& gpu : store.gpus()) add_kind(kinds, gpu);
  for (const Record& record : shipped.records()) add_kind(kinds, record.gpu);
  return kinds;
}

}  // namespace tilewright
