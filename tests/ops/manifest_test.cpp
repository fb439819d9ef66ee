#include <gtest/gtest.h>

#include "ops/added_ops.h"
#include "ops/check.h"
#include "ops/manifest/manifest_op.h"
#include "support/manifests.h"
#include "support/problems.h"
#include "support/records.h"
#include "support/refusal.h"

namespace tilewright::manifest {
namespace {

using fixture::write_scale;

class Manifests : public testing::Test {
 protected:
  [[nodiscard]] std::string hash() const { return read_op(path)->templates().front().hash; }

  void compile_default() const {
    const std::unique_ptr<const Op> op = read_op(path);
    const Problem problem = op->parse({{"n", 100}});
    cuda::compile(op->source(problem, op->default_config(problem, gpu), gpu));
  }

  ScratchFolder folder;
  std::string path = write_scale(folder);
  Gpu gpu = fixture::ada();
};

TEST_F(Manifests, TheExampleHasKeysConfigsAndBuffers) {
  const std::unique_ptr<const Op> op = read_op(fixture::kRmsNorm);
  const Problem problem = op->parse({{"ROWS", "64"}, {"hidden", 4100}, {"dtype", "bfloat16"}});
  EXPECT_EQ(problem.key(), "rmsnorm dtype=bf16 hidden=4100 rows=64");
  EXPECT_EQ(op->keys().family(problem).key(), "rmsnorm dtype=bf16 hidden=4100");
  EXPECT_EQ(op->default_config(problem, gpu).key(), "rmsnorm rows_a_block=1 threads=256 vector=4");
  for (const Config& config : op->legal_configs(problem, gpu)) {
    EXPECT_LE(config.at("threads") * config.at("rows_a_block"), 1024);
  }
  EXPECT_EQ(op->buffers(problem).at(2).shape, (std::vector<std::int64_t>{64, 4100}));
  EXPECT_EQ(op->work(problem).bytes, 2 * 129 * 4100);
  EXPECT_REFUSAL(op->parse({{"rows", 1}, {"hidden", 1 << 20}, {"dtype", "fp32"}}), "1 to 65536");
}

TEST_F(Manifests, TheExampleAndItsReferenceCompileInEachDtypeWithoutSpills) {
  const std::unique_ptr<const Op> op = read_op(fixture::kRmsNorm);
  for (const auto& [dtype, hidden] : {std::pair{"bf16", 4096}, {"fp16", 1}, {"fp32", 8200}}) {
    const Problem problem = op->parse({{"rows", 1}, {"hidden", hidden}, {"dtype", dtype}});
    for (const cuda::KernelSource& source :
         {op->source(problem, op->default_config(problem, gpu), gpu),
          op->reference_kernel(problem, gpu).source}) {
      const std::string log = cuda::compile(source).log;
      EXPECT_THAT(log, testing::Not(testing::HasSubstr("warning")));
      EXPECT_THAT(log, testing::HasSubstr(" 0 bytes spill stores"));
    }
  }
}

TEST_F(Manifests, EveryFlawOfTheGpuTestCompiles) {
  const std::unique_ptr<const Op> op = read_op(fixture::kFlawed);
  const Problem problem = op->parse({{"n", 1}});
  for (const Config& config : op->legal_configs(problem, gpu)) {
    EXPECT_FALSE(cuda::compile(op->source(problem, config, gpu)).cubin.empty());
  }
}

TEST_F(Manifests, MistakesNameTheirKey) {
  const auto argument = [](const std::string& json) { return R"({"arguments": [)" + json + "]}"; };
  const std::string output = R"({"name": "y", "dtype": "fp32", "shape": ["n"], "role": "output")";
  std::string huge;
  for (char name = 'a'; name < 'i'; ++name) huge += fmt::format(R"("{}": [1,2,3,4,5,6,7], )", name);
  for (const auto& [patch, reason] : std::vector<std::pair<std::string, std::string>>{
           {R"({"op": null})", "scale.json: 'op' is missing"},
           {R"({"op": "rotary"})", "'op': rotary is built in"},
           {R"({"op": "a b"})", "'op': the name 'a b'"},
           {R"({"constraint": {}})", "unknown key 'constraint'; did you mean 'constraints'"},
           {R"({"OP": "other"})", "twice, in different letter case"},
           {R"({"sizes": {"m": {}}})", "'sizes.m' must stand alone"},
           {R"({"sizes": {"n": {"least": 0}}})", "'sizes.n.least' must be from 1"},
           {R"({"constants": {"seed": {}}})", "'constants.seed': every workload"},
           {R"({"constants": {"n": {}}})", "'constants.n': that name is already taken"},
           {R"({"constants": {"c": {"default": 0}}})", "'constants.c.default'"},
           {R"({"constants": {"c": {"choices": ["a", "A"]}}})", "'constants.c.choices' must"},
           {R"({"parameters": {"group": [1]}})", "'parameters.group': that is a word of SQL"},
           {R"({"parameters": {"arch": [1]}})", "'parameters.arch': that name"},
           {R"({"parameters": {"tile": [1.5]}})", "'parameters.tile[]' must be a whole number"},
           {R"({"parameters": {)" + huge + R"("z": [1]}})", "1 to 10000000 points"},
           {R"({"derived": {"d": "n / tile"}})", "'derived.d' is compiled in"},
           {R"({"constraints": {"why": "tlie > 1"}})", "'constraints.why': no such column: tlie"},
           {R"({"constraints": {"why": "1 < tile < 9"}})", "join comparisons with AND"},
           {R"j({"constraints": {"why": "abs(n) > 1"}})j", "'constraints.why': cannot use"},
           {R"({"kernel": {"grid": ["n / tiel"]}})", "'kernel.grid[0]': cannot use 'n / tiel'"},
           {R"({"kernel": {"grid": [1, 1, 1, 1]}})", "'kernel.grid' must be a list of 1 to 3"},
           {R"({"kernel": {"block": ["n"]}})", "'n' is not known here"},
           {R"({"kernel": {"function": "k; int x"}})", "'kernel.function' must be"},
           {R"({"kernel": {"source": "a\"\n.cu"}})", "'kernel.source' must be a path"},
           {R"({"kernel": {"source": "absent.cu"}})", "'kernel.source': there is no file"},
           {R"({"reference": {"block": ["tile"]}})", "'reference.block[0]'"},
           {R"({"reference": {"rtol": -1}})", "'reference.rtol' must be 0 or more"},
           {R"({"reference": null})", "'reference' is missing"},
           {argument(R"({"name": "x", "dtype": "fp32", "shape": ["n"]})"), "output or inout"},
           {argument(R"({"name": "x", "dtype": "fp8", "shape": ["n"]})"), "'arguments.x.dtype'"},
           {argument(R"({"name": "x", "dtype": "int32", "shape": [1]})"), "'arguments.x.range'"},
           {argument(R"({"name": "x", "dtype": "fp32"})"), "'arguments.x' needs one of"},
           {argument(R"({"name": "x", "dtype": "bf16", "example": 1})"), "for a scalar"},
           {argument(output + R"(, "alignment": 3})"), "'arguments.y.alignment' must be a power"},
           {argument(output + "}, " + output + "}"), "'arguments' has 'y' twice"}}) {
    EXPECT_REFUSAL(read_op(write_scale(folder, patch)), reason) << patch;
  }
  EXPECT_REFUSAL(read_op(folder.write("a.json", "{\n\n]")), "a.json:3: not valid JSON");
  EXPECT_REFUSAL(read_op(folder.write("a.json", std::string(65, '['))), "more than 64 deep");
  EXPECT_REFUSAL(read_op(folder.write("a.json", std::string(2 << 20, ' '))), "at most 1048576");
}

TEST_F(Manifests, AFunctionThatDisagreesWithItsArgumentsDoesNotCompile) {
  compile_default();
  for (const auto& [from, to, reason] : std::vector<std::array<std::string, 3>>{
           {"extern \"C\"", "", "must be extern \"C\""},
           {", float factor)", ", float factor, int more)", "must have 4 parameters"},
           {"const float* x", "float* x", "parameter 1 of scale must be a pointer to const"},
           {"int n", "long long n", "must be int, for 'arguments.n'"},
           {"float factor", "double factor", "must be float"},
           {"kTile", "kTypo", "scale.cu(3): error: identifier \"kTypo\" is undefined"}}) {
    std::string source = fixture::kScaleKernel;
    folder.write("scale.cu", source.replace(source.find(from), from.size(), to));
    EXPECT_REFUSAL(compile_default(), reason);
  }
  folder.write("scale.cu", "\n  #  if kTile > 64\n#endif");
  EXPECT_REFUSAL(read_op(path), "scale.cu:2: kTile is no macro");
}

TEST_F(Manifests, TheHashCoversWhatBearsOnATimeOrAVerdictAndNothingElse) {
  const std::string first = hash();
  for (const char* patch : {R"({"parameters": {"tile": [256, 128]}})", R"({"workloads": null})",
                            R"({"constraints": {"c": "tile > 32"}, "description": "more"})"}) {
    write_scale(folder, patch);
    EXPECT_EQ(hash(), first) << patch;
  }
  folder.write("parts/one.cuh",
               "\xEF\xBB\xBF"
               "constexpr float kOne = 0.125f * 8;\r\n");
  EXPECT_EQ(hash(), first);
  compile_default();

  for (const char* file : {"parts/one.cuh", "plain.cu"}) {
    write_scale(folder);
    folder.write(file, contents_of(folder.path(file)) + "// changed");
    EXPECT_NE(hash(), first) << file;
  }
  for (const char* patch : {R"({"reference": {"atol": 1}})", R"({"kernel": {"grid": ["n"]}})"}) {
    write_scale(folder, patch);
    EXPECT_NE(hash(), first) << patch;
  }
}

TEST_F(Manifests, OneSpellingCannotMeanTwoHeaders) {
  folder.write("one.cuh", "");
  folder.write("scale.cu", std::string("#include \"one.cuh\"\n") + fixture::kScaleKernel);
  EXPECT_REFUSAL(read_op(path), "means both 'one.cuh' and 'parts/one.cuh'");
}

TEST_F(Manifests, ANameIsFoundOnTheSearchPathAndAPathIsNoName) {
  std::filesystem::rename(write_scale(folder, R"({"op": "found"})"), folder.path("found.json"));
  std::filesystem::rename(write_scale(folder), folder.path("misnamed.json"));
  EXPECT_REFUSAL(find_op("found"), "TILEWRIGHT_OPS");
  const std::string folders =
      "/absent::" + folder.path() + ":" TILEWRIGHT_SOURCE_FOLDER "/examples";
  setenv("TILEWRIGHT_OPS", folders.c_str(), 1);
  EXPECT_EQ(&find_op("Found"), &find_op("found"));
  EXPECT_REFUSAL(find_op("rmsnrom"), "did you mean 'rmsnorm'");
  EXPECT_EQ(find_op("rmsnorm").name(), "rmsnorm");
  EXPECT_REFUSAL(find_op("misnamed"), "'op' must be 'misnamed'");
  EXPECT_EQ(try_find_op("misnamed"), nullptr);
  EXPECT_REFUSAL(find_op("./found"), "unknown op");
  unsetenv("TILEWRIGHT_OPS");
}

TEST_F(Manifests, ADefinitionGivesTheSameOpOnceItsFilesAreGone) {
  folder.write("parts/one.cuh", "constexpr float kOne = 1;  // Latin-1: \xE9");
  const std::unique_ptr<const Op> op = read_op(path);
  std::filesystem::remove_all(folder.path());
  define_op(definition_of(*op));
  const Op* defined = added_op("scale");
  EXPECT_EQ(defined->templates().front().hash, op->templates().front().hash);
  define_op(definition_of(*op));
  EXPECT_EQ(added_op("scale"), defined);
  EXPECT_EQ(definition_of(find_op("rotary")), "");
}

std::string random_formula(fixture::Dice& dice, int depth) {
  if (depth == 0) return dice.among<std::string>({"a", "B", "0", "1", "3", "- 2", "-a"});
  const std::string left = random_formula(dice, dice.between(0, depth - 1));
  const std::string right = random_formula(dice, dice.between(0, depth - 1));
  const auto sign = dice.among<std::string>({"+", "-", "*", "/", "%"});
  const auto test = dice.among<std::string>({"=", "<>", "<", ">=", "AND", "or", "AND NOT"});
  const auto function = dice.among<std::string>({"ceil_div", "min", "MAX"});
  return dice.among<std::string>({fmt::format("{} {} {}", left, sign, right),
                                  fmt::format("({} {} {})", left, test, right),
                                  fmt::format("{}({}, {})", function, left, right)});
}

TEST(Formula, MeansWhatSqlDoes) {
  fixture::Dice dice(6);
  const std::vector<std::string> names{"a", "b"};
  for (int i = 0; i < 500; ++i) {
    const std::string text = random_formula(dice, 4);
    const std::int64_t a = dice.between(-9, 9);
    const std::int64_t b = dice.between(-9, 9);
    const std::optional<std::int64_t> value =
        Formula(text, "f", names).bound({{"b", b}}, std::span(names).first(1)).value({a});
    const Space space = Space::parse(
        fmt::format(R"({{"parameters": {{"a": [{}]}}, "constraints": {{"c": "({}) IS {}"}}}})", a,
                    text, value ? std::to_string(*value) : "NULL"),
        "sql");
    EXPECT_TRUE(space.preferred({{"b", b}})) << text << " for " << a << ", " << b;
  }
}

TEST(Formula, RefusesWhatItCannotReadAndNeverOverflows) {
  const std::vector<std::string> names{"a"};
  for (const char* text :
       {"", "a +", "a a", "1.5", "2a", "min(a)", "a << 1", "()", "* a", "99999999999999999999"}) {
    EXPECT_REFUSAL(Formula(text, "f", names), "'f': cannot use") << text;
  }
  EXPECT_REFUSAL(Formula(std::string(100'000, '('), "f", names), "longer than 500");
  const Formula cube = Formula("a * a * a", "f", names).bound({}, names);
  EXPECT_REFUSAL(cube.within(0, INT64_MAX, {1 << 30}), "overflows");
}

TEST(ManifestStrides, AreFreeOnlyWhereTheKernelIsGivenThem) {
  const Op& op = fixture::add_manifest(TILEWRIGHT_SOURCE_FOLDER "/examples/swiglu/swiglu.json");
  const Problem problem = op.parse({{"rows", 4}, {"hidden", 64}, {"dtype", "bf16"}});
  const auto check = [&](std::size_t slot, std::int64_t row_stride, std::int64_t last_stride) {
    alignas(16) static char memory = 0;
    Arguments call;
    std::fill_n(call.tensors.begin(), 3, TensorView{&memory, DType::bf16, 2, {4, 64}, {64, 1}});
    call.tensors.at(slot).strides = {row_stride, last_stride};
    op.size_reader(op.keys().family(problem))->check(call);
  };
  EXPECT_NO_THROW(check(0, 128, 1));
  EXPECT_REFUSAL(check(1, 68, 1), "stride 0 of up must be a multiple of 8");
  EXPECT_REFUSAL(check(1, 128, 2), "up must be contiguous, but its stride 1 is 2");
  EXPECT_REFUSAL(check(2, 128, 1), "out must be contiguous");

  const Gpu gpu = gpu_for_target("sm_90a");
  const auto tried = op.check_case(problem, op.default_config(problem, gpu), gpu).strides;
  EXPECT_EQ(tried, (decltype(tried){{0, {72, 1}}, {1, {80, 1}}, {2, {64, 1}}}));
}

}  // namespace
}  // namespace tilewright::manifest
