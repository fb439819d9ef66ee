// Each row is read once, into the registers of kThreads threads. Dtype and the constants that start
// with k come from rmsnorm.json.

constexpr int kWarp = 32;

struct alignas(kVector * sizeof(Dtype)) Vector {
  Dtype values[kVector];
};

// Over the threads of one row. Every thread of the block must call it.
__device__ float row_sum(float value) {
  __shared__ float of_warps[kRowsABlock][kThreads / kWarp];
  for (int offset = kWarp / 2; offset > 0; offset /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, offset);
  }
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.y][threadIdx.x / kWarp] = value;
  __syncthreads();
  float sum = 0;
  for (const float part : of_warps[threadIdx.y]) sum += part;
  return sum;
}

extern "C" __global__ void __launch_bounds__(kThreads* kRowsABlock)
    rmsnorm(const Vector* __restrict__ x, const Vector* __restrict__ weight,
            Vector* __restrict__ out, int rows, float eps) {
  constexpr int kVectors = kHidden / kVector;
  const long long row = blockIdx.x * kRowsABlock + threadIdx.y;

  Vector held[kSteps];
  float squares = 0;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const int column = step * kThreads + threadIdx.x;
    if (row >= rows || column >= kVectors) continue;
    held[step] = x[row * kVectors + column];
    for (const float value : held[step].values) squares += value * value;
  }
  const float scale = rsqrtf(row_sum(squares) / kHidden + eps);

#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const int column = step * kThreads + threadIdx.x;
    if (row >= rows || column >= kVectors) continue;
    Vector result = weight[column];
    for (int i = 0; i < kVector; ++i) {
      result.values[i] = Dtype(float(held[step].values[i]) * scale * float(result.values[i]));
    }
    out[row * kVectors + column] = result;
  }
}
