constexpr int kCrashes = 1, kHangs = 2, kSkipsLastTile = 3, kWritesNan = 4;

// `zero` hides the crash and the hang from the compiler, which may drop what is undefined.
extern "C" __global__ void flawed(int* marks, float* total, const float* x, long long n,
                                  long long zero) {
  const long long i = 1LL * blockIdx.x * kThreads + threadIdx.x;
  if (kFlaw == kCrashes) *reinterpret_cast<volatile int*>(zero) = 1;
  while (kFlaw == kHangs && zero == 0) *static_cast<volatile int*>(marks) = 0;
  if (i >= n) return;
  total[i] += kFlaw == kWritesNan ? __int_as_float(0x7fc00000) : x[i];
  if (kFlaw != kSkipsLastTile || blockIdx.x + 1 < gridDim.x) marks[i] = 1;
}
