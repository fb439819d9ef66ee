#include "core/gpu.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"

namespace tilewright {
namespace {

struct Architecture {
  int arch;
  int shared_kib;
  int typical_sm_count;
};

constexpr std::array<Architecture, 10> kArchitectures{{{80, 163, 108},
                                                       {86, 99, 84},
                                                       {87, 163, 16},
                                                       {89, 99, 142},
                                                       {90, 227, 132},
                                                       {100, 227, 148},
                                                       {103, 227, 148},
                                                       {110, 227, 20},
                                                       {120, 99, 170},
                                                       {121, 99, 48}}};
constexpr int kSmallestSharedKib = 99;

}  // namespace

std::string Gpu::target() const { return fmt::format("sm_{}{}", arch, arch == 90 ? "a" : ""); }

void add_kind(std::vector<Gpu>& kinds, const Gpu& gpu) {
  const auto is_its_kind = [&](const Gpu& kind) { return kind.is_same_kind(gpu); };
  if (std::ranges::none_of(kinds, is_its_kind)) kinds.push_back(gpu);
}

int shared_bytes_of_arch(int arch) {
  const auto* found = std::ranges::find(kArchitectures, arch, &Architecture::arch);
  return 1024 * (found == kArchitectures.end() ? kSmallestSharedKib : found->shared_kib);
}

Gpu gpu_for_target(std::string_view target) {
  const std::string wanted = lower_case(target);
  std::string known;
  for (const Architecture& each : kArchitectures) {
    Gpu gpu{{}, each.arch, each.typical_sm_count, 1024 * each.shared_kib};
    gpu.name = gpu.target();
    if (wanted == gpu.name || wanted == fmt::format("sm_{}", each.arch)) return gpu;
    known += (known.empty() ? "" : ", ") + gpu.name;
  }
  throw Error(ErrorKind::usage, "unknown architecture '{}'; use one of {}", target, known);
}

}  // namespace tilewright
