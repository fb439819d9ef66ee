// Balances the work by the true lengths, in a launch of one CTA before attention. A thread plans
// for one gang of workers. A unit is a gang's tiles at one place.
//
// Units of many queries are dealt out whole and in waves, since neighbours then share their keys in
// the L2. The rest are pooled: those of few queries, and those too long for a fair deal. The pool
// is laid end to end, and cut so that it fills each gang up to the same level.
#pragma once

#include "attention/work_tile.cuh"
#include "common/scan.cuh"

namespace tilewright::kernel {

class Planner {
 public:
  DEVICE Planner(const WorkParameters& p, PlannedRows* row_tiles)
      : p_(p),
        split_(p.split),
        row_tiles_(row_tiles),
        count_(p.order.row_tiles * (kPacked ? 1 : p.batch)),
        sets_(split_.gang.quotient(p.head_groups.value)),
        gang_(threadIdx.x) {}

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
  static constexpr int kMostPooledQueries = OwnSplit::most_queries(kDeterministic && kPacked);
  // In blocks: what opening and closing a part costs, and how finely the pool is cut.
  static constexpr int kOverhead = ceil_div(64 + kTileM, kTileN), kGrain = ceil_div(64, kTileN);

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

  DEVICE TileCoord coord(int row_tile, int set) const {
    const int batch = kPacked ? 0 : row_tile / p_.order.row_tiles;
    return {row_tile - batch * p_.order.row_tiles,
            batch * p_.head_groups.value + set * split_.gang.value};
  }

  static DEVICE int own_parts(const PlannedRows& of) {
    return kDeterministic && of.has_few_queries ? OwnSplit::parts(of.blocks, kTileN) : 1;
  }
  static DEVICE int cost(const PlannedRows& of) {
    return of.rows > 0 ? of.blocks + kOverhead * own_parts(of) : 0;
  }
  DEVICE bool is_pooled(const PlannedRows& of) const {
    return has_pool_ && (of.has_few_queries || (!kDeterministic && cost(of) > level_ / 2));
  }

  DEVICE void measure() {
    i64 sum = 0;
    int most = 0;
    for (int i = threadIdx.x; i < count_; i += kPlanThreads) {
      WorkTile tile(p_, coord(i, 0));
      tile.follow_lists(p_, coord(i, 0));
      const PlannedRows found{0, max(tile.kv_blocks.end() - tile.kv_blocks.begin(), 0), tile.rows(),
                              tile.rows_end <= kMostPooledQueries * kPackedHeads};
      row_tiles_[i] = found;
      sum += cost(found), most = max(most, cost(found));
    }
    level_ = i64(float(scan_cta<kPlanThreads>(sum).total) * sets_ / split_.gangs) + 1;
    // Cuts and their merge cost more than a deal that is nearly even.
    const i64 dealt = i64(most) * ceil_div(count_ * sets_, split_.gangs);
    has_pool_ = __syncthreads_or(kDeterministic || dealt > level_ + level_ / 16 + kOverhead);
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

  // The last row tiles first, as they cost the most under a causal mask; back and forth.
  template <class Visit>
  DEVICE void for_each_dealt(Visit visit) const {
    for (int turn = 0; gang_ < split_.gangs; ++turn) {
      const int unit = turn * split_.gangs + (turn % 2 == 0 ? gang_ : split_.gangs - 1 - gang_);
      if (unit >= count_ * sets_) break;
      const int row_tile = count_ - 1 - unit / sets_;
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
      const auto edge = [&](int part) {
        return of.blocks / parts * part + min(part, of.blocks % parts);
      };
      for (int part = part_at(within.begin); part < part_at(within.end); ++part)
        visit(Part{row_tile, set, {edge(part), edge(part + 1)}});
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
      const TileCoord at = coord(part.row_tile, part.set);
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
  i64 level_;  // a gang's fair share
  bool has_pool_;
};

extern "C" __global__ __launch_bounds__(SplitParameters::kPlanThreads, 1) void plan_parts(
    const __grid_constant__ AttentionParameters p) {
  __shared__ PlannedRows on_chip[SplitParameters::kRowTilesOnChip];
  let_later_kernels_start();
  wait_for_earlier_kernels();
  Planner(p, p.split.row_tiles != nullptr ? p.split.row_tiles : on_chip).run();
}

}  // namespace tilewright::kernel
