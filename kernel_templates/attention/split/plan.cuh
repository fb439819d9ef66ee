// Balances the work by the true lengths, in a launch of one CTA before attention. A thread plans
// for one gang of workers. A unit is a gang's tiles at one place.
//
// Long units are pooled: laid end to end, and cut so that they fill each gang up to the same level.
// The others are dealt out whole, in waves. That spreads the cost of opening short ones, and lets
// the neighbouring tiles of a prompt share their keys in the L2.
#pragma once

#include "attention/split/row_tiles.cuh"

namespace tilewright::kernel {

class Planner {
 public:
  DEVICE Planner(const WorkParameters& p, PlannedRows* row_tiles)
      : p_(p),
        split_(p.split),
        row_tiles_(row_tiles),
        count_(row_tile_count(p)),
        sets_(split_.gang.quotient(p.head_groups.value)),
        gang_(threadIdx.x),
        first_dealt_(count_ - 1) {}

  DEVICE void run() {
    measure();
    const Range mine = share_out(lay_out_pool());

    Counts own{};
    for_each_part(mine, [&](const Part& part) { own = own + counts_of(part); });
    const Scanned<Counts> all = scan_cta<kPlanThreads>(own);
    if (gang_ == 0) *split_.merge_count = {all.total.merges, all.total.most_rows};
    if (gang_ < split_.gangs) write(mine, all.before, own.parts);
  }

 private:
  static constexpr int kPlanThreads = SplitParameters::kPlanThreads;
  static constexpr int kOverhead = ceil_div(48 + 2 * kTileM, kTileN);  // of a part, in blocks

  struct Range {
    i64 begin, end;
  };
  struct Part {
    int row_tile, set;
    Span blocks;
  };
  struct Counts {
    int parts, slots, merges, most_rows;

    DEVICE Counts operator+(Counts other) const {
      return {parts + other.parts, slots + other.slots, merges + other.merges,
              max(most_rows, other.most_rows)};
    }
  };

  // Row tiles of many queries that take over half of a fair share.
  struct LongPrompts {
    int count, most_cost, last;

    DEVICE LongPrompts operator+(LongPrompts other) const {
      return {count + other.count, max(most_cost, other.most_cost), max(last, other.last)};
    }
  };

  static DEVICE int cost(const PlannedRows& of) {
    return of.rows > 0 ? of.blocks + kOverhead * own_parts(of) : 0;
  }
  DEVICE bool is_long(const PlannedRows& of) const {
    return cost(of) > level_ / (of.has_few_queries ? 8 : 2) || own_parts(of) > 1;
  }
  DEVICE bool is_pooled(const PlannedRows& of) const {
    return is_long(of) && (of.has_few_queries ? has_pool_ : pools_prompts_);
  }

  // Cuts and their merge cost more than a deal that is nearly even.
  DEVICE bool is_uneven(int row_tiles, int most_cost, int slack) const {
    const i64 dealt = i64(most_cost) * ceil_div(row_tiles * sets_, split_.gangs);
    return dealt > level_ + level_ / 16 + slack;
  }

  DEVICE void measure() {
    i64 sum = 0;
    int most = 0;
    for (int i = threadIdx.x; i < count_; i += kPlanThreads) {
      const PlannedRows found = row_tiles_[i] = measure_row_tile(p_, i);
      sum += cost(found), most = max(most, cost(found));
    }
    level_ = i64(float(scan_cta<kPlanThreads>(sum).total) * sets_ / split_.gangs) + 1;
    has_pool_ = __syncthreads_or(kDeterministic || is_uneven(count_, most, kOverhead));
    if (!kPacked && p_.seq_len <= OwnSplit::most_queries(false)) return;

    LongPrompts own{};
    for (int i = threadIdx.x; i < count_; i += kPlanThreads) {
      const PlannedRows& of = row_tiles_[i];
      if (!of.has_few_queries && is_long(of)) own = own + LongPrompts{1, cost(of), i};
    }
    const LongPrompts all = scan_cta<kPlanThreads>(own).total;
    pools_prompts_ = !kDeterministic && is_uneven(all.count, all.most_cost, 6 * kOverhead);
    if (all.count > 0) first_dealt_ = all.last;
  }

  // Gives the pool's length.
  DEVICE i64 lay_out_pool() const {
    i64 length = 0;
    for (int first = 0; first < count_; first += kPlanThreads) {
      const int i = first + threadIdx.x;
      const bool counts = i < count_ && is_pooled(row_tiles_[i]);
      const Scanned<i64> sums =
          scan_cta<kPlanThreads>(counts ? i64(cost(row_tiles_[i])) * sets_ : 0);
      if (i < count_) row_tiles_[i].start = length + sums.before;
      length += sums.total;
    }
    __syncthreads();
    return length;
  }

  DEVICE Range share_out(i64 pool) const {
    i64 room = gang_ < split_.gangs ? level_ : 0;
    for_each_dealt([&](const Part& part) { room -= cost(row_tiles_[part.row_tile]); });
    if (room < 0) room = 0;
    if (gang_ == 0) ++room;  // so that there is some
    const Scanned<i64> rooms = scan_cta<kPlanThreads>(room);
    const auto edge = [&](i64 before) {
      const i64 scaled = i64(float(before) / float(rooms.total) * float(pool));
      return before == rooms.total || scaled > pool ? pool : scaled;
    };
    return {edge(rooms.before), edge(rooms.before + room)};
  }

  // Back and forth, and downwards from a long prompt's last row tile, which costs the most.
  template <class Visit>
  DEVICE void for_each_dealt(Visit visit) const {
    for (int turn = 0; gang_ < split_.gangs; ++turn) {
      const int unit = turn * split_.gangs + (turn % 2 == 0 ? gang_ : split_.gangs - 1 - gang_);
      if (unit >= count_ * sets_) break;
      const int back = unit / sets_,
                row_tile = first_dealt_ - back + (back > first_dealt_ ? count_ : 0);
      const PlannedRows& of = row_tiles_[row_tile];
      if (of.rows > 0 && !is_pooled(of)) visit(Part{row_tile, unit % sets_, {0, of.blocks}});
    }
  }

  // `within` counts from the unit's start in the pool, and may reach past either end of it.
  template <class Visit>
  DEVICE void cut(int row_tile, int set, Range within, Visit visit) const {
    const PlannedRows& of = row_tiles_[row_tile];
    const int whole = cost(of), parts = own_parts(of);
    const auto clamped = [&](i64 at) { return at < 0 ? 0 : at > whole ? whole : int(at); };
    if (kDeterministic || of.blocks <= kGrain) {
      const auto part_at = [&](i64 at) { return min(ceil_div(clamped(at), whole / parts), parts); };
      for (int part = part_at(within.begin); part < part_at(within.end); ++part)
        visit(Part{row_tile, set, part_of(of, part, parts)});
    } else {
      const auto edge = [&](i64 at) {
        return at >= whole ? of.blocks : max(clamped(at) - kOverhead, 0) / kGrain * kGrain;
      };
      const Span blocks{edge(within.begin), edge(within.end)};
      if (!blocks.empty()) visit(Part{row_tile, set, blocks});
    }
  }

  template <class Visit>
  DEVICE void for_each_part(Range mine, Visit visit) const {
    for_each_dealt(visit);
    if (mine.begin >= mine.end) return;
    int row_tile = 0;
    for (int high = count_; high - row_tile > 1;) {
      const int middle = (row_tile + high) / 2;
      if (row_tiles_[middle].start <= mine.begin)
        row_tile = middle;
      else
        high = middle;
    }
    for (; row_tile < count_ && row_tiles_[row_tile].start < mine.end; ++row_tile) {
      const PlannedRows& of = row_tiles_[row_tile];
      if (of.rows <= 0 || !is_pooled(of)) continue;
      i64 start = of.start;
      for (int set = 0; set < sets_ && start < mine.end; ++set, start += cost(of)) {
        if (start + cost(of) > mine.begin)
          cut(row_tile, set, {mine.begin - start, mine.end - start}, visit);
      }
    }
  }

  DEVICE Counts counts_of(const Part& part) const {
    const PlannedRows& of = row_tiles_[part.row_tile];
    if (part.blocks.end - part.blocks.begin == of.blocks) return {1, 0, 0, 0};
    return {1, of.rows * split_.gang.value, part.blocks.begin == 0, of.rows};
  }

  // A gang's first part stands at the gang's own index, so that a worker finds it at once.
  DEVICE void write(Range mine, Counts before, int parts) const {
    const int last = before.parts + parts;
    int index = gang_;
    if (parts == 0) split_.planned[index].coord.row_tile = PlannedPart::kNone;
    for_each_part(mine, [&](const Part& part) {
      const Counts counts = counts_of(part), after = before + counts;
      const int next = after.parts < last ? split_.gangs + after.parts : PlannedPart::kNone;
      const TileCoord at = coord_of_row_tile(p_, part.row_tile, part.set * split_.gang.value);
      const bool is_cut = counts.slots > 0;
      split_.planned[index] = {at, part.blocks, is_cut ? before.slots : PlannedPart::kNone, next};
      PlannedMerge* const merge = split_.merges + after.merges - 1;
      if (counts.merges > 0) merge->coord = at, merge->slots.begin = before.slots;
      if (is_cut && part.blocks.end == row_tiles_[part.row_tile].blocks)
        merge->slots.end = after.slots;
      before = after, index = next;
    });
  }

  const WorkParameters& p_;
  const SplitParameters& split_;
  PlannedRows* const row_tiles_;
  const int count_;  // of row tiles
  const int sets_;   // units of a row tile
  const int gang_;
  int first_dealt_;
  i64 level_;  // a gang's fair share
  bool has_pool_, pools_prompts_ = false;
};

extern "C" __global__ __launch_bounds__(SplitParameters::kPlanThreads, 1) void plan_parts(
    const __grid_constant__ AttentionParameters p) {
  __shared__ PlannedRows on_chip[SplitParameters::kRowTilesOnChip];
  let_later_kernels_start();
  wait_for_earlier_kernels();
  Planner(p, p.split.row_tiles != nullptr ? p.split.row_tiles : on_chip).run();
}

}  // namespace tilewright::kernel
