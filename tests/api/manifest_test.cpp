// The library has its own registry, and finds these ops as a user's program would: by name.

#include <clocale>
#include <cstring>
#include <locale>

#include "api/fixture.h"
#include "support/manifests.h"

namespace tilewright {
namespace {

using fake_driver::last_launch;
using fake_driver::memory_on;
using fake_driver::totals;

struct RmsNormCall {
  void *x, *weight, *out;
  int rows;
  float eps;
};
RmsNormCall last_call;

class OwnOpApi : public Api {
 protected:
  OwnOpApi() {
    const std::string folders = folder.path() + ":" TILEWRIGHT_SOURCE_FOLDER "/examples";
    setenv("TILEWRIGHT_OPS", folders.c_str(), 1);
  }
  void TearDown() override {
    unsetenv("TILEWRIGHT_OPS");
    fake_driver::run_launches_with(nullptr);
  }

  // A name is read once in a process, so each test has its own.
  void write_op(const std::string& name, const std::string& more = "") const {
    std::filesystem::rename(fixture::write_scale(folder, R"({"op": ")" + name + '"' + more + "}"),
                            folder.path(name + ".json"));
  }

  static void* at(std::size_t offset) { return static_cast<char*>(memory_on(0)) + offset; }

  static tw::Arguments rmsnorm_call(std::int64_t rows) {
    tw::Arguments call{tw::tensor(at(0), TW_BF16, {rows, 4096}),
                       tw::tensor(at(256), TW_BF16, {4096}),
                       tw::tensor(at(512), TW_BF16, {rows, 4096})};
    return call.set(0, 1e-5);
  }

  static tw::Arguments scale_call(std::int64_t n) {
    return {tw::tensor(at(0), TW_FP32, {n}), tw::tensor(at(256), TW_FP32, {n})};
  }

  static constexpr const char* kRmsNorm = "rmsnorm hidden=4096 dtype=bf16";
};

TEST_F(OwnOpApi, ALaunchHasTheManifestsGeometryAndArgumentsAndAllocatesNothing) {
  const Problem tuned =
      find_op("rmsnorm").parse({{"rows", 64}, {"hidden", 4096}, {"dtype", "bf16"}});
  Record winner = fixture::record(tuned);
  winner.config.parameters = {{"vector", 8}, {"threads", 128}, {"rows_a_block", 4}};
  Store(database, Store::Access::write).add_final({winner}, 0);
  fake_driver::run_launches_with([](const fake_driver::Launch& /*launch*/, void** parameters) {
    last_call = {*static_cast<void**>(parameters[0]), *static_cast<void**>(parameters[1]),
                 *static_cast<void**>(parameters[2]), *static_cast<int*>(parameters[3]),
                 *static_cast<float*>(parameters[4])};
  });

  const tw::Store store = open();
  const tw::Family family = store.family(kRmsNorm);
  EXPECT_EQ(family.plan(rmsnorm_call(64)).answer().origin, TW_ORIGIN_EXACT);
  EXPECT_EQ(family.plan(rmsnorm_call(1002)).answer().origin, TW_ORIGIN_NEAREST);
  int stream = 0;
  const std::int64_t before = allocations();
  family.launch(rmsnorm_call(1001), scratch, &stream);
  EXPECT_EQ(allocations(), before);

  EXPECT_STREQ(last_launch().function, "rmsnorm");
  EXPECT_EQ(last_launch().stream, &stream);
  EXPECT_THAT(last_launch().grid, testing::ElementsAre(251, 1, 1));
  EXPECT_THAT(last_launch().block, testing::ElementsAre(128, 4, 1));
  EXPECT_EQ(last_launch().attributes, 0);  // a user's kernel must not start before the last ends
  EXPECT_THAT(last_call, testing::FieldsAre(at(0), at(256), at(512), 1001, 1e-5F));

  const int launches = totals().launches;
  family.launch(rmsnorm_call(0), scratch, nullptr);
  EXPECT_EQ(totals().launches, launches);
  EXPECT_EQ(store.counters().kernels, 1);
}

TEST_F(OwnOpApi, WrongArgumentsAreNamedBeforeAnyCompile) {
  const tw::Store store = open();
  const tw::Family family = store.family(kRmsNorm);
  TwTensor strided = tw::tensor(at(0), TW_BF16, {8, 4096});
  strided.strides[0] = 8192;
  for (const auto& [tensor, reason] : std::vector<std::pair<TwTensor, std::string>>{
           {{}, "out must have 2 dimensions, not 0"},
           {tw::tensor(at(0), TW_BF16, {9, 4096}), "out must have the shape [8, 4096], not [9"},
           {tw::tensor(at(0), TW_FP16, {8, 4096}), "out must be bf16"},
           {tw::tensor(at(2), TW_BF16, {8, 4096}), "aligned to 16"},
           {tw::tensor(nullptr, TW_BF16, {8, 4096}), "starts at 0x0"},
           {strided, "out must be contiguous"}}) {
    EXPECT_STATUS(family.plan(rmsnorm_call(8).set(2, tensor)), TW_ERROR_USAGE, reason);
  }
  EXPECT_STATUS(family.plan(rmsnorm_call(-1)), TW_ERROR_USAGE, "x must have the shape");
  EXPECT_EQ(store.counters().kernels, 0);
}

TEST_F(OwnOpApi, ATileThatMustDivideASizeIsNeverLaunchedOnOneThatItDoesNot) {
  write_op("divided", R"(, "constraints": {"whole tiles": "n % tile = 0"})");
  add_winner(find_op("divided").parse({{"n", 4096}}), 0);
  const tw::Store store = open();
  const tw::Family family = store.family("divided");
  // The first three share a range.
  for (const auto& [n, tile] : {std::pair{4224, 128}, {4160, 64}, {4128, 32}, {4096, 128}}) {
    family.launch(scale_call(n), scratch, nullptr);
    EXPECT_EQ(last_launch().block[0], tile);
  }
  EXPECT_STATUS(family.plan(scale_call(4097)), TW_ERROR_UNSUPPORTED, "no kernel serves");
  EXPECT_STATUS(store.plan("divided n=4096").launch(scale_call(4160), nullptr, 0, nullptr),
                TW_ERROR_USAGE, "'constraints.whole tiles'");
}

TEST_F(OwnOpApi, AThousandNewLengthsBorrowOneWinnerAndQueueLittle) {
  write_op("lengths");
  add_winner(find_op("lengths").parse({{"n", 4096}}), 1);
  const tw::Store store = open();
  const tw::Family family = store.family("lengths");
  for (int n = 4097; n <= 5096; ++n) {
    const TwAnswer answer = family.plan(scale_call(n)).answer();
    ASSERT_EQ(answer.origin, TW_ORIGIN_NEAREST);
    ASSERT_STREQ(answer.from_problem, "lengths n=4096");
  }
  EXPECT_EQ(store.counters().kernels, 1);
  EXPECT_EQ(store.counters().wanted, 4);
}

TEST_F(OwnOpApi, ADecimalCommaChangesNoKeyRowOrCubin) {
  const std::string command = "localedef -i de_DE -f UTF-8 \"" + folder.path("de_DE.UTF-8") + '"';
  if (std::system(command.c_str()) != 0) GTEST_SKIP() << "the package `locales` is not installed";
  setenv("LOCPATH", folder.path().c_str(), 1);
  write_op("german");
  const auto observe = [&] {
    const std::unique_ptr<const Op> op = manifest::read_op(folder.path("german.json"));
    const Problem problem = op->parse({{"n", 4096}});
    const Gpu gpu = fixture::hopper();
    const cuda::KernelSource source = op->source(problem, op->default_config(problem, gpu), gpu);
    const std::string row = read_row(format_row(fixture::record(problem, 0.125))).text;
    return std::array{source.template_hash, source.text, cuda::compile(source).cubin, row};
  };
  add_winner(find_op("german").parse({{"n", 4096}}), 1);
  const auto plain = observe();

  std::locale::global(std::locale("de_DE.UTF-8"));
  ASSERT_STREQ(std::localeconv()->decimal_point, ",");
  EXPECT_TRUE(observe() == plain);
  const tw::Store store = open();
  const TwAnswer answer = store.plan("german n=4096").answer();
  EXPECT_STREQ(answer.from_problem, "german n=4096");
  EXPECT_EQ(answer.lat_ms, 0.25);
  EXPECT_STREQ(std::setlocale(LC_ALL, nullptr), "de_DE.UTF-8");
  std::locale::global(std::locale::classic());
}

}  // namespace
}  // namespace tilewright
