// A thread takes one vector of a row. Dtype and the constants that start with k come from swiglu.json.

struct alignas(kVector * sizeof(Dtype)) Vector {
  Dtype values[kVector];
};

extern "C" __global__ void __launch_bounds__(kThreads)
    swiglu(const Dtype* __restrict__ gate, const Dtype* __restrict__ up, Vector* __restrict__ out,
           long long gate_stride, long long up_stride) {
  const long long row = blockIdx.x;
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= kHidden / kVector) return;

  const Vector gates = reinterpret_cast<const Vector*>(gate + row * gate_stride)[column];
  Vector result = reinterpret_cast<const Vector*>(up + row * up_stride)[column];
  for (int i = 0; i < kVector; ++i) {
    const float x = gates.values[i];
    result.values[i] = Dtype(__fdividef(x, 1 + __expf(-x)) * float(result.values[i]));
  }
  out[row * (kHidden / kVector) + column] = result;
}
