extern "C" __global__ void flawed_reference(int* marks, float* total, const float* x, long long,
                                            long long) {
  total[blockIdx.x] += x[blockIdx.x];
  marks[blockIdx.x] = 1;
}
