#include "core/gpu.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"

namespace tilewright {
namespace {

// Where the cards of an architecture differ, the rates are those of its most used one.
constexpr std::array<Architecture, 10> kArchitectures{{
    {80, 163, 108, 2048, 10.5, "a100:108 a800:108 a30:56"},
    {86, 99, 84, 1024, 4.5, "a10 a10g a40 a16 a2 a4000 a5000 a6000 3060 3070 3080 3090"},
    {87, 163, 16, 2048, 9, "orin"},
    {89, 99, 142, 1024, 2.5, "l4 l20 l40 l40s ada 4060 4070 4080 4090"},
    {90, 227, 132, 4096, 13, "h100:114 h800:114 h200:132 gh200:132 h20:78"},
    {100, 227, 148, 2048, 25, "b100:132 b200:148 gb200:148"},
    {103, 227, 148, 2048, 25, "b300:148 gb300:148"},
    {110, 227, 20, 2048, 8, "thor"},
    {120, 99, 170, 1024, 4.5, "blackwell 5060 5070 5080 5090"},
    {121, 99, 48, 1024, 2.3, "gb10"},
}};
constexpr Architecture kUnknown{0, 99, 108, 1024, 4.5, ""};

}  // namespace

std::span<const Architecture> architectures() { return kArchitectures; }

const Architecture& architecture_of(int arch) {
  const auto* found = std::ranges::find(kArchitectures, arch, &Architecture::arch);
  return found == kArchitectures.end() ? kUnknown : *found;
}

double memory_bytes_of(const Gpu& gpu) {
  constexpr double kOfH200 = 18.5;
  return gpu.name.find("H200") == std::string::npos ? architecture_of(gpu.arch).memory_bytes
                                                    : kOfH200;
}

void require_supported(const Gpu& gpu) {
  if (gpu.arch >= kArchitectures.front().arch) return;
  throw Error(ErrorKind::unsupported,
              "the {} is {}, and the kernels need Ampere (sm_80) or later; `tilewright gpus` lists "
              "this machine's cards",
              gpu.name, gpu.target());
}

std::string Gpu::target() const { return fmt::format("sm_{}{}", arch, arch == 90 ? "a" : ""); }

void add_kind(std::vector<Gpu>& kinds, const Gpu& gpu) {
  const auto is_its_kind = [&](const Gpu& kind) { return kind.is_same_kind(gpu); };
  if (std::ranges::none_of(kinds, is_its_kind)) kinds.push_back(gpu);
}

int shared_bytes_of_arch(int arch) { return 1024 * architecture_of(arch).shared_kib; }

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
