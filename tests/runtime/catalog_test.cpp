#include "runtime/catalog.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <future>

#include "runtime/gpu_names.h"
#include "support/records.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace tilewright {
namespace {

using fixture::attention;
using testing::ElementsAre;

class CatalogTest : public testing::Test {
 protected:
  void keep(const Record& record) { store.add_final({record}, 0); }
  void ship(const Record& record) { shipped_text += format_row(fixture::as_winner(record)) + "\n"; }

  Answer ask(const Problem& problem, const Gpu& gpu = fixture::hopper()) {
    const std::array files{EmbeddedFile{"test.jsonl", shipped_text}};
    const ShippedWinners shipped(files);
    Answer answer = Catalog(&store, &shipped, fixture::toolchain()).query(problem, gpu);
    EXPECT_TRUE(op.is_legal(answer.config, problem, gpu)) << answer.config.key();
    return answer;
  }

  const Op& op = find_op("attention");
  ScratchFolder folder;
  Store store{folder.path("tuning.db"), Store::Access::write};
  std::string shipped_text;
  Problem flux = attention(4224);
};

TEST_F(CatalogTest, SaysHowWellItKnows) {
  EXPECT_EQ(ask(flux).origin, Origin::default_config);
  EXPECT_EQ(ask(flux).config, op.default_config(flux, fixture::hopper()));

  keep(fixture::record(flux, 1, 0, {"Test Hopper PCIe", 90, 114, shared_bytes_of_arch(90)}));
  EXPECT_EQ(ask(flux).origin, Origin::other_gpu);
  EXPECT_EQ(ask(flux).from->gpu.name, "Test Hopper PCIe");

  keep(fixture::record(attention(4352), 1, 1));
  EXPECT_EQ(ask(flux).origin, Origin::nearest);

  const Record tuned = fixture::record(flux, 1, 2);
  ship(tuned);
  EXPECT_EQ(ask(flux).origin, Origin::exact);
  EXPECT_EQ(ask(flux).config, tuned.config);
  EXPECT_EQ(ask(attention(4224, {{"dtype", "fp16"}})).origin, Origin::default_config);
}

TEST_F(CatalogTest, AClassBorrowsFromMoreExactOnesAndNeverFromOthers) {
  const auto in_class = [](int tokens, const char* name) {
    return attention(tokens, {{"precision", name}});
  };
  const auto served = [&](int tokens, const char* name) {
    return op.precision(ask(in_class(tokens, name)).config);
  };
  ship(fixture::record(attention(1152), 1, 1));
  ship(fixture::record(attention(36000), 1, 1));
  ship(fixture::record(attention(1, {{"kv_len", 4096}})));
  const Answer decode = ask(attention(1, {{"kv_len", 4096}, {"precision", "int8"}}));
  EXPECT_EQ(decode.origin, Origin::nearest);
  EXPECT_EQ(decode.from->workload.problem, attention(1, {{"kv_len", 4096}}));

  Record quantized = fixture::record(in_class(37810, "int8"));
  quantized.config =
      op.adapt({"hopper_8bit", {}}, quantized.workload.problem, fixture::hopper()).value();
  quantized.template_hash = op.find_template("hopper_8bit")->hash;
  keep(quantized);
  EXPECT_EQ(served(37810, "int8"), "int8");
  EXPECT_EQ(served(36000, "int8"), "int8");
  EXPECT_EQ(served(37810, "relaxed"), "relaxed");
  EXPECT_EQ(served(37810, "exact"), "exact");
  EXPECT_NE(served(1152, "int8"), "int8");  // too short to repay quantising
  shipped_text.clear();
  EXPECT_NE(served(1152, "int8"), "int8");
}

TEST_F(CatalogTest, AWinnerServesOtherHeadCountsOfItsGrouping) {
  Record tuned = fixture::record(flux);
  tuned.config = op.legal_configs(flux, fixture::hopper()).at(1);
  keep(tuned);
  const Answer answer = ask(attention(4224, {{"heads", 40}}));
  EXPECT_EQ(answer.origin, Origin::nearest);
  EXPECT_EQ(answer.config, tuned.config);
  EXPECT_EQ(ask(attention(4224, {{"kv_heads", 8}})).origin, Origin::default_config);
}

TEST_F(CatalogTest, AClassNeedsNoTuningToBeServed) {
  ship(fixture::record(attention(37810), 1, 1));
  for (const Gpu& gpu : {fixture::hopper(), fixture::ada()}) {
    for (const char* name : {"int8", "int8_fp8"}) {
      const Problem wan = attention(32760, {{"heads", 40}, {"precision", name}});
      EXPECT_TRUE(op.precision(ask(wan, gpu).config).starts_with("int8")) << gpu.name;
    }
  }
  const Problem wan = attention(32760, {{"heads", 40}, {"precision", "int8_fp8"}});
  const Catalog as_installed(nullptr, &shipped_winners(), fixture::toolchain());
  EXPECT_EQ(op.precision(as_installed.query(wan, fixture::hopper()).config), "int8_fp8");
}

TEST_F(CatalogTest, TheNearestLengthServesWhoeverTunedIt) {
  keep(fixture::record(attention(256)));
  Record near = fixture::record(attention(4200));
  near.environment.toolchain.driver = "12.8";
  ship(near);
  EXPECT_EQ(ask(flux).from->workload.problem, attention(4200));
}

TEST_F(CatalogTest, AWinnerThatWouldLeaveTheGpuIdleIsPassedOver) {
  const auto causal = [](int batch, int seq_len, int kv_len) {
    return attention(seq_len,
                     {{"batch", batch}, {"kv_len", kv_len}, {"kv_heads", 8}, {"causal", 1}});
  };
  Record prefill = fixture::record(causal(1, 512, 512));
  prefill.config =
      op.adapt({"hopper", {{"groups", 1}}}, causal(1, 512, 512), fixture::hopper()).value();
  keep(prefill);
  EXPECT_EQ(ask(causal(1, 1, 8192)).config.template_name, "decode");
  EXPECT_EQ(ask(causal(1, 4, 32768)).config.template_name, "decode");
  EXPECT_EQ(ask(causal(1, 500, 500)).config, prefill.config);
}

TEST_F(CatalogTest, FreshBeatsStaleThenOwnBeatsShipped) {
  ship(fixture::record(flux, 1, 0));
  Record own = fixture::record(flux, 2, 1);
  keep(own);
  EXPECT_FALSE(ask(flux).is_shipped);
  own.environment.toolchain.nvrtc = "12.6";
  keep(own);
  EXPECT_TRUE(ask(flux).is_shipped);
}

TEST_F(CatalogTest, AStaleWinnerSaysWhatChangedAndFitsTodaysSpace) {
  Record old = fixture::record(flux);
  old.template_hash = "older";
  old.environment.toolchain = {"12.6", "12.6"};
  const Config today = old.config;
  old.config.parameters["since_dropped"] = 3;
  keep(old);
  const Answer answer = ask(flux);
  EXPECT_EQ(answer.origin, Origin::exact);
  EXPECT_THAT(answer.stale.names(), ElementsAre("template", "nvrtc", "driver"));
  EXPECT_EQ(answer.config, today);
}

TEST_F(CatalogTest, NeverServesAConfigFromOutsideItsSpace) {
  Record record = fixture::record(attention(4200));
  for (auto& [name, value] : record.config.parameters) value = 0;
  keep(record);
  record.workload = workload_of(flux);
  record.config.template_name = "removed";
  keep(record);
  EXPECT_EQ(ask(flux).origin, Origin::default_config);
}

TEST_F(CatalogTest, BorrowsOnlyWhatTheSmallerCardCanRun) {
  for (std::size_t config = 0; config < 4; ++config)
    keep(fixture::record(attention(4000 + config), 1, config));
  EXPECT_GE(ask(flux, fixture::ada()).origin, Origin::other_gpu);
}

TEST_F(CatalogTest, ASliceOfACardIsAnotherGpu) {
  keep(fixture::record(flux));
  Gpu slice = fixture::hopper();
  slice.sm_count = 16;
  EXPECT_EQ(ask(flux, slice).origin, Origin::other_gpu);
  keep(fixture::record(flux, 1, 0, slice));
  EXPECT_THAT(Catalog(&store, nullptr, {}).gpus_of_family(flux),
              ElementsAre(fixture::hopper(), slice));
}

TEST_F(CatalogTest, AConfigThatFailedItsNewestCheckIsServedFromNoSource) {
  const Record tuned = fixture::record(flux, 1, 1);
  const Record near = fixture::record(attention(4200), 1, 1);
  keep(tuned);
  ship(tuned);
  keep(near);
  store.add(fixture::later(fixture::as_failure(tuned), 1));
  EXPECT_EQ(ask(flux).origin, Origin::default_config);
  EXPECT_EQ(ask(attention(4300)).origin, Origin::default_config);
  EXPECT_EQ(ask(attention(4200)).config, near.config);

  Record by_default = tuned;
  by_default.config = op.default_config(flux, fixture::hopper());
  store.add(fixture::as_failure(by_default));
  EXPECT_THAT(ask(flux).config, testing::Not(testing::AnyOf(tuned.config, by_default.config)));

  ship(fixture::later(tuned, 2));
  EXPECT_TRUE(ask(flux).is_shipped);
}

TEST_F(CatalogTest, KeepsItsChoicesUntilReloaded) {
  Record near = fixture::record(flux);
  near.config = op.default_config(attention(4300), fixture::hopper());
  near.template_hash = op.find_template(near.config.template_name)->hash;
  keep(near);
  Catalog catalog(&store, nullptr, fixture::toolchain());
  const auto origin_at_4300 = [&] {
    return catalog.query(attention(4300), fixture::hopper()).origin;
  };
  std::array<std::future<Origin>, 4> threads;
  for (auto& thread : threads) thread = std::async(std::launch::async, origin_at_4300);
  for (auto& thread : threads) EXPECT_EQ(thread.get(), Origin::nearest);

  keep(fixture::record(attention(4300)));
  EXPECT_EQ(origin_at_4300(), Origin::nearest);
  catalog.reload();
  EXPECT_EQ(origin_at_4300(), Origin::exact);
}

TEST_F(CatalogTest, HintsAreDistinctAndBestFirst) {
  const std::vector records{fixture::record(flux, 1, 1), fixture::record(attention(4200), 1, 1),
                            fixture::record(attention(4100), 1, 2)};
  for (const Record& record : records) keep(record);
  const Catalog catalog(&store, nullptr, fixture::toolchain());
  EXPECT_THAT(catalog.hints(flux, fixture::hopper(), 5),
              ElementsAre(records[0].config, records[2].config));
  EXPECT_THAT(catalog.gpus_of_family(flux), ElementsAre(fixture::hopper()));
}

TEST_F(CatalogTest, AnswersFromAStoreThatWasDamagedSinceItOpened) {
  keep(fixture::record(flux));
  folder.write("tuning.db", std::string(100'000, 'x'));
  EXPECT_EQ(ask(flux).origin, Origin::default_config);
}

TEST(ShippedWinners, AreLegalOnTheirOwnGpus) {
  EXPECT_FALSE(shipped_winners().records().empty());
  for (const Record& record : shipped_winners().records()) {
    const Problem& problem = record.workload.problem;
    EXPECT_TRUE(find_op(problem.op).adapt(record.config, problem, record.gpu)) << problem.key();
  }
}

TEST(ShippedWinners, AreFoundByTheirKin) {
  std::map<std::string, std::vector<Record>> by_kin;
  for (const Record& record : shipped_winners().records()) {
    const Problem& problem = record.workload.problem;
    by_kin[find_op(problem.op).kin(problem).key()].push_back(record);
  }
  for (const auto& [kin, records] : by_kin) {
    const std::vector<Record> found = shipped_winners().kin_of(records.back().workload.problem);
    EXPECT_TRUE(std::ranges::is_permutation(found, records)) << kin;
  }
}

TEST(GpuNames, AVariantIsNeverTakenForAKnownCard) {
  const std::vector<Gpu> known{
      {"NVIDIA H100 80GB HBM3", 90, 132, 1}, {"NVIDIA L4", 89, 58, 1}, {"NVIDIA L40S", 89, 142, 1}};
  EXPECT_EQ(resolve_gpu("nvidia h100 80gb hbm3", known), known[0]);
  EXPECT_EQ(resolve_gpu("H100", known), known[0]);
  EXPECT_EQ(resolve_gpu("l4", known), known[1]);
  EXPECT_EQ(resolve_gpu("sm_120", known).arch, 120);
  for (const char* name : {"NVIDIA H100 PCIe", "NVIDIA H100 80GB HBM3 MIG 1g.10gb", "H100/SXM"}) {
    EXPECT_EQ(resolve_gpu(name, known).name, name);
    EXPECT_EQ(resolve_gpu(name, known).arch, 90);
  }
  EXPECT_EQ(resolve_gpu("Mystery", known).shared_bytes, 99 * 1024);
  EXPECT_REFUSAL(resolve_gpu("Tesla T4", known), "older than sm_80");
  EXPECT_REFUSAL(resolve_gpu("NVIDIA", known), "give the whole name");
}

TEST(GpuNames, ANameMeansTheWholeCard) {
  const Gpu card{"NVIDIA H100 80GB HBM3", 90, 132, 1};
  const Gpu slice{card.name, 90, 16, 1};
  const Gpu named_slice{card.name + " MIG 1g.10gb", 90, 16, 1};
  const std::vector known{slice, named_slice, card};
  EXPECT_EQ(resolve_gpu("H100", known), card);
  EXPECT_EQ(resolve_gpu(card.name, known), card);
  EXPECT_EQ(resolve_gpu(named_slice.name, known), named_slice);
  EXPECT_EQ(resolve_gpu("1g.10gb", known), named_slice);
  EXPECT_EQ(resolve_gpu("a100", std::vector<Gpu>{{"NVIDIA A100-SXM4", 80, 14, 1}}).sm_count, 108);
}

}  // namespace
}  // namespace tilewright
