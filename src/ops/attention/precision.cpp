#include "ops/attention/precision.h"

#include "core/names.h"

namespace tilewright::attention {

Precision allowed_by(const Problem& problem) {
  return parse_name<Precision>(problem.text("precision", "exact"), "precision");
}

Precision kept_by(const Config& config) {
  if (config.template_name.ends_with("_relaxed")) return Precision::relaxed;
  if (!config.template_name.ends_with("_8bit")) return Precision::exact;
  // A foreign record may lack the parameter, and must not then pass for the more exact class.
  const auto fp8 = config.parameters.find("fp8");
  return fp8 != config.parameters.end() && fp8->second == 0 ? Precision::int8 : Precision::int8_fp8;
}

}  // namespace tilewright::attention
