// The template `portable_8bit`: the class `int8` from sm_80 on, and `int8_fp8` from sm_89 on. It is
// forward.cuh with another main loop, after the launches of quant/.
#include "attention/quant/quantize.cuh"
#include "attention/sm80/kernel.cuh"
#include "attention/sm80/mainloop_8bit.cuh"

namespace tilewright::kernel {

extern "C" __global__ __launch_bounds__(kThreads, kCtasPerSm) void attention(
    const __grid_constant__ QuantizedParameters parameters) {
  persistent_kernel<Mainloop8>(parameters, parameters.attention);
}

}  // namespace tilewright::kernel
