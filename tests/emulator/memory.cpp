// Loads, stores and copies.
#include <algorithm>
#include <cstring>

#include "emulator/machine.h"

namespace tilewright::emulator {
namespace {

std::uint64_t address_of(Warp& warp, const Operand& operand, int lane) {
  return warp[operand.registers[0]][lane] + operand.offset;
}

std::uint32_t shared_address_of(Warp& warp, const Operand& operand, int lane) {
  return static_cast<std::uint32_t>(address_of(warp, operand, lane));
}

char* cluster_memory_at(Warp& warp, std::uint32_t address, std::size_t bytes) {
  return warp.block->owner_of(address).shared_at(address % (1U << kRankShift), bytes, bytes);
}

bool is_in_shared_memory(const Instruction& instruction) {
  return instruction.has("shared") || instruction.has("shared::cluster");
}

Action load_or_store(const Instruction& instruction, bool loads) {
  const std::string& type = instruction.words.back();
  const Operand& values = instruction.operands[loads ? 0 : 1];
  const Operand& place = instruction.operands[loads ? 1 : 0];
  const std::size_t size = std::stoi(type.substr(1)) / 8, total = size * values.registers.size();
  const bool is_shared = is_in_shared_memory(instruction);
  const bool is_poll = instruction.has("acquire");
  const std::uint64_t sign = type[0] == 's' ? std::uint64_t{1} << (8 * size - 1) : 0;
  return {[=, &values, &place](Warp& warp, Lanes lanes) {
    // Earlier blocks have ended, so only this block's other warps can still end the wait.
    if (is_poll && ++warp.polls > 100'000) throw Fault("a wait for a later block");
    for_each_lane(lanes, [&](int lane) {
      const std::uint64_t address = address_of(warp, place, lane);
      char* at = is_shared || (address & kSharedWindow) != 0
                     ? cluster_memory_at(warp, static_cast<std::uint32_t>(address), total)
                     : global_at(address, total);
      for (const int number : values.registers) {
        std::uint64_t& value = warp[number][lane];
        if (loads) {
          value = 0;
          std::memcpy(&value, at, size);
          value = (value ^ sign) - sign;
        } else {
          std::memcpy(at, &value, size);
        }
        at += size;
      }
    });
    return is_poll ? Step::done_and_yields : Step::done;
  }};
}

Action reduction(const Instruction& instruction) {
  return plain([&instruction, is_float = instruction.has("f32")](Warp& warp, Lanes lanes) {
    const std::vector<int>& values = instruction.operands[1].registers;
    warp.polls = 0;
    for_each_lane(lanes, [&](int lane) {
      char* at = global_at(address_of(warp, instruction.operands[0], lane), 4 * values.size());
      for (const int number : values) {
        if (is_float) *reinterpret_cast<float*>(at) += as_float(warp[number][lane]);
        if (!is_float) *reinterpret_cast<int*>(at) += static_cast<int>(warp[number][lane]);
        at += 4;
      }
    });
  });
}

Action wait_for_sends(const Instruction& instruction) {
  return plain([until_arrived = !instruction.has("read")](Warp& warp, Lanes) {
    for (Send& send : warp.sends) {
      if (!std::exchange(send.has_left, true))
        std::copy_n(send.from, send.values.size(), send.values.begin());
    }
    if (!until_arrived) return;
    for (const Send& send : std::exchange(warp.sends, {})) {
      for (float* to = send.to; const float value : send.values) {
        *to = send.adds ? *to + value : value;
        ++to;
      }
    }
  });
}

// One lane of a warp sends, and waits for all that it has sent.
Action send(const Instruction& instruction) {
  if (instruction.has("commit_group")) return plain([](Warp&, Lanes) {});
  if (instruction.has("wait_group")) return wait_for_sends(instruction);
  return plain([&instruction](Warp& warp, Lanes lanes) {
    const int lane = std::countr_zero(lanes);
    const auto bytes = static_cast<std::uint32_t>(warp[instruction.reg(2)][lane]);
    warp.polls = 0;
    warp.sends.push_back(
        {reinterpret_cast<float*>(global_at(address_of(warp, instruction.operands[0], lane), 16)),
         reinterpret_cast<const float*>(warp.block->shared_at(
             shared_address_of(warp, instruction.operands[1], lane), bytes, 16)),
         std::vector<float>(bytes / sizeof(float)), instruction.has("reduce")});
  });
}

Action atomic(const Instruction& instruction) {
  return plain([&instruction](Warp& warp, Lanes lanes) {
    for_each_lane(lanes, [&](int lane) {
      const Operand& place = instruction.operands[1];
      int& value = *reinterpret_cast<int*>(
          instruction.has("shared")
              ? warp.block->shared_at(shared_address_of(warp, place, lane), 4, 4)
              : global_at(address_of(warp, place, lane), 4));
      const int other = static_cast<int>(warp[instruction.reg(2)][lane]);
      warp[instruction.reg(0)][lane] = value;
      if (instruction.has("add")) value += other;
      if (instruction.has("min")) value = std::min(value, other);
      if (instruction.has("max")) value = std::max(value, other);
    });
  });
}

Action thread_copy(const Instruction& instruction) {
  constexpr std::size_t kBytes = 16;
  if (instruction.has("commit_group")) {
    return plain([](Warp& warp, Lanes lanes) {
      for_each_lane(lanes, [&](int lane) { warp.copies[lane].commit(); });
    });
  }
  if (instruction.has("wait_group")) {
    return plain([&instruction](Warp& warp, Lanes lanes) {
      for_each_lane(lanes, [&](int lane) {
        std::deque<Copies>& groups = warp.copies[lane].committed;
        for (; groups.size() > warp[instruction.reg(0)][lane]; groups.pop_front()) {
          for (const auto& copy : groups.front()) copy();
        }
      });
    });
  }
  return plain([&instruction](Warp& warp, Lanes lanes) {
    for_each_lane(lanes, [&](int lane) {
      const std::uint32_t address = shared_address_of(warp, instruction.operands[0], lane);
      char* to = warp.block->spoil(address, kBytes, kBytes);
      const auto bytes = static_cast<std::uint32_t>(warp[instruction.reg(3)][lane]);
      if (bytes > kBytes) throw Fault("a copy of more than a chunk");
      const char* from =
          bytes > 0 ? global_at(address_of(warp, instruction.operands[1], lane), kBytes) : nullptr;
      warp.copies[lane].open.emplace_back(
          [to, from, bytes] { std::fill(std::copy_n(from, bytes, to), to + kBytes, 0); });
    });
  });
}

// Its rows are 128 bytes. What lies outside the tensor arrives as zeros.
void copy_box(char* shared, std::uint32_t address, const TensorMap& map,
              const std::array<std::uint32_t, 4>& corner) {
  constexpr std::uint32_t kChunksARow = 8, kChunkBytes = 16;
  const std::uint32_t rows = map.box[1] * map.box[2] * map.box[3];
  for (std::uint32_t chunk = 0; chunk < rows * kChunksARow; ++chunk) {
    const std::uint32_t row = chunk / kChunksARow;
    const std::array<std::uint32_t, 4> within{chunk % kChunksARow * 8, row % map.box[1],
                                              row / map.box[1] % map.box[2],
                                              row / map.box[1] / map.box[2]};
    std::uint64_t offset = 0;
    bool is_inside = true;
    for (int axis = 0; axis < 4; ++axis) {
      const std::uint32_t index = corner[axis] + within[axis];
      is_inside &= index < map.sizes[axis];
      offset += index * map.strides[axis];
    }
    char* to = shared + swizzle_128(address + chunk * kChunkBytes);
    std::memset(to, 0, kChunkBytes);
    if (!is_inside) continue;
    const std::uint64_t left = 2 * (map.sizes[0] - corner[0] - within[0]);
    std::memcpy(to, map.data + offset, std::min<std::uint64_t>(left, kChunkBytes));
  }
}

void start_bulk_copy(const Instruction& instruction, Warp& warp, int lane, Block& block) {
  const std::uint32_t address = shared_address_of(warp, instruction.operands[0], lane);
  const std::uint64_t source = address_of(warp, instruction.operands[1], lane);
  const bool is_box = instruction.has("tensor");
  Gate& barrier =
      block.barriers.at(shared_address_of(warp, instruction.operands[is_box ? 2 : 3], lane));
  std::uint32_t bytes = 0;
  if (is_box) {
    const auto& map = *reinterpret_cast<const TensorMap*>(global_at(source, 64));
    std::array<std::uint32_t, 4> corner{};
    for (int axis = 0; axis < 4; ++axis) {
      corner[axis] = warp[instruction.operands[1].registers[1 + axis]][lane];
    }
    bytes = 2 * map.box[0] * map.box[1] * map.box[2] * map.box[3];
    block.spoil(address, bytes, 128);
    barrier.copies.emplace_back(
        [&block, address, &map, corner] { copy_box(block.shared.data(), address, map, corner); });
  } else {
    bytes = warp[instruction.reg(2)][lane];
    if (bytes % 16 != 0) throw Fault("a copy of part of a chunk");
    barrier.copies.emplace_back([to = block.spoil(address, bytes, 16), from = global_at(source, 16),
                                 bytes] { std::memcpy(to, from, bytes); });
  }
  barrier.copies.emplace_back([&barrier, bytes] { barrier.bytes_to_come -= bytes; });
}

Action bulk_copy(const Instruction& instruction) {
  return plain([&instruction](Warp& warp, Lanes lanes) {
    for_each_lane(lanes, [&](int lane) {
      if (!instruction.has("multicast::cluster")) {
        start_bulk_copy(instruction, warp, lane, *warp.block);
        return;
      }
      const auto ranks = static_cast<std::uint16_t>(warp[instruction.reg(3)][lane]);
      for_each_lane(ranks, [&](int rank) {
        start_bulk_copy(instruction, warp, lane, warp.block->cluster->blocks.at(rank));
      });
    });
  });
}

}  // namespace

Action memory_action(const Instruction& instruction) {
  const std::string& name = instruction.words[0];
  if (instruction.has("prefetch")) return plain([](Warp&, Lanes) {});
  if (name == "cp" && !instruction.has("bulk")) return thread_copy(instruction);
  if (name == "cp")
    return instruction.has("shared::cluster") ? bulk_copy(instruction) : send(instruction);
  if (name == "red") return reduction(instruction);
  if (name == "atom") return atomic(instruction);
  const bool is_emulated = !instruction.has("local") && !instruction.has("const");
  if (is_emulated && (name == "ld" || name == "st"))
    return load_or_store(instruction, name == "ld");
  return {};
}

}  // namespace tilewright::emulator
