#include "worker/harness.h"

#include "core/error.h"
#include "ops/registry.h"
#include "worker/attention/attention.h"
#include "worker/manifest/harness.h"
#include "worker/rotary/rotary.h"

namespace tilewright::worker {

const Harness& find_harness(std::string_view op) {
  if (op == "attention") return attention_harness();
  if (op == "attention_backward") return backward_harness();
  if (op == "rotary") return rotary_harness();
  if (op == "rotary_backward") return rotary_backward_harness();
  if (const auto* own = manifest::ManifestOp::of(find_op(op))) return manifest_harness(*own);
  throw Error(ErrorKind::unsupported, "the worker has no reference for the op '{}'", op);
}

}  // namespace tilewright::worker
