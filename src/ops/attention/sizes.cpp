#include "ops/attention/sizes.h"

#include <algorithm>

#include "ops/attention/binding.h"
#include "ops/tensor_check.h"

namespace tilewright::attention {
namespace {

constexpr std::int64_t kDecodedKeys = 4096;

// In the order of the size keys.
enum Index : std::uint8_t { kBatch, kSeqLen, kKvLen, kTotalTokens, kTotalKvTokens };

CallSizes sizes_of(const Shape& shape) {
  return {shape.batch, shape.seq_len, shape.kv_len, shape.total_tokens, shape.total_kv_tokens};
}

// A packed batch's longest sequence. The caller's hint may be absent or wrong, which costs only
// time.
int longest(double hint, int total, int batch) {
  const int mean = kernel::ceil_div(total, std::max(batch, 1));
  return hint >= 1 && hint < total ? std::max(static_cast<int>(hint), mean) : total;
}

}  // namespace

Shape with_sizes_of(const Shape& family, const Arguments& arguments) {
  Shape shape = family;
  const auto size = [&](Slot slot, std::size_t axis) {
    return static_cast<int>(size_at(arguments.tensors[slot], axis));
  };
  if (family.packed) {
    shape.batch = std::max(size(kCuSeqlensQ, 0) - 1, 0);
    shape.total_tokens = size(kQ, 0);
    shape.total_kv_tokens = family.page_size > 0 ? shape.total_tokens : size(kK, 0);
    shape.seq_len = longest(arguments.scalars[kMaxSeqLen], shape.total_tokens, shape.batch);
    shape.kv_len = longest(arguments.scalars[kMaxKvLen], shape.total_kv_tokens, shape.batch);
  } else {
    shape.batch = size(kQ, 0);
    shape.seq_len = size(kQ, 1);
    shape.kv_len = size(kK, 1);
  }
  if (family.page_size > 0) {
    const std::int64_t slots = std::int64_t{size(kBlockTable, 1)} * family.page_size;
    shape.kv_len = size(kK, 0) == 0 ? 0 : static_cast<int>(std::min(slots, kMaxSize));
  }
  return shape;
}

AttentionSizes::AttentionSizes(const Keys& keys, const Problem& family)
    : SizeReader(keys, family), family_(SizeReader::problem({})) {}

CallSizes AttentionSizes::true_sizes(const Arguments& arguments) const {
  return sizes_of(with_sizes_of(family_, arguments));
}

// Configs differ in their bits, so a deterministic call's is chosen as if for a usual batch.
CallSizes AttentionSizes::of_call(const Arguments& arguments) const {
  const CallSizes sizes = true_sizes(arguments);
  if (!family_.deterministic) return sizes;
  if (family_.packed) return mixed_step();
  const std::int64_t queries = sizes[kSeqLen];
  if (queries <= kMostDecodedQueries) return {16, queries, kDecodedKeys};
  return {2, queries, queries};
}

// A serving engine's: a chunk of a prompt, and sequences that decode.
CallSizes AttentionSizes::mixed_step() const {
  constexpr std::int64_t kTokens = 544;
  return {32, 512, 2 * kDecodedKeys, kTokens, family_.page_size > 0 ? kTokens : 16 * kDecodedKeys};
}

void AttentionSizes::check(const Arguments& arguments) const {
  [[maybe_unused]] const Binding call(family_, arguments);
}

CallSizes AttentionSizes::of_problem(const Problem& problem) const {
  return sizes_of(Shape(problem));
}

Problem AttentionSizes::problem(const CallSizes& sizes) const {
  CallSizes filled = sizes;
  for (const Index total : {kTotalTokens, kTotalKvTokens}) {
    if (family_.packed && filled[total] == 0) filled[total] = 1;
  }
  return SizeReader::problem(filled);
}

std::optional<std::size_t> AttentionSizes::growing(const CallSizes& sizes) const {
  if (sizes[kKvLen] == 0 || sizes[kSeqLen] > kMostDecodedQueries) return std::nullopt;
  return kKvLen;
}

// The longest come first, since their configs serve short problems better than the reverse.
std::vector<CallSizes> AttentionSizes::typical() const {
  std::vector<CallSizes> all;
  if (family_.packed) all.push_back(mixed_step());
  if (family_.packed && family_.deterministic) return all;
  for (const std::int64_t queries : {16384, 4096, 1536, 512, 160, 48, 16, 8, 4, 1}) {
    for (const std::int64_t batch : {1, 16}) {
      const std::int64_t keys = queries <= kMostDecodedQueries ? kDecodedKeys : queries;
      const std::int64_t packed = family_.packed ? batch : 0;
      all.push_back({batch, queries, keys, packed * queries,
                     packed * (family_.page_size > 0 ? queries : keys)});
    }
  }
  return all;
}

CallSizes AttentionSizes::end_of_range(const CallSizes& sizes) const {
  CallSizes end = SizeReader::end_of_range(sizes);
  end[kTotalKvTokens] = end[kTotalTokens];  // no choice depends on its own value
  return end;
}

}  // namespace tilewright::attention
