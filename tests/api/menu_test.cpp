#include "api/fixture.h"
#include "support/problems.h"

namespace tilewright {
namespace {

class CompilingAhead : public Api {
 protected:
  static tw::Arguments call_of(std::int64_t batch, std::int64_t queries, std::int64_t keys) {
    const auto rows = [&](int buffer, std::int64_t tokens, std::int64_t heads) {
      return tw::tensor(fake_driver::memory_on(0, buffer), TW_BF16, {batch, tokens, heads, 32});
    };
    return {rows(0, queries, 8), rows(0, keys, 2), rows(0, keys, 2), rows(1, queries, 8)};
  }

  static constexpr const char* kFamily =
      "attention heads=8 kv_heads=2 head_dim=32 dtype=bf16 causal=1";
};

TEST_F(CompilingAhead, NoSizeCompilesAfterAFamilysFirstCall) {
  const ScratchFolder empty;
  cubins = empty.path();
  std::vector<std::string> chosen;
  for (const bool is_cold : {true, false}) {
    tw::Store store = open(0, true);
    tw::Family family = store.family(kFamily);
    (void)family.plan(call_of(1, 700, 700));
    const std::uint64_t compiles = store.counters().compiles;
    EXPECT_EQ(compiles > 1, is_cold);
    fixture::Dice dice(0);
    for (std::size_t request = 0; request < 200; ++request) {
      const int queries = dice.between(1, 1 << dice.between(0, 15));
      const int keys = queries + (dice.one_in(2) ? 0 : dice.between(0, 9000));
      const tw::Arguments call = call_of(dice.between(1, 1 << dice.between(0, 6)), queries, keys);
      const std::string config = family.plan(call).answer().config;
      if (is_cold) chosen.push_back(config);
      EXPECT_EQ(config, chosen[request]) << "a warm cache must change no choice";
    }
    EXPECT_EQ(store.counters().compiles, compiles);
  }
}

TEST_F(CompilingAhead, EachTunedSizeKeepsItsOwnWinner) {
  const auto tuned = [](int seq_len) {
    return fixture::problem(fmt::format("{} seq_len={}", kRotary, seq_len));
  };
  add_winner(tuned(100), 1);
  const std::string winner = add_winner(tuned(9000), 2);
  tw::Store store = open(0, true);
  tw::Family family = store.family(kRotary);
  (void)family.plan(rotary_call(100));
  const std::uint64_t compiles = store.counters().compiles;
  EXPECT_EQ(family.plan(rotary_call(9000)).answer().config, winner);
  EXPECT_EQ(store.counters().compiles, compiles);
}

}  // namespace
}  // namespace tilewright
