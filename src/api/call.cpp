#include "api/call.h"

#include <algorithm>

#include "core/error.h"
#include "cuda/context.h"
#include "ops/attention/attention.h"
#include "ops/registry.h"
#include "ops/rotary/rotary.h"

namespace tilewright::api {
namespace {

template <class Public, class Inner>
constexpr bool same(Public outside, Inner inside) {
  return static_cast<int>(outside) == static_cast<int>(inside);
}

// The public numbers are frozen, and are passed on as they are.
static_assert(same(TW_BF16, DType::bf16) && same(TW_FP16, DType::fp16) &&
              same(TW_FP32, DType::fp32) && same(TW_INT32, DType::int32) &&
              same(TW_INT64, DType::int64) && same(TW_BOOL, DType::boolean));
static_assert(same(TW_ATTENTION_Q, attention::kQ) && same(TW_ATTENTION_K, attention::kK) &&
              same(TW_ATTENTION_V, attention::kV) && same(TW_ATTENTION_OUT, attention::kOut) &&
              same(TW_ATTENTION_LSE, attention::kLse) &&
              same(TW_ATTENTION_CU_SEQLENS_Q, attention::kCuSeqlensQ) &&
              same(TW_ATTENTION_CU_SEQLENS_K, attention::kCuSeqlensK) &&
              same(TW_ATTENTION_KV_LENS, attention::kKvLens) &&
              same(TW_ATTENTION_KEY_MASK, attention::kKeyMask) &&
              same(TW_ATTENTION_BLOCK_TABLE, attention::kBlockTable));
static_assert(same(TW_ATTENTION_SCALE, attention::kScale) &&
              same(TW_ATTENTION_SOFTCAP, attention::kSoftcap) &&
              same(TW_ATTENTION_MAX_SEQ_LEN, attention::kMaxSeqLen) &&
              same(TW_ATTENTION_MAX_KV_LEN, attention::kMaxKvLen) &&
              same(TW_ATTENTION_WINDOW, attention::kWindow));
static_assert(same(TW_ROTARY_Q, rotary::kQ) && same(TW_ROTARY_K, rotary::kK) &&
              same(TW_ROTARY_COS, rotary::kCos) && same(TW_ROTARY_SIN, rotary::kSin) &&
              same(TW_ROTARY_Q_OUT, rotary::kQOut) && same(TW_ROTARY_K_OUT, rotary::kKOut) &&
              same(TW_ROTARY_POSITION_IDS, rotary::kPositionIds));
static_assert(kMaxRank <= TW_MAX_RANK);

void check_array(const char* name, const void* first, std::size_t count, std::size_t most) {
  if (count > most) {
    throw Error(ErrorKind::usage, "a call has at most {} {}, not {}", most, name, count);
  }
  if (count > 0 && first == nullptr) {
    throw Error(ErrorKind::usage, "{} is a null pointer, but its count is {}", name, count);
  }
}

}  // namespace

CallReader::CallReader(const Problem& problem, int device, bool checks_pointers)
    : device_(device), checks_pointers_(checks_pointers) {
  const Op& op = find_op(problem.op);
  family_ = op.keys().family(problem).key();
  for (const Buffer& buffer : op.buffers(problem)) names_.at(buffer.slot) = buffer.name;
}

Arguments CallReader::read(const TwArguments& given) const {
  check_array("tensors", given.tensors, given.tensor_count, Arguments::kMaxTensors);
  check_array("scalars", given.scalars, given.scalar_count, Arguments::kMaxScalars);
  Arguments arguments;
  for (std::size_t slot = 0; slot < given.tensor_count; ++slot) {
    const TwTensor& tensor = given.tensors[slot];
    if (tensor.rank == 0) continue;
    check(slot, tensor);
    // The op refuses a rank beyond its own before it reads a size.
    TensorView& view = arguments.tensors[slot];
    view.data = tensor.data;
    view.dtype = static_cast<DType>(tensor.dtype);
    view.rank = tensor.rank;
    std::copy_n(tensor.shape, kMaxRank, view.shape.begin());
    std::copy_n(tensor.strides, kMaxRank, view.strides.begin());
  }
  std::copy_n(given.scalars, given.scalar_count, arguments.scalars.begin());
  return arguments;
}

void CallReader::check(std::size_t slot, const TwTensor& tensor) const {
  const std::string& name = names_[slot];
  if (name.empty()) {
    throw Error(ErrorKind::usage, "'{}' takes no tensor in slot {}; is a key missing?", family_,
                slot);
  }
  if (tensor.dtype < 0 || tensor.dtype > TW_BOOL) {
    throw Error(ErrorKind::usage, "{} must have a TwDType, from 0 to {}, not {}", name,
                int{TW_BOOL}, tensor.dtype);
  }
  int device = tensor.device;
  if (checks_pointers_ && device == device_ && tensor.data != nullptr) {
    device = cuda::device_of_pointer(tensor.data, device_).value_or(TW_HOST);
  }
  if (device != device_) {
    throw Error(ErrorKind::usage, "{} must be on device {}, not on {}", name, device_,
                device == TW_HOST ? "the host" : fmt::format("device {}", device));
  }
}

}  // namespace tilewright::api
