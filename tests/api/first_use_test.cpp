// Which kernels are checked, and what is served after a failure. tests/gpu tests the check itself.

#include "api/fixture.h"

namespace tilewright {
namespace {

using fake_driver::totals;
using fixture::rotary;
using testing::HasSubstr;

class FirstUse : public Api {
 protected:
  FirstUse() { cubins = folder.path("cubins"); }
  void TearDown() override { totals().checks_to_fail = 0; }

  // In a store of its own, as a later run of the program would have.
  std::string served(const Problem& problem, int device = 0) {
    const int before = totals().checks;
    const tw::Store store = open(TW_NO_WANTED);
    std::string config = store.plan(problem.key(), device).answer().config;
    checks = totals().checks - before;
    return config;
  }

  int checks = 0;  // in the last call of served()
};

TEST_F(FirstUse, AKernelIsCheckedOnceOnEachKindOfGpu) {
  for (const auto& [device, expected] : {std::pair{0, 1}, {0, 0}, {1, 1}, {1, 0}}) {
    served(rotary(128), device);
    EXPECT_EQ(checks, expected) << device;
  }
}

TEST_F(FirstUse, OnlyAFreshRecordOfThisKindOfGpuVouchesForAKernel) {
  const std::string winner = add_winner(rotary(128), 1);
  EXPECT_EQ(served(rotary(4000)), winner);
  EXPECT_EQ(checks, 0);
  EXPECT_EQ(served(rotary(128), 1), winner);
  EXPECT_EQ(checks, 1);

  Record old = fixture::record(rotary(128), 0.25, 2);
  old.environment.toolchain.nvrtc = "12.6";
  Store(database, Store::Access::write).add_final({old}, 0);
  EXPECT_EQ(served(rotary(128)), old.config.key());
  EXPECT_EQ(checks, 1);
}

TEST_F(FirstUse, AKernelThatFailsIsLoggedAndNeverServedAndTheNextIsTried) {
  const std::string lent = add_winner(rotary(128), 1, fixture::ada());
  const std::vector<Config> configs =
      find_op("rotary").legal_configs(rotary(128), fixture::hopper());
  ASSERT_NE(configs[0].key(), lent);
  totals().checks_to_fail = 2;
  testing::internal::CaptureStderr();
  const std::string third = served(rotary(128));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr(lent + " failed its check"));
  EXPECT_EQ(checks, 3);
  EXPECT_THAT(third, testing::Not(testing::AnyOf(lent, configs[0].key())));
  EXPECT_EQ(served(rotary(128)), third);
  EXPECT_EQ(checks, 0);
}

TEST_F(FirstUse, WhereEveryKernelFailsNothingIsLaunched) {
  totals().checks_to_fail = 1000;
  const int launches = totals().launches;
  const tw::Store store = open(TW_NO_WANTED);
  EXPECT_STATUS(store.family(kRotary).launch(rotary_call(128), scratch, nullptr), TW_ERROR_DEVICE,
                "passes its check");
  EXPECT_EQ(totals().launches, launches);
}

}  // namespace
}  // namespace tilewright
