#pragma once

#include "attention_call.h"

// The groups of arguments that several of the attention ops take.
namespace tilewright::python {

void set_block_size(Family& family, std::int64_t block_m, std::int64_t block_n);

struct Masking {
  bool top_left;
  std::optional<std::int64_t> window;
  std::optional<double> softcap;
  const OptionalTensor &sinks, &key_mask, &kv_lens, &cu_seqlens_q, &cu_seqlens_k;
  std::int64_t max_seq_len, max_kv_len;
  const OptionalTensor &block_table, &block_mask;
  std::int64_t block_m, block_n;

  // Before the inputs are set.
  void apply(Call& call) const;
};

// FlexAttention's functions and blocks.
struct Functions {
  const std::string& variant;
  const std::vector<Tensor>& captured;
  const std::vector<double>& numbers;
  const std::vector<Tensor>& lists;  // none, the first two, or all four of a BlockMask's for keys
  std::int64_t block_m, block_n;

  void apply(Call& call) const;
};

// The order of an output's axes in memory. Each of PyTorch's SDPA kernels has its own.
enum class OutputOrder : std::uint8_t { as_query, tokens_first, heads_first };

// Both are [batch, heads, tokens, head_dim].
TwTensor sdpa_output(const TwTensor& query, OutputOrder order);

// The call's output, whose axes are those of q.
Tensor allocate_in_order(Call& call, const Tensor& q, OutputOrder order);

}  // namespace tilewright::python
