#pragma once

#include <cuda.h>

#include "core/gpu.h"

// TILEWRIGHT_PARTITION=SMS,KB lets a part of a large card stand in for a small one: a green context
// of that many SMs, whose blocks get that much shared memory.
namespace tilewright::cuda {

// The whole card if the variable is unset. A partition's name is that of no card.
Gpu describe_partition(int ordinal);

// A new stream that runs on the partition alone, and lasts as long as the process; else null.
CUstream partition_stream(int ordinal);

}  // namespace tilewright::cuda
