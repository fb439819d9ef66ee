#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ops/attention/precision.h"
#include "ops/template.h"

// Attention's templates, and what their spaces declare of them.
namespace tilewright::attention {

// What a template's launch takes. See launch/plan.cpp.
enum class Launcher : std::uint8_t { cp_async, split_kv, tma, quantized_cp_async, quantized_tma };
constexpr std::array<std::string_view, 5> names_of(Launcher) {
  return {"cp_async", "split_kv", "tma", "quantized_cp_async", "quantized_tma"};
}

constexpr bool uses_tma(Launcher launcher) {
  return launcher == Launcher::tma || launcher == Launcher::quantized_tma;
}
constexpr bool quantizes(Launcher launcher) {
  return launcher == Launcher::quantized_cp_async || launcher == Launcher::quantized_tma;
}

// Makes illegal a problem with an option that is not listed. It reads the fact `options`.
void require_support(const Field& supports, Space& space);

// Each space has gained the constraints that follow from its `supports` and `precision`. They read
// the facts `options`, as Shape has it, and `allowed_precision`.
std::vector<Template> attention_templates();

// The config is of one of them.
Launcher launcher_of(const Config& config);

// A foreign config whose class cannot be told counts as the least exact.
Precision kept_by(const Config& config);

}  // namespace tilewright::attention
