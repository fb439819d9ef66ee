#include "common/schedule.cuh"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "support/problems.h"

namespace tilewright::kernel {
namespace {

TEST(Divisor, AgreesWithDivision) {
  fixture::Dice dice(1);
  for (int i = 0; i < 20'000; ++i) {
    const int value = dice.between(1, INT32_MAX >> dice.between(0, 30));
    const int multiple = INT32_MAX / value * value;
    for (const int n :
         {0, value - 1, value, multiple - 1, multiple, INT32_MAX, dice.between(0, INT32_MAX)}) {
      ASSERT_EQ(Divisor::of(value).quotient(n), n / value) << n << " / " << value;
      ASSERT_EQ(Divisor::of(value).remainder(n), n % value);
    }
  }
}

TEST(TileOrder, NamesEachTileOnceAndEndsOnTheFirstRows) {
  fixture::Dice dice(2);
  for (int i = 0; i < 300; ++i) {
    const int row_tiles = dice.between(1, 20);
    const int lanes = dice.between(1, 40);
    const TileOrder order = TileOrder::of(row_tiles, lanes, dice.between(1, lanes));
    std::set<int> seen;
    for (int tile = 0; tile < row_tiles * lanes; ++tile) {
      const Place place = order.place(tile);
      ASSERT_TRUE(place.row_tile >= 0 && place.row_tile < row_tiles);
      ASSERT_TRUE(place.lane >= 0 && place.lane < lanes);
      ASSERT_TRUE(seen.insert(place.lane * row_tiles + place.row_tile).second);
      if (tile > 0) {
        ASSERT_LE(std::abs(place.row_tile - order.place(tile - 1).row_tile), 1);
      }
    }
    EXPECT_EQ(order.place(row_tiles * lanes - 1).row_tile, 0);
  }
}

// Runs a schedule with each block of keys taking one tick.
struct Simulation {
  struct TileState {
    int blocks_done = 0;
    int worker = -1;
    int tick = 0;
  };

  Simulation(const Schedule& schedule, int tile_count, int blocks) : tiles(tile_count) {
    for (int worker = 0; worker < schedule.workers.value; ++worker) run(schedule, worker, blocks);
  }

  void run(const Schedule& schedule, int worker, int blocks) {
    int tick = 0;
    int resumed = 0;
    int handed_over = 0;
    Piece piece{};
    for (int turn = 0; schedule.find<true>(worker, turn, piece); ++turn) {
      TileState& tile = tiles.at(piece.tile);
      const int end = std::min(piece.blocks.end, blocks);
      ASSERT_EQ(piece.blocks.begin, tile.blocks_done);
      ASSERT_LT(piece.blocks.begin, end);
      if (piece.resumes()) {
        ASSERT_EQ(tile.worker, worker - 1) << "waiting for any other can deadlock";
        ASSERT_LE(tile.tick, tick) << "the start is not ready in time";
        ++resumed;
      }
      if (piece.hands_over()) {
        ASSERT_EQ(resumed, 0) << "handing over must not depend on a wait";
        ++handed_over;
      }
      tick += end - piece.blocks.begin;
      tile = {end, worker, tick};
    }
    ASSERT_EQ(resumed, schedule.resumes(worker) ? 1 : 0);
    ASSERT_EQ(handed_over, schedule.hands_over(worker) ? 1 : 0);
    ticks.insert(tick);
  }

  std::vector<TileState> tiles;
  std::set<int> ticks;
};

TEST(Schedule, DoesEachBlockOnceAndEvenly) {
  fixture::Dice dice(3);
  for (int i = 0; i < 1500; ++i) {
    const int tiles = dice.between(1, 700);
    const int workers = dice.between(1, 150);
    const int blocks = dice.between(1, 40);
    const bool may_cut = !dice.one_in(4);
    SCOPED_TRACE(testing::Message() << tiles << " tiles of " << blocks << " on " << workers);
    const Simulation run(Schedule::of(tiles, workers, blocks, may_cut), tiles, blocks);
    ASSERT_FALSE(HasFailure());
    for (const auto& tile : run.tiles) ASSERT_EQ(tile.blocks_done, blocks);
    ASSERT_LE(*run.ticks.rbegin() - *run.ticks.begin(), may_cut ? 1 : blocks);
  }
}

TEST(Schedule, DoesNotCutWhatWouldOverflow) {
  EXPECT_FALSE(Schedule::of(200, 132, 1 << 24, true).cuts());
  EXPECT_TRUE(Schedule::of(200, 132, 1 << 23, true).cuts());
}

TEST(EvenPart, CoversTheBlocksInOrder) {
  fixture::Dice dice(4);
  for (int i = 0; i < 500; ++i) {
    const int begin = dice.between(0, 50);
    const int count = dice.between(0, 100);
    const int parts = dice.between(1, 70);
    int next = begin;
    for (int index = 0; index < parts; ++index) {
      const Span part = even_part({begin, begin + count}, index, Divisor::of(parts));
      ASSERT_EQ(part.begin, next);
      ASSERT_LE(part.end - part.begin, count / parts + 1);
      next = part.end;
    }
    ASSERT_EQ(next, begin + count);
  }
}

TEST(PackedTiles, CoverEachSequencesRows) {
  fixture::Dice dice(5);
  for (int i = 0; i < 500; ++i) {
    const int batch = dice.between(1, 12);
    const int pack = dice.between(1, 8);
    const int rows = 16 * dice.between(1, 12);
    std::vector<int> starts{0};
    for (int j = 0; j < batch; ++j) {
      starts.push_back(starts.back() + dice.between(0, dice.one_in(2) ? 2 : 400));
    }
    std::vector<int> covered(batch, 0);
    for (int tile = 0; tile < first_row_tile(batch, starts.back(), pack, rows); ++tile) {
      const int sequence = sequence_of_row_tile(starts.data(), batch, tile, pack, rows);
      ASSERT_EQ((tile - first_row_tile(sequence, starts[sequence], pack, rows)) * rows,
                covered.at(sequence));
      covered[sequence] += rows;
    }
    for (int j = 0; j < batch; ++j) {
      const int needed = (starts[j + 1] - starts[j]) * pack;
      ASSERT_GE(covered[j], needed);
      ASSERT_LT(covered[j], needed + 2 * rows);
    }
  }
}

}  // namespace
}  // namespace tilewright::kernel
