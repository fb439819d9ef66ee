// Barriers, and the instructions by which a warp's lanes talk.
#include <algorithm>

#include "emulator/machine.h"

namespace tilewright::emulator {
namespace {

Action shuffle(const Instruction& instruction) {
  const bool is_butterfly = instruction.has("bfly");
  if (!is_butterfly && !instruction.has("idx")) return {};
  return plain(
      [&instruction, is_butterfly](Warp& warp, Lanes lanes) {
        const Register from = warp[instruction.reg(1)];
        for_each_lane(lanes, [&](int lane) {
          const std::uint64_t given = warp[instruction.reg(2)][lane];
          warp[instruction.reg(0)][lane] = from[(is_butterfly ? lane ^ given : given) % kWarpSize];
        });
      },
      true);
}

Action vote(const Instruction& instruction) {
  return plain(
      [&instruction, all = instruction.has("all"), any = instruction.has("any")](Warp& warp,
                                                                                 Lanes lanes) {
        Lanes ayes = 0;
        for_each_lane(lanes,
                      [&](int lane) { ayes |= (warp[instruction.reg(1)][lane] & 1) << lane; });
        const bool is_carried = all ? ayes == lanes : ayes != 0;
        warp[instruction.reg(0)].fill(all || any ? static_cast<Lanes>(is_carried) : ayes);
      },
      true);
}

Action reduce(const Instruction& instruction) {
  const bool adds = instruction.has("add");
  if (!adds && !instruction.has("or")) return {};
  return plain(
      [&instruction, adds](Warp& warp, Lanes lanes) {
        std::uint64_t total = 0;
        for_each_lane(lanes, [&](int lane) {
          const std::uint64_t value = warp[instruction.reg(1)][lane];
          total = adds ? total + value : total | value;
        });
        warp[instruction.reg(0)].fill(total);
      },
      true);
}

Action elect(const Instruction& instruction) {
  return plain(
      [to = instruction.operands[0].registers.at(1)](Warp& warp, Lanes lanes) {
        warp[to].fill(0);
        warp[to][std::countr_zero(lanes)] = 1;
      },
      true);
}

void arrive(Gate& gate, std::int64_t expected_warps) {
  gate.expected = expected_warps;
  ++gate.arrivals;
  gate.open_if_complete();
}

Step pass_when_open(Warp& warp, const Gate& gate) {
  if (gate.phase == warp.awaited_phase) return Step::must_wait;
  warp.awaited_phase = -1;
  return Step::done;
}

// bar.red.or, of the whole block.
Step meet_and_vote(const Instruction& instruction, Warp& warp, Lanes lanes) {
  Gate& gate = warp.block->named_barriers.at(warp[instruction.reg(1)][0]);
  const bool arrives = warp.awaited_phase < 0;
  if (arrives) warp.awaited_phase = gate.phase;
  bool& any = gate.any_in_phase.at(warp.awaited_phase % 2);
  if (arrives) {
    for_each_lane(lanes, [&](int lane) { any |= (warp[instruction.reg(2)][lane] & 1) != 0; });
    arrive(gate, std::ssize(warp.block->warps));
  }
  warp[instruction.reg(0)].fill(any ? 1 : 0);
  return pass_when_open(warp, gate);
}

Action named_barrier(const Instruction& instruction) {
  if (instruction.has("or")) return {std::bind_front(meet_and_vote, std::cref(instruction)), true};
  if (instruction.has("warp")) return plain([](Warp&, Lanes) {}, true);
  return {[&instruction](Warp& warp, Lanes) {
            const auto operand = [&](int i) {
              return static_cast<int>(warp[instruction.reg(i)][0]);
            };
            Gate& gate = warp.block->named_barriers.at(operand(0));
            if (warp.awaited_phase >= 0) return pass_when_open(warp, gate);
            if (instruction.has("sync")) warp.awaited_phase = gate.phase;
            arrive(gate, instruction.operands.size() > 1 ? operand(1) / kWarpSize
                                                         : std::ssize(warp.block->warps));
            return pass_when_open(warp, gate);
          },
          true};
}

Action cluster_barrier(const Instruction& instruction) {
  return {[waits = instruction.has("wait")](Warp& warp, Lanes) {
            Cluster& cluster = *warp.block->cluster;
            if (waits) return pass_when_open(warp, cluster.barrier);
            warp.awaited_phase = cluster.barrier.phase;
            arrive(cluster.barrier, std::ssize(cluster.blocks) * std::ssize(warp.block->warps));
            return Step::done;
          },
          true};
}

Gate& barrier_at(Warp& warp, const Operand& operand, int lane) {
  const auto address =
      static_cast<std::uint32_t>(warp[operand.registers[0]][lane] + operand.offset);
  return warp.block->owner_of(address).barriers[address % (1U << kRankShift)];
}

// A try that would fail is held back instead, since it is only ever tried again.
Step try_wait(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const int lane = std::countr_zero(lanes);
  Gate& gate = barrier_at(warp, instruction.operands[1], lane);
  if (!gate.copies.empty()) {
    for (const auto& copy : std::exchange(gate.copies, {})) copy();
    gate.open_if_complete();
  }
  if (gate.phase % 2 == static_cast<int>(warp[instruction.reg(2)][lane] % 2))
    return Step::must_wait;
  for_each_lane(lanes, [&](int each) { warp[instruction.reg(0)][each] = 1; });
  return Step::done;
}

Action memory_barrier(const Instruction& instruction) {
  if (instruction.has("try_wait")) return {std::bind_front(try_wait, std::cref(instruction))};
  return {[&instruction](Warp& warp, Lanes lanes) {
    for_each_lane(lanes, [&](int lane) {
      const auto operand = [&](int i) { return static_cast<int>(warp[instruction.reg(i)][lane]); };
      if (instruction.has("init")) {
        barrier_at(warp, instruction.operands[0], lane).expected = operand(1);
        return;
      }
      Gate& gate = barrier_at(warp, instruction.operands[1], lane);
      if (instruction.has("expect_tx")) gate.bytes_to_come += operand(2);
      if (++gate.arrivals > gate.expected) throw Fault("an arrival too many");
      gate.open_if_complete();
    });
    return Step::done_and_yields;
  }};
}

Action map_to_rank(const Instruction& instruction) {
  return plain([&instruction](Warp& warp, Lanes lanes) {
    for_each_lane(lanes, [&](int lane) {
      warp[instruction.reg(0)][lane] =
          warp[instruction.reg(1)][lane] | (warp[instruction.reg(2)][lane] + 1) << kRankShift;
    });
  });
}

}  // namespace

Action synchronizing_action(const Instruction& instruction) {
  const std::string& name = instruction.words[0];
  if (name == "shfl") return shuffle(instruction);
  if (name == "vote") return vote(instruction);
  if (name == "redux") return reduce(instruction);
  if (name == "elect") return elect(instruction);
  if (name == "bar") return named_barrier(instruction);
  if (name == "barrier" && instruction.has("cluster")) return cluster_barrier(instruction);
  if (name == "mbarrier") return memory_barrier(instruction);
  if (name == "mapa") return map_to_rank(instruction);
  // Launches run one after another, and every write is seen at once.
  const bool is_needless = name == "fence" || name == "griddepcontrol" || name == "setmaxnreg";
  return is_needless ? plain([](Warp&, Lanes) {}) : Action{};
}

}  // namespace tilewright::emulator
