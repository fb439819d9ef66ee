#include "ops/attention/user_variant.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "support/problems.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace tilewright::attention {
namespace {

constexpr std::string_view kEmpty = "struct Function : Variant {};\n";

class UserVariants : public testing::Test {
 protected:
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the test has one thread
  UserVariants() { setenv("XDG_CACHE_HOME", folder.path().c_str(), 1); }

  static const UserVariant& declaring(const std::string& lines) {
    return add_variant(lines + std::string(kEmpty));
  }

  ScratchFolder folder;
};

TEST_F(UserVariants, DeclareTheirArgumentsInComments) {
  const UserVariant& variant = declaring("// tensor: fp32 2\n// scalar: 1.5\n// tensor: any 1\n");
  ASSERT_EQ(variant.tensors.size(), 2);
  EXPECT_EQ(variant.tensors[0].dtype, DType::fp32);
  EXPECT_EQ(variant.tensors[0].rank, 2);
  EXPECT_EQ(variant.tensors[1].dtype, std::nullopt);
  EXPECT_EQ(variant.scalars, std::vector{1.5});
}

TEST_F(UserVariants, HaveOneNameHoweverTheFileWasSaved) {
  const std::string name = declaring("// tensor: fp32 2\n").name;
  for (const char* saved : {"\xEF\xBB\xBF// tensor: fp32 2\r\n", "\n\n  //Tensor:  FP32 2 \n\n"}) {
    EXPECT_EQ(declaring(saved).name, name) << saved;
  }
  EXPECT_EQ(add_variant("// tensor: fp32 2\rstruct Function : Variant {};\r").name, name);
  EXPECT_NE(declaring("// tensor: bf16 2\n").name, name);
}

TEST_F(UserVariants, AMistakeIsNamedWithItsLine) {
  EXPECT_REFUSAL(declaring("\n// tensor: fp32\n"), "line 2: a tensor needs a dtype and 1 to 6");
  EXPECT_REFUSAL(declaring("// tensor: fp99 1\n"), "fp99");
  EXPECT_REFUSAL(declaring("// scalar: 1,5\n"), "not '1,5'");
  EXPECT_REFUSAL(add_variant("int main() {}"), "defines `struct Function`");
  EXPECT_REFUSAL(declaring(std::string(UserVariant::kMaxBytes, ' ')), "at most 1048576 bytes");
  EXPECT_REFUSAL(read_variant(folder.path("absent.cuh")), "absent.cuh': No such file");
  std::string many;
  for (int i = 0; i < 17; ++i) many += "// tensor: fp32 1\n";
  EXPECT_REFUSAL(declaring(many), "may have 16 tensors");
}

// The service parses problems too, and must read no file that a client names.
TEST_F(UserVariants, AProblemHoldsAHashAndNeverAPath) {
  const std::string file = folder.write("mine.cuh", kEmpty);
  const Op& op = find_op("attention");
  Values typed = fixture::problem("attention seq_len=64 heads=2 head_dim=64").values;
  typed["variant"] = file;
  EXPECT_REFUSAL(op.parse(typed), "variant must be a variant's hash");
  op.read_files(typed, "");
  const Problem problem = op.parse(typed);
  EXPECT_EQ(problem.text("variant"), add_variant(kEmpty).name);
  EXPECT_TRUE(op.has_private_source(problem));
}

TEST_F(UserVariants, TheExampleCompiles) {
  const std::string name =
      read_variant(TILEWRIGHT_SOURCE_FOLDER "/examples/variants/alibi.cuh").name;
  const Problem problem =
      fixture::problem("attention seq_len=512 heads=2 head_dim=64 variant=" + name);
  const Op& op = find_op("attention");
  const Gpu gpu = gpu_for_target("sm_90a");
  EXPECT_FALSE(
      cuda::compile(op.source(problem, op.default_config(problem, gpu), gpu)).cubin.empty());
}

}  // namespace
}  // namespace tilewright::attention
