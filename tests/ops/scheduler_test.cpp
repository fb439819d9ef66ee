#include "attention/scheduler.cuh"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "support/problems.h"

#include "attention/backward/order.cuh"
#include "attention/split/parameters.cuh"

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
    const int batch_heads = dice.between(1, 40);
    const TileOrder order = TileOrder::of(row_tiles, batch_heads, dice.between(1, batch_heads));
    std::set<int> seen;
    for (int tile = 0; tile < row_tiles * batch_heads; ++tile) {
      const TileCoord coord = order.coord(tile);
      ASSERT_TRUE(coord.row_tile >= 0 && coord.row_tile < row_tiles);
      ASSERT_TRUE(coord.batch_head >= 0 && coord.batch_head < batch_heads);
      ASSERT_TRUE(seen.insert(coord.batch_head * row_tiles + coord.row_tile).second);
      if (tile > 0) {
        ASSERT_LE(std::abs(coord.row_tile - order.coord(tile - 1).row_tile), 1);
      }
    }
    EXPECT_EQ(order.coord(row_tiles * batch_heads - 1).row_tile, 0);
  }
}

// Runs a scheduler with each block of keys taking one tick.
struct Simulation {
  struct TileState {
    int blocks_done = 0;
    int worker = -1;
    int tick = 0;
  };

  Simulation(const TileScheduler& scheduler, int tile_count, int blocks) : tiles(tile_count) {
    for (int worker = 0; worker < scheduler.workers.value; ++worker) run(scheduler, worker, blocks);
  }

  void run(const TileScheduler& scheduler, int worker, int blocks) {
    int tick = 0;
    int resumed = 0;
    int handed_over = 0;
    WorkItem item{};
    for (int turn = 0; scheduler.find<true>(worker, turn, item); ++turn) {
      TileState& tile = tiles.at(item.tile);
      const int end = std::min(item.positions.end, blocks);
      ASSERT_EQ(item.positions.begin, tile.blocks_done);
      ASSERT_LT(item.positions.begin, end);
      if (item.resumes()) {
        ASSERT_EQ(tile.worker, worker - 1) << "waiting for any other can deadlock";
        ASSERT_LE(tile.tick, tick) << "the start is not ready in time";
        ++resumed;
      }
      if (item.hands_over()) {
        ASSERT_EQ(resumed, 0) << "handing over must not depend on a wait";
        ++handed_over;
      }
      tick += end - item.positions.begin;
      tile = {end, worker, tick};
    }
    ASSERT_EQ(resumed, scheduler.resumes(worker) ? 1 : 0);
    ASSERT_EQ(handed_over, scheduler.hands_over(worker) ? 1 : 0);
    ticks.insert(tick);
  }

  std::vector<TileState> tiles;
  std::set<int> ticks;
};

TEST(TileScheduler, DoesEachBlockOnceAndEvenly) {
  fixture::Dice dice(3);
  for (int i = 0; i < 1500; ++i) {
    const int tiles = dice.between(1, 700);
    const int workers = dice.between(1, 150);
    const int blocks = dice.between(1, 40);
    const bool stream_k = !dice.one_in(4);
    SCOPED_TRACE(testing::Message() << tiles << " tiles of " << blocks << " on " << workers);
    const Simulation run(TileScheduler::of(tiles, workers, blocks, stream_k), tiles, blocks);
    ASSERT_FALSE(HasFailure());
    for (const auto& tile : run.tiles) ASSERT_EQ(tile.blocks_done, blocks);
    ASSERT_LE(*run.ticks.rbegin() - *run.ticks.begin(), stream_k ? 1 : blocks);
  }
}

TEST(TileScheduler, DoesNotCutWhatWouldOverflow) {
  EXPECT_FALSE(TileScheduler::of(200, 132, 1 << 24, true).uses_stream_k());
  EXPECT_TRUE(TileScheduler::of(200, 132, 1 << 23, true).uses_stream_k());
}

TEST(ItemOrder, NamesEachTileOnceAndAfterThoseThatItWaitsFor) {
  for (const int key_tiles : {1, 5, 6, 32, 37}) {
    for (const auto& [batch_heads, width] : {std::pair(1, 1), {16, 9}, {23, 4}, {7, 30}}) {
      for (const int band : {1, 4}) {
        const ItemOrder order = ItemOrder::of(key_tiles, batch_heads, width, 12, band);
        std::vector<int> next(batch_heads);
        for (int number = 0; number < order.items(); ++number) {
          const Item item = order.item(number);
          ASSERT_EQ(item.key_tile, next.at(item.batch_head)++);
        }
        EXPECT_EQ(next, std::vector(batch_heads, key_tiles));
      }
    }
  }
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
