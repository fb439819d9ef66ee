#include "ops/attention/launch/tensor_maps.h"

#include <algorithm>
#include <array>

#include "cuda/driver.h"

namespace tilewright::attention {
namespace {

struct MapAxis {
  int size;
  kernel::i64 stride;
  int box;
};

void encode(kernel::TensorMap& map, char* data, int head_dim, MapAxis inner, MapAxis middle,
            MapAxis outer) {
  std::array<cuuint64_t, 4> sizes{static_cast<cuuint64_t>(head_dim)};
  std::array<cuuint64_t, 3> strides{};
  std::array<cuuint32_t, 4> box{64};
  constexpr std::array<cuuint32_t, 4> kSteps{1, 1, 1, 1};
  std::size_t index = 0;
  for (const MapAxis& axis : {inner, middle, outer}) {
    strides.at(index++) = axis.stride;
    sizes.at(index) = axis.size;
    box.at(index) = axis.box;
  }
  cuda::check(cuda::driver().cuTensorMapEncodeTiled(
                  reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, data,
                  sizes.data(), strides.data(), box.data(), kSteps.data(),
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
              "describing a tensor");
}

}  // namespace

void map_queries(kernel::TensorMap& map, const kernel::Rows& q, const Shape& shape, int pack) {
  constexpr int kWarpgroupRows = 64;
  pack = std::min(pack, kWarpgroupRows);
  encode(map, q.data, shape.head_dim, {shape.heads, q.head_stride, pack},
         {shape.packed ? shape.total_tokens : shape.seq_len, q.token_stride, kWarpgroupRows / pack},
         {shape.packed ? 1 : shape.batch, q.batch_stride, 1});
}

void map_query_rows(kernel::TensorMap& map, const kernel::Rows& tensor, int head_dim,
                    const Shape& shape, int rows) {
  encode(map, tensor.data, head_dim,
         {shape.packed ? shape.total_tokens : shape.seq_len, tensor.token_stride, rows},
         {shape.heads, tensor.head_stride, 1},
         {shape.packed ? 1 : shape.batch, tensor.batch_stride, 1});
}

bool map_mask(kernel::TensorMap& map, const kernel::MaskParameters& mask, const Shape& shape,
              int pack) {
  constexpr int kWarpRows = 16;
  const auto [data, batch_stride, head_stride, row_stride, key_stride] = mask.values;
  const kernel::i64 all =
      reinterpret_cast<kernel::i64>(data) | batch_stride | head_stride | row_stride;
  if (shape.mask != MaskKind::additive || key_stride != 2 || row_stride == 0 || all < 0 ||
      all % 16 != 0 || mask.keys == 0) {
    return false;
  }
  const int heads = std::min(pack, kWarpRows);
  encode(map, data, mask.keys, {shape.heads, head_stride, heads},
         {mask.queries, row_stride, kWarpRows / heads}, {shape.batch, batch_stride, 1});
  return true;
}

void map_keys(kernel::TensorMap& map, const kernel::Rows& tensor, int head_dim, const Shape& shape,
              int pages, int box_keys) {
  const bool is_paged = shape.page_size > 0;
  const int unpaged_keys = shape.packed ? shape.total_kv_tokens : shape.kv_len;
  const int batch = shape.packed ? 1 : shape.batch;
  encode(map, tensor.data, head_dim,
         {is_paged ? shape.page_size : unpaged_keys, tensor.token_stride, box_keys},
         {shape.kv_heads, tensor.head_stride, 1},
         {is_paged ? pages : batch, tensor.batch_stride, 1});
}

}  // namespace tilewright::attention
