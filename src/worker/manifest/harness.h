#pragma once

#include "ops/manifest/manifest_op.h"
#include "worker/harness.h"

namespace tilewright::worker {

// Draws inputs as the manifest says, and runs its reference kernel for the answers.
const Harness& manifest_harness(const manifest::ManifestOp& op);

}  // namespace tilewright::worker
