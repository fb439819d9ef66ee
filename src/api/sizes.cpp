#include "api/sizes.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/text.h"
#include "ops/attention/binding.h"
#include "ops/manifest/manifest_op.h"
#include "ops/registry.h"
#include "ops/rotary/binding.h"
#include "ops/tensor_check.h"
#include "runtime/problem_text.h"

namespace tilewright::api {
namespace {

constexpr int kSignificantBits = 5;

std::int64_t size_at(const TensorView& tensor, std::size_t axis) {
  return std::clamp<std::int64_t>(tensor.shape[axis], 0, kMaxSize);
}

std::int64_t longest(double hint, std::int64_t total) {
  return hint >= 1 && hint < static_cast<double>(total) ? static_cast<std::int64_t>(hint) : total;
}

int dropped_bits(std::int64_t size) {
  const auto width = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size)));
  return std::max(0, width - kSignificantBits);
}

std::int64_t round_up(std::int64_t size) {
  const std::int64_t step = std::int64_t{1} << dropped_bits(size);
  return (size + step - 1) & -step;
}

}  // namespace

Problem SizeReader::parse_family(std::string_view text) {
  Problem typed = typed_problem(text);
  const Op& op = find_op(typed.op);
  for (const Key& key : op.keys().all()) {
    if (!key.is_size) continue;
    std::erase_if(typed.values, [&](const auto& given) {
      const std::string name = lower_case(given.first);
      return name == key.name || std::ranges::count(key.aliases, name) != 0;
    });
    typed.values[key.name] = key.least;
  }
  Problem family = op.keys().family({op.name(), op.keys().parse(op.name(), typed.values)});
  return op.keys().family(op.parse(SizeReader(std::move(family)).smallest_problem().values));
}

SizeReader::SizeReader(Problem family)
    : family_(std::move(family)),
      is_attention_(family_.op == attention::op().name()),
      is_packed_(is_attention_ && family_.flag("packed")),
      page_size_(is_attention_ ? family_.integer("page_size") : 0) {
  if (const auto* own = manifest::ManifestOp::of(find_op(family_.op))) {
    manifest_ = &own->manifest();
    binding_.emplace(*manifest_, family_);
  }
}

Sizes SizeReader::of(const Arguments& arguments) const {
  using attention::kBlockTable, attention::kCuSeqlensQ, attention::kK;
  if (binding_) return {.own = binding_->sizes_of(arguments)};
  const auto& tensors = arguments.tensors;
  const TensorView& q = tensors[0];
  Sizes sizes{.batch = size_at(q, 0), .seq_len = size_at(q, 1)};
  if (!is_attention_) return sizes;

  sizes.kv_len = size_at(tensors[kK], 1);
  if (is_packed_) {
    sizes.batch = std::max<std::int64_t>(size_at(tensors[kCuSeqlensQ], 0) - 1, 0);
    sizes.total_tokens = size_at(q, 0);
    sizes.total_kv_tokens = page_size_ > 0 ? sizes.total_tokens : size_at(tensors[kK], 0);
    sizes.seq_len = longest(arguments.scalars[attention::kMaxSeqLen], sizes.total_tokens);
    sizes.kv_len = longest(arguments.scalars[attention::kMaxKvLen], sizes.total_kv_tokens);
  }
  if (page_size_ > 0) {
    sizes.kv_len = std::min(size_at(tensors[kBlockTable], 1) * page_size_, kMaxSize);
  }
  return sizes;
}

Sizes SizeReader::of(const Problem& problem) const {
  if (manifest_ != nullptr) return {.own = manifest_->sizes_of(problem)};
  if (!is_attention_) return {problem.integer("batch"), problem.integer("seq_len")};
  const attention::Shape shape(problem);
  return {shape.batch, shape.seq_len, shape.kv_len, shape.total_tokens, shape.total_kv_tokens};
}

void SizeReader::check(const Arguments& arguments) const {
  if (binding_) {
    binding_->check(arguments);
  } else if (is_attention_) {
    [[maybe_unused]] const attention::Binding call(attention::Shape(smallest_problem()), arguments);
  } else {
    rotary::bind(rotary::Shape(smallest_problem()), arguments);
  }
}

Problem SizeReader::problem(const Sizes& sizes) const {
  Values values = family_.values;
  if (manifest_ != nullptr) {
    for (std::size_t i = 0; i < manifest_->sizes.size(); ++i) {
      const Key& key = manifest_->keys[i];
      values[key.name] = std::clamp(sizes.own[i], key.least, key.most);
    }
    return {family_.op, std::move(values)};
  }
  const auto set = [&](const char* name, std::int64_t size) {
    values[name] = std::max<std::int64_t>(size, 1);
  };
  set("batch", sizes.batch);
  set("seq_len", sizes.seq_len);
  if (is_attention_) set("kv_len", sizes.kv_len);
  if (is_packed_) {
    set("total_tokens", sizes.total_tokens);
    set("total_kv_tokens", sizes.total_kv_tokens);
  }
  return {family_.op, find_op(family_.op).keys().parse(family_.op, values)};
}

Sizes end_of_range(const Sizes& sizes) {
  const auto power_of_two = std::bit_ceil(static_cast<std::uint64_t>(sizes.kv_len));
  manifest::SizeValues own = sizes.own;
  for (std::int64_t& size : own) size = round_up(size);
  return {.batch = round_up(sizes.batch),
          .seq_len = round_up(sizes.seq_len),
          .kv_len = sizes.is_decoding() ? static_cast<std::int64_t>(power_of_two)
                                        : round_up(sizes.kv_len),
          .total_tokens = round_up(sizes.total_tokens),
          .total_kv_tokens = round_up(sizes.total_tokens),  // no choice depends on its own value
          .own = own};
}

std::uint64_t key_of_range(const Sizes& end) {
  std::uint64_t key = 1;
  const manifest::SizeValues usual{end.batch, end.seq_len, end.kv_len, end.total_tokens};
  for (const std::int64_t size : end.own == manifest::SizeValues{} ? usual : end.own) {
    const int exponent = dropped_bits(size);
    key = (key << 5 | exponent) << kSignificantBits | size >> exponent;
  }
  return key;
}

}  // namespace tilewright::api
