#include "runtime/gpu_names.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"

namespace tilewright {
namespace {

struct Models {
  std::string_view target;
  std::string_view words;
};

constexpr std::array<Models, 6> kModels{{{"sm_80", "a100 a800 a30"},
                                         {"sm_86",
                                          "a10 a10g a40 a16 a2 a4000 a5000 a6000 3060 3070 "
                                          "3080 3090"},
                                         {"sm_89", "l4 l20 l40 l40s ada 4060 4070 4080 4090"},
                                         {"sm_90a", "h100 h200 h800 h20 gh200"},
                                         {"sm_100", "b100 b200 gb200"},
                                         {"sm_120", "blackwell 5060 5070 5080 5090"}}};

std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  for (const char letter : lower_case(name)) {
    if (letter == ' ' || letter == '-' || letter == '/' || letter == '_') {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  std::erase(words, "");
  return words;
}

Gpu guess_gpu(std::string_view name) {
  for (const std::string& word : words_of("t4 v100 v100s p100 p40 p4 gtx 2060 2070 2080")) {
    if (names_gpu(word, name)) {
      throw Error(ErrorKind::unsupported, "'{}' is older than sm_80, which the kernels need", name);
    }
  }
  const auto* models = std::ranges::find_if(kModels, [&](const Models& each) {
    return std::ranges::any_of(words_of(each.words),
                               [&](const std::string& word) { return names_gpu(word, name); });
  });
  Gpu gpu = gpu_for_target(models == kModels.end() ? "sm_80" : models->target);
  gpu.name = name;
  if (models == kModels.end()) {
    gpu.shared_bytes = gpu_for_target("sm_86").shared_bytes;
    logger().warn(
        "'{}' is no GPU that tilewright knows; assuming sm_80 with {} KB of shared memory", name,
        gpu.shared_bytes / 1024);
  }
  return gpu;
}

}  // namespace

bool names_gpu(std::string_view typed, std::string_view name) {
  const std::string lower = lower_case(typed);
  return lower == lower_case(name) || std::ranges::count(words_of(name), lower) != 0;
}

Gpu resolve_gpu(std::string_view typed, std::span<const Gpu> known) {
  const std::string lower = lower_case(typed);
  for (const Gpu& gpu : known) {
    if (lower_case(gpu.name) == lower) return gpu;
  }
  if (lower.starts_with("sm_")) return gpu_for_target(typed);

  const Gpu* match = nullptr;
  for (const Gpu& gpu : known) {
    if (!names_gpu(typed, gpu.name)) continue;
    if (match == nullptr) match = &gpu;
    if (match->name != gpu.name) {
      throw Error(ErrorKind::usage, "'{}' could be '{}' or '{}'; give the whole name", typed,
                  match->name, gpu.name);
    }
  }
  return match != nullptr ? *match : guess_gpu(typed);
}

}  // namespace tilewright
