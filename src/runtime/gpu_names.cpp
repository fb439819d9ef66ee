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

// The cards that MIG can slice, each with the SMs of its smallest whole variant.
constexpr std::array<std::pair<std::string_view, int>, 11> kSlicedCards{{{"a100", 108},
                                                                         {"a800", 108},
                                                                         {"a30", 56},
                                                                         {"h100", 114},
                                                                         {"h800", 114},
                                                                         {"h200", 132},
                                                                         {"gh200", 132},
                                                                         {"h20", 78},
                                                                         {"b100", 132},
                                                                         {"b200", 148},
                                                                         {"gb200", 148}}};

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

bool is_named_as_slice(const Gpu& gpu) { return names_gpu("mig", gpu.name); }

// A slice may have its card's name, and be the only one of that name that has results.
Gpu whole_card(Gpu gpu, std::span<const Gpu> known) {
  for (const Gpu& each : known) {
    if (each.name == gpu.name && each.sm_count > gpu.sm_count) gpu = each;
  }
  if (is_named_as_slice(gpu)) return gpu;
  for (const auto& [model, sm_count] : kSlicedCards) {
    if (names_gpu(model, gpu.name)) gpu.sm_count = std::max(gpu.sm_count, sm_count);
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
    if (lower_case(gpu.name) == lower) return whole_card(gpu, known);
  }
  if (lower.starts_with("sm_")) return gpu_for_target(typed);

  const bool is_of_slices = lower == "mig" || lower.find("g.") != lower.npos;  // "1g.10gb"
  const Gpu* match = nullptr;
  for (const Gpu& gpu : known) {
    if (!names_gpu(typed, gpu.name) || (is_named_as_slice(gpu) && !is_of_slices)) continue;
    if (match == nullptr) match = &gpu;
    if (match->name != gpu.name) {
      throw Error(ErrorKind::usage, "'{}' could be '{}' or '{}'; give the whole name", typed,
                  match->name, gpu.name);
    }
  }
  return match != nullptr ? whole_card(*match, known) : guess_gpu(typed);
}

}  // namespace tilewright
