// Reads a column's angles from the tables, in each form in which models hold them.
#pragma once

#include "rotary/parameters.cuh"
#include "rotary/rotate.cuh"

namespace tilewright::kernel {

using Angles = Vector<kFp32Tables>;

DEVICE void load_two(Angles (&both)[2], const char* row, int first, int second) {
  both[0] = reinterpret_cast<const Angles*>(row)[first];
  both[1] = reinterpret_cast<const Angles*>(row)[second];
}

DEVICE void load_real(Angles (&both)[2], const char* row, Column column) {
  if constexpr (kWideTables) {
    load_two(both, row, column.first, column.second);
    if (kInterleaved) deinterleave(both);
  } else if constexpr (kInterleaved && kVector > 1) {
    using HalfAngles = Vector<kFp32Tables, (kVector + 1) / 2>;
    const auto* halves = reinterpret_cast<const HalfAngles*>(row);
    const HalfAngles joined[2] = {halves[column.first], halves[column.second]};
    memcpy(&both[0], joined, sizeof(Angles));
    both[1] = both[0];
  } else {
    both[0] = both[1] = reinterpret_cast<const Angles*>(row)[column.index];
  }
}

// A position outside the tables reads nothing, and gives NaN.
DEVICE CosSin<kFp32Tables> load_angles(const RotaryParameters& p, int batch, int token,
                                       Column column) {
  const i64 position = kPositionIds ? p.position_ids[batch * p.position_ids_stride + token] : token;
  CosSin<kFp32Tables> by;
  if (kPositionIds && u64(position) >= p.positions) {
    memset(&by, 0xff, sizeof by);
  } else if constexpr (kComplexTables) {
    Angles both[2];
    load_two(both, p.cos.at(batch, position, 0), kInterleaved ? column.first : 2 * column.index,
             kInterleaved ? column.second : 2 * column.index + 1);
    deinterleave(both);
    by = {{both[0], both[0]}, {both[1], both[1]}};
  } else {
    load_real(by.cos, p.cos.at(batch, position, 0), column);
    load_real(by.sin, p.sin.at(batch, position, 0), column);
  }
  return kBackward ? transposed(by) : by;
}

}  // namespace tilewright::kernel
