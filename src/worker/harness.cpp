#include "worker/harness.h"

#include "core/error.h"
#include "worker/attention/attention.h"
#include "worker/rotary/rotary.h"

namespace tilewright::worker {

const Harness& find_harness(std::string_view op) {
  if (op == "attention") return attention_harness();
  if (op == "rotary") return rotary_harness();
  throw Error(ErrorKind::unsupported, "the worker has no reference for the op '{}'", op);
}

}  // namespace tilewright::worker
