#include "runtime/gpu_names.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"

namespace tilewright {
namespace {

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

struct Model {
  int arch;
  int least_whole_sms;  // 0 unless MIG can slice it
};

std::optional<Model> model_of(std::string_view name) {
  for (const Architecture& architecture : architectures()) {
    for (const std::string& word : words_of(architecture.models)) {
      const std::size_t colon = word.find(':');
      if (!names_gpu(word.substr(0, colon), name)) continue;
      return Model{architecture.arch, colon == word.npos ? 0 : std::stoi(word.substr(colon + 1))};
    }
  }
  return std::nullopt;
}

Gpu guess_gpu(std::string_view name) {
  for (const std::string& word : words_of("t4 v100 v100s p100 p40 p4 gtx 2060 2070 2080")) {
    if (names_gpu(word, name)) {
      throw Error(ErrorKind::unsupported, "'{}' is older than sm_80, which the kernels need", name);
    }
  }
  const std::optional<Model> model = model_of(name);
  Gpu gpu = gpu_for_target(fmt::format("sm_{}", model ? model->arch : 80));
  gpu.name = name;
  if (!model) {
    gpu.shared_bytes = gpu_for_target("sm_86").shared_bytes;
    logger().warn(
        "'{}' is no GPU that tilewright knows; assuming sm_80 with {} KB of shared memory", name,
        gpu.shared_bytes / 1024);
  }
  return gpu;
}

bool is_named_as_slice(const Gpu& gpu) {
  return names_gpu("mig", gpu.name) || names_gpu("partition", gpu.name);
}

// A slice may have its card's name, and be the only one of that name that has results.
Gpu whole_card(Gpu gpu, std::span<const Gpu> known) {
  for (const Gpu& each : known) {
    if (each.name == gpu.name && each.sm_count > gpu.sm_count) gpu = each;
  }
  if (is_named_as_slice(gpu)) return gpu;
  if (const auto model = model_of(gpu.name)) {
    gpu.sm_count = std::max(gpu.sm_count, model->least_whole_sms);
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

  const bool is_of_slices =
      lower == "mig" || lower == "partition" || lower.find("g.") != lower.npos;  // "1g.10gb"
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
