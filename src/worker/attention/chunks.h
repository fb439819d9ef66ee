#pragma once

#include <cstdint>
#include <functional>

#include "ops/attention/attention.h"
#include "worker/attention/attention.h"
#include "worker/attention/masks.h"

// What the references of attention's two passes share.
namespace tilewright::worker {

// Views of one sequence, whatever the batch's layout.
class Sequence {
 public:
  // Both must outlive it.
  Sequence(const attention::Shape& shape, const Tensors& inputs, std::int64_t index)
      : shape_(&shape), inputs_(&inputs), index_(index) {}

  [[nodiscard]] std::int64_t index() const { return index_; }
  // [queries, heads, channels]
  [[nodiscard]] Tensor queries_of(const Tensor& tensor) const;
  // [queries, heads, 1], of a tensor that is shaped as the log-sum-exp.
  [[nodiscard]] Tensor rows_of(const Tensor& tensor) const;
  // [keys in use, kv_heads, channels]. Of a paged tensor it is a copy.
  [[nodiscard]] Tensor keys_of(const Tensor& tensor) const;

 private:
  const attention::Shape* shape_;
  const Tensors* inputs_;
  std::int64_t index_;
};

// Some queries of some heads against all of their sequence's keys. The heads of a group share their
// keys, so they are more rows of one product.
struct Chunk {
  // From [queries, heads, channels]: a view, and a copy as [kv_heads, group * rows, channels].
  [[nodiscard]] Tensor part_of(const Tensor& queries) const;
  [[nodiscard]] Tensor read(const Tensor& queries) const;
  void write(const Tensor& queries, const Tensor& values) const;
  // A view as [kv_heads, keys, channels], from [keys, kv_heads, channels].
  [[nodiscard]] Tensor keys_part_of(const Tensor& keys) const;

  const Sequence& sequence;
  ScoreWindow window;
  std::int64_t group_size;
  Type type;
  double scale;
  Tensor q{}, k{}, v{};  // q is scaled

  // These are [kv_heads, group * rows, keys or 1]. The last three may be undefined.
  Tensor weights{}, lse{};
  Tensor tanh{};     // under softcap
  Tensor dropout{};  // what it multiplies each weight by
  Tensor sink_weight{};
};

// Covers every query, with as many scores at once as the options allow.
void for_each_chunk(const attention::Shape& shape, const Tensors& inputs, ReferenceOptions options,
                    const std::function<void(const Chunk&)>& visit);

// PyTorch cannot run a user's variant, so the plain kernel of the first-use check does, in fp32. It
// fills the tensors of `outputs`.
void run_plain_kernel(const Problem& problem, Tensors call, const Tensors& outputs);

}  // namespace tilewright::worker
