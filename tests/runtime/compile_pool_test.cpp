#include "runtime/compile_pool.h"

#include <gmock/gmock.h>

#include <atomic>

#include "support/refusal.h"

namespace tilewright {
namespace {

TEST(CompilePool, CompilesEachSourceOnceAndOutlivesAFailure) {
  std::atomic<int> calls = 0;
  CompilePool pool(
      [&](const cuda::KernelSource& source) {
        ++calls;
        if (source.text == "bad") throw Error(ErrorKind::compile, "a syntax error");
        return cuda::Compiled{"cubin of " + source.text, "", 1};
      },
      2);
  const auto submit = [&](const char* text) { return pool.submit({"hash", text, {}, "sm_80"}); };
  EXPECT_REFUSAL(submit("bad").get(), "a syntax error");
  EXPECT_EQ(submit("good").get().cubin, "cubin of good");
  EXPECT_EQ(submit("good").get().cubin, "cubin of good");
  EXPECT_EQ(calls, 2);
}

}  // namespace
}  // namespace tilewright
