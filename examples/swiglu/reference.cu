// The definition, written to be obviously right: a block a row.

extern "C" __global__ void swiglu_reference(const Dtype* gate, const Dtype* up, Dtype* out,
                                            long long gate_stride, long long up_stride) {
  const long long row = blockIdx.x;
  for (int i = threadIdx.x; i < kHidden; i += blockDim.x) {
    const float x = gate[row * gate_stride + i];
    out[row * kHidden + i] = Dtype(x / (1 + expf(-x)) * float(up[row * up_stride + i]));
  }
}
