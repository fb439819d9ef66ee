// A user's op from its manifest to its verdict, on the CPU. NVRTC compiles the kernels, and at each
// launch the fake driver calls a function that acts as they would.

#include <gmock/gmock.h>
#include <malloc.h>

#include <cmath>

#include "api/fake_driver/fake_driver.h"
#include "cuda/driver.h"
#include "support/manifests.h"
#include "support/refusal.h"
#include "worker/session.h"

namespace tilewright::worker {
namespace {

using testing::HasSubstr;

enum Flaw : std::uint8_t { kNone = 0, kSkipsLastTile = 3, kWritesNan = 4, kAlsoNone = 5 };

bool is_reference_lazy = false;

void act_as_flawed(const fake_driver::Launch& launch, void** parameters) {
  auto* marks = *static_cast<int**>(parameters[0]);
  auto* total = *static_cast<float**>(parameters[1]);
  const auto* x = *static_cast<float**>(parameters[2]);
  const auto n = *static_cast<std::int64_t*>(parameters[3]);
  const std::int64_t threads = launch.block[0];
  const std::int64_t flaw = threads / 32 - 1;
  const bool skips = flaw == kSkipsLastTile || (threads == 1 && is_reference_lazy);
  for (std::int64_t i = 0; i < std::min(n, launch.grid[0] * threads); ++i) {
    EXPECT_TRUE(x[i] >= 1 && x[i] < 2);
    total[i] += flaw == kWritesNan ? NAN : x[i];
    if (!skips || i / threads + 1 < launch.grid[0]) marks[i] = 1;
  }
}

class OwnOpSession : public testing::Test {
 protected:
  OwnOpSession() {
    setenv("XDG_CACHE_HOME", folder.path().c_str(), 1);
    fake_driver::make_current(0);
    fake_driver::run_launches_with(act_as_flawed);
    is_reference_lazy = false;
  }

  [[nodiscard]] Request request_for(const std::vector<Flaw>& flaws) const {
    Request request{{"small", problem}, {}, {Timing::host, 2}};
    for (const Flaw flaw : flaws) {
      const Config config{"flawed", {{"flaw", flaw}}};
      request.contenders.push_back({config, cuda::compile(op.source(problem, config, gpu)).cubin});
    }
    return request;
  }

  ScratchFolder folder;
  const Op& op = fixture::add_manifest(fixture::kFlawed);
  Problem problem = op.parse({{"n", 300}});
  Gpu gpu = cuda::describe_device(0);
  Session session{torch::kCpu,
                  [this](const Problem& asked, const Contender& contender) {
                    return find_op(asked.op).load(asked, contender.config, gpu, contender.cubin);
                  },
                  [](Turn) {}};
};

TEST_F(OwnOpSession, WrongKernelsAreCaughtAndEveryCheckStartsFromTheSameData) {
  const Reply reply = session.serve(request_for({kNone, kSkipsLastTile, kWritesNan, kAlsoNone}));
  EXPECT_TRUE(reply.baselines.empty());
  EXPECT_EQ(reply.outcomes[0].status, Status::ok);
  EXPECT_EQ(reply.outcomes[0].accuracy.value().reference, "flawed_reference");
  EXPECT_THAT(reply.outcomes[1].message, HasSubstr("44 of the 300 elements of marks"));
  EXPECT_THAT(reply.outcomes[2].message, HasSubstr("300 of the 300 elements of total"));
  EXPECT_EQ(reply.outcomes[3].samples_ms.size(), 2);
  // Those were timed, and so added into their inputs again and again.
  EXPECT_EQ(session.serve(request_for({kNone})).outcomes[0].status, Status::ok);
}

TEST_F(OwnOpSession, ABadReferenceFailsTheWorkloadAndBlamesNoConfig) {
  is_reference_lazy = true;
  EXPECT_REFUSAL(session.serve(request_for({kNone})), "leaves 1 elements of marks unwritten");

  const std::string path = fixture::write_scale(folder);
  folder.write("plain.cu", "misspelt;");
  const Op& scale = fixture::add_manifest(path);
  Request request{{"small", scale.parse({{"n", 8}})}};
  const Config config = scale.default_config(request.workload.problem, gpu);
  request.contenders.push_back(
      {config, cuda::compile(scale.source(request.workload.problem, config, gpu)).cubin});
  EXPECT_REFUSAL(session.serve(request), "plain.cu(1): error");
}

TEST_F(OwnOpSession, TwoThousandCandidatesOfWhichAThirdFailLeaveNoModuleOrMemory) {
  Request request = request_for({kNone, kAlsoNone, kNone, kAlsoNone, kWritesNan, kNone});
  request.contenders.back().cubin = "no cubin";
  std::size_t level = 0;
  for (int served = 0; served < 2000; served += 6) {
    const std::vector<Outcome> outcomes = session.serve(request).outcomes;
    ASSERT_EQ(std::ranges::count(outcomes, Status::ok, &Outcome::status), 4);
    ASSERT_EQ(fake_driver::totals().modules, 0);
    if (served == 120) level = mallinfo2().uordblks;
  }
  EXPECT_LT(mallinfo2().uordblks, level + 100'000);
}

}  // namespace
}  // namespace tilewright::worker
