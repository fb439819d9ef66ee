// One attention call of a known shape, through a plan.

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <tilewright/tilewright.h>

enum { kTokens = 1024, kHeads = 8, kHeadDim = 64, kBf16One = 0x3f80 };

static void check(TwStatus status) {
  if (status == TW_OK) return;
  fprintf(stderr, "%s\n", tw_last_error());
  exit(EXIT_FAILURE);
}

static void check_cuda(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  fprintf(stderr, "CUDA failed with error %d\n", result);
  exit(EXIT_FAILURE);
}

static void* device_ones(size_t bytes) {
  CUdeviceptr memory = 0;
  check_cuda(cuMemAlloc(&memory, bytes));
  check_cuda(cuMemsetD16(memory, kBf16One, bytes / 2));
  return (void*)memory;
}

int main(void) {
  CUcontext context = NULL;
  check_cuda(cuInit(0));
  check_cuda(cuDevicePrimaryCtxRetain(&context, 0));
  check_cuda(cuCtxSetCurrent(context));

  TwTensor tensors[4];  // q, k, v and out
  for (int slot = TW_ATTENTION_Q; slot <= TW_ATTENTION_OUT; ++slot) {
    const int row = kHeads * kHeadDim;
    tensors[slot] = (TwTensor){.data = device_ones(2 * kTokens * row),
                               .device = 0,
                               .dtype = TW_BF16,
                               .rank = 4,
                               .shape = {1, kTokens, kHeads, kHeadDim},
                               .strides = {kTokens * row, row, kHeadDim, 1}};
  }
  const TwArguments arguments = {.tensors = tensors, .tensor_count = 4};

  TwStore* store = NULL;
  const TwPlan* plan = NULL;
  size_t bytes = 0;
  check(tw_store_open(NULL, &store));
  check(tw_make_plan(store, 0, "attention batch=1 seq_len=1024 heads=8 head_dim=64 dtype=bf16",
                     &plan));
  check(tw_plan_scratch_bytes(plan, &arguments, &bytes));
  check(tw_plan_launch(plan, &arguments, bytes > 0 ? device_ones(bytes) : NULL, bytes, NULL));
  check_cuda(cuCtxSynchronize());

  TwAnswer answer = {.size = sizeof answer};
  check(tw_plan_answer(plan, &answer));
  printf("ran %s, which is %s\n", answer.config,
         answer.origin == TW_ORIGIN_EXACT ? "tuned" : "not tuned: try `tilewright tune --wanted`");
  tw_store_close(store);
  return EXIT_SUCCESS;
}
