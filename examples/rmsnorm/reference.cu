// The definition, written to be obviously right: a thread a row, in fp64.

extern "C" __global__ void rmsnorm_reference(const Dtype* x, const Dtype* weight, Dtype* out,
                                             int rows, float eps) {
  const long long row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  x += row * kHidden;
  out += row * kHidden;

  double squares = 0;
  for (int i = 0; i < kHidden; ++i) squares += double(float(x[i])) * float(x[i]);
  const double scale = 1 / sqrt(squares / kHidden + eps);
  for (int i = 0; i < kHidden; ++i) out[i] = Dtype(float(float(x[i]) * scale * float(weight[i])));
}
