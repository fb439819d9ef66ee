#include "ops/attention/mask_binding.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <span>

#include "core/error.h"
#include "ops/tensor_check.h"

namespace tilewright::attention {
namespace {

using kernel::ceil_div;
using kernel::RowNumbers;

// A tensor as [batch, head, row, column].
struct Broadcast {
  kernel::Matrices matrices;
  std::array<int, 4> sizes;  // 1 where it is broadcast
};

// `wanted` may have kAnySize. With three of them, the tensor has no columns.
Broadcast broadcast(std::string_view name, const TensorView& tensor, DType dtype,
                    std::initializer_list<std::int64_t> wanted) {
  const int rank = static_cast<int>(wanted.size()), lacking = rank - tensor.rank;
  if (tensor.rank < 1 || lacking < 0) {
    throw Error(ErrorKind::usage, "{} must have 1 to {} dimensions, not {}", name, rank,
                tensor.rank);
  }
  if (tensor.dtype != dtype) {
    throw Error(ErrorKind::usage, "{} must be {}, not {}", name, dtype_name(dtype),
                dtype_name(tensor.dtype));
  }
  std::array<int, 4> sizes{1, 1, 1, 1};
  std::array<kernel::i64, 4> strides{};
  for (int axis = lacking; axis < rank; ++axis) {
    const std::int64_t size = tensor.shape.at(axis - lacking), goal = wanted.begin()[axis];
    if (size < 0 || size > kMaxSize || (size != 1 && size != goal && goal != kAnySize)) {
      throw Error(ErrorKind::usage, "{} must broadcast to {}, but has the shape [{}]", name,
                  describe_shape(wanted),
                  fmt::join(std::span(tensor.shape).first(tensor.rank), ", "));
    }
    strides.at(axis) = size == 1 ? 0 : tensor.strides.at(axis - lacking) * dtype_bytes(dtype);
    const bool is_expanded = strides.at(axis) == 0 && size > 0 && goal != kAnySize;
    sizes.at(axis) = is_expanded ? 1 : static_cast<int>(size);
  }
  if (std::ranges::count(sizes, 0) == 0 &&
      (tensor.data == nullptr ||
       reinterpret_cast<std::uintptr_t>(tensor.data) % dtype_bytes(dtype) != 0)) {
    throw Error(ErrorKind::usage, "{} must point at an element, not at {}", name, tensor.data);
  }
  return {{static_cast<char*>(tensor.data), strides[0], strides[1], strides[2], strides[3]}, sizes};
}

class MaskBinder {
 public:
  MaskBinder(const Shape& shape, const Arguments& arguments,
             kernel::AttentionParameters& parameters)
      : shape_(shape), tensors_(arguments.tensors), parameters_(parameters) {
    // A packed batch's longest sequence is only a hint.
    const bool is_unbounded = shape.packed && shape.page_size == 0;
    parameters.lists.keys = is_unbounded ? shape.total_kv_tokens : shape.kv_len;
  }

  void bind_dense() {
    const auto [values, sizes] = matrices("mask", kMask, shape_.mask_dtype(), 1, 1);
    constexpr int kSide = kernel::MaskParameters::kCellSide;
    kernel::MaskParameters& mask = parameters_.mask;
    mask.values = values;
    mask.queries = sizes[2];
    mask.keys = sizes[3];
    mask.cell_rows = row_numbers("mask", sizes[0], sizes[1], ceil_div(sizes[2], kSide));
    mask.cell_columns = kernel::Divisor::of(std::max(ceil_div(sizes[3], kSide), 1));
    cover_keys(sizes[3], 1);
  }

  void bind_table() {
    const auto [table, sizes] =
        matrices("block_mask", kBlockMask, DType::boolean, shape_.block_m, shape_.block_n);
    kernel::BlockMaskParameters& mask = parameters_.block_mask;
    mask.table = table;
    mask.table_rows = row_numbers("block_mask", sizes[0], sizes[1], sizes[2]);
    mask.columns = sizes[3];
    cover_keys(sizes[3], shape_.block_n);
  }

  void bind_lists() {
    kernel::BlockMaskParameters& mask = parameters_.block_mask;
    std::array<int, 3> sizes{1, 1, 1};
    const auto bind = [&](const char* counts_name, Slot counts_slot, const char* indexes_name,
                          Slot indexes_slot) {
      const std::int64_t rows = rows_of(shape_.block_m);
      const Broadcast counts = broadcast(counts_name, tensors_[counts_slot], DType::int32,
                                         {shape_.batch, shape_.heads, rows});
      const Broadcast indexes = broadcast(indexes_name, tensors_[indexes_slot], DType::int32,
                                          {shape_.batch, shape_.heads, rows, kAnySize});
      for (const Broadcast& each : {counts, indexes}) {
        if (each.sizes[2] != 1 && sizes[2] != 1 && each.sizes[2] != sizes[2]) {
          throw Error(ErrorKind::usage, "the block lists have {} rows and {}", sizes[2],
                      each.sizes[2]);
        }
        for (int axis = 0; axis < 3; ++axis) {
          if (each.sizes.at(axis) != 1) sizes.at(axis) = each.sizes.at(axis);
        }
      }
      return kernel::BlockIndexes{counts.matrices, indexes.matrices, indexes.sizes[3]};
    };
    mask.partial = bind("kv_num_blocks", kPartialCounts, "kv_indices", kPartialIndexes);
    if (tensors_[kFullCounts].rank > 0 || tensors_[kFullIndexes].rank > 0) {
      mask.full = bind("full_kv_num_blocks", kFullCounts, "full_kv_indices", kFullIndexes);
    }
    mask.table_rows = row_numbers("kv_num_blocks", sizes[0], sizes[1], sizes[2]);
    mask.columns = ceil_div(parameters_.lists.keys, shape_.block_n);
  }

 private:
  [[nodiscard]] std::int64_t rows_of(int block_m) const {
    return shape_.packed ? kAnySize : ceil_div(shape_.seq_len, block_m);
  }

  [[nodiscard]] Broadcast matrices(const char* name, Slot slot, DType dtype, int block_m,
                                   int block_n) const {
    const bool has_own_keys = shape_.packed || shape_.page_size > 0;
    return broadcast(name, tensors_[slot], dtype,
                     {shape_.batch, shape_.heads, rows_of(block_m),
                      has_own_keys ? kAnySize : ceil_div(shape_.kv_len, block_n)});
  }

  [[nodiscard]] RowNumbers row_numbers(const char* name, int batch, int heads, int rows) const {
    if (rows == 0 && shape_.tokens() > 0) throw Error(ErrorKind::usage, "{} has no rows", name);
    if (1.0 * batch * heads * rows > kMaxSize) {
      throw Error(ErrorKind::unsupported, "{} may have at most {} rows", name, kMaxSize);
    }
    return RowNumbers::of(batch, heads, std::max(rows, 1));
  }

  // Keys past a mask's last column are hidden.
  void cover_keys(int columns, int block_n) {
    if (columns == 1) return;
    int& keys = parameters_.lists.keys;
    keys = static_cast<int>(std::min<std::int64_t>(keys, std::int64_t{columns} * block_n));
  }

  const Shape& shape_;
  const decltype(Arguments::tensors)& tensors_;
  kernel::AttentionParameters& parameters_;
};

}  // namespace

void bind_masks(const Shape& shape, const Arguments& arguments,
                kernel::AttentionParameters& parameters) {
  MaskBinder binder(shape, arguments, parameters);
  if (shape.mask != MaskKind::none) binder.bind_dense();
  if (shape.block_mask) binder.bind_table();
  if (shape.block_lists) binder.bind_lists();
}

kernel::Matrices bind_like_mask(const char* name, const TensorView& tensor, DType dtype,
                                const Shape& shape) {
  return broadcast(name, tensor, dtype,
                   {shape.batch, shape.heads, shape.packed ? kAnySize : shape.seq_len,
                    shape.packed ? kAnySize : shape.kv_len})
      .matrices;
}

}  // namespace tilewright::attention
