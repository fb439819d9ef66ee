// The commands that need a GPU, on the fake driver and a worker that makes its times up.

#include <sys/stat.h>

#include "cli/fixture.h"
#include "support/manifests.h"

namespace tilewright::cli {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class CliOnFakeGpu : public Cli {
 protected:
  CliOnFakeGpu() {
    variables = {{"LD_LIBRARY_PATH", TILEWRIGHT_FAKE_DRIVER_FOLDER},
                 {"TILEWRIGHT_WORKER", folder.path("worker")}};
    script(R"({"scale tile=64": 1.0})");
  }

  void script(const std::string& json) const {
    folder.write("worker", "#!/bin/sh\nexec '" TILEWRIGHT_SCRIPTED_WORKER "' '" + json + "'");
    chmod(folder.path("worker").c_str(), S_IRWXU);
  }

  [[nodiscard]] nlohmann::ordered_json tune(const std::string& options, const Words& what) const {
    const Outcome outcome = run("tune --json " + options, what);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.json()["workloads"];
  }

  std::string scale = fixture::write_scale(folder);
};

TEST_F(CliOnFakeGpu, TheExampleGoesFromItsNameToAWinner) {
  fs::create_directories(folder.path("config/tilewright/ops"));
  fs::create_symlink(fixture::kRmsNorm, folder.path("config/tilewright/ops/rmsnorm.json"));
  const std::string problem = "rmsnorm rows=64 hidden=4096 dtype=bf16";
  EXPECT_EQ(run("query " + problem).json()["origin"], "default");
  EXPECT_EQ(run("compile --winners --json " + problem).json()["compiled"], 1);
  EXPECT_EQ(tune("--evals 2", {"rmsnorm"}).size(), 3);
  EXPECT_EQ(run("query " + problem).json()["origin"], "exact");
  EXPECT_EQ(run("query rmsnorm rows=70 hidden=4096 dtype=bf16").json()["from"]["problem"],
            "rmsnorm dtype=bf16 hidden=4096 rows=64");
  EXPECT_EQ(run("query rmsnorm rows=64 hidden=2048 dtype=bf16").json()["origin"], "default");
  EXPECT_EQ(run("export --suite rmsnorm").lines(), 3);
}

TEST_F(CliOnFakeGpu, WithNoWorkloadTheCommonSuiteIsTuned) {
  EXPECT_EQ(run("tune --list").out, run("tune --list common").out);
  const auto rows = tune("--evals 1 --shard 7/100", {});
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows[0]["name"], "rotary_flux_4608");
  EXPECT_EQ(rows[0]["state"], "tuned");
  EXPECT_THAT(tune("--wanted", {}), testing::IsEmpty());
}

TEST_F(CliOnFakeGpu, AClassIsTunedApartAndNamesWhatServesIt) {
  const std::string problem = " attention batch=1 seq_len=999 heads=2 head_dim=64 dtype=bf16";
  EXPECT_EQ(tune("--precision INT8 --template hopper_8bit --evals 1" + problem, {}).size(), 1);
  const auto answer = [&](const std::string& more) { return run("query" + problem + more).json(); };
  EXPECT_EQ(answer(" precision=int8")["origin"], "exact");
  EXPECT_EQ(answer(" precision=int8")["precision"], "int8");
  EXPECT_EQ(answer(" precision=int8_fp8")["precision"], "int8");
  EXPECT_EQ(answer("")["precision"], "exact");
  EXPECT_EQ(run("export").json()["impl"], "tilewright_int8");
  EXPECT_THAT(run("tune flux --precision int9").err, HasSubstr("int9"));
  EXPECT_THAT(run("bench rotary --precision int8").err, HasSubstr("whose op has classes"));
}

TEST_F(CliOnFakeGpu, TheLayoutStudyPrintsEachModesStages) {
  const auto study = run("bench --layouts --json").json();
  EXPECT_EQ(study["metadata"]["workload"], "video_37810");
  EXPECT_EQ(study["results"][0]["timings"]["copy"]["count"], study["iterations"]);
  EXPECT_EQ(study["results"][0]["layout_attention_total_mean_s"], 0.004);
  EXPECT_THAT(run("bench --layouts").out, testing::ContainsRegex("strided +total +2.00 ms"));
  EXPECT_EQ(run("bench").status, 2);
  script(R"({"*": "wrong"})");
  EXPECT_EQ(run("bench --layouts").status, 1);
}

TEST_F(CliOnFakeGpu, AChangedHeaderIsCompiledAgainAndItsWinnerIsStale) {
  EXPECT_EQ(tune("", {scale})[0]["config"]["tile"], 64);
  EXPECT_EQ(run("compile --json", {scale}).json()["cached"], 3);
  EXPECT_EQ(run("query", {scale, "n=4096"}).json()["stale"].dump(), "[]");
  EXPECT_EQ(tune("", {scale})[0]["state"], "reused");

  folder.write("parts/one.cuh", "constexpr float kOne = 1;");
  EXPECT_EQ(run("compile --json", {scale}).json()["compiled"], 3);
  EXPECT_EQ(run("query", {scale}).json()["stale"].dump(), R"(["template"])");
  EXPECT_EQ(tune("", {scale})[0]["state"], "tuned");
}

TEST_F(CliOnFakeGpu, RecordsOutliveTheirManifestAndTravelWithoutIt) {
  (void)tune("", {scale});
  script(R"({"scale tile=32": 0.5})");
  (void)tune("--force", {scale});
  const Outcome all = run("export --all");
  EXPECT_EQ(run("export").json()["tuning"]["config"]["tile"], 32);

  const std::string other = folder.path("other.db");
  EXPECT_EQ(run("import", {folder.write("rows", all.out), "--db", other}).status, 0);
  EXPECT_EQ(run("export --all --db", {other}).out, all.out);
  EXPECT_EQ(run("compare --db", {other}).status, 0);
  EXPECT_EQ(run("prune --stale --json --db", {other}).json()["pruned"], 0);
  EXPECT_EQ(run("query", {scale, "--db", other}).json()["origin"], "exact");

  fixture::write_scale(folder, R"({"constants": {"bias": {"default": 1}}})");
  EXPECT_EQ(run("query", {scale}).json()["stale"].dump(), R"(["template"])");
  EXPECT_EQ(run("query", {scale, "n=4096", "bias=2"}).json()["origin"], "default");
}

TEST_F(CliOnFakeGpu, AManifestsMistakesAreShownOnceWithTheirKeyOrLog) {
  folder.write("plain.cu", "misspelt;");
  folder.write("parts/one.cuh", "");
  const Outcome broken = run("compile --json", {scale});
  EXPECT_EQ(broken.status, 1);
  EXPECT_EQ(broken.json()["failed"], 4);
  EXPECT_THAT(broken.err, HasSubstr("plain.cu(1): error"));
  EXPECT_THAT(broken.err, HasSubstr("\"kOne\" is undefined"));
  EXPECT_EQ(broken.err.find("\"kOne\" is undefined"), broken.err.rfind("\"kOne\" is undefined"));
  EXPECT_THAT(run("tune", {scale}).err, HasSubstr("\"kOne\" is undefined"));

  for (const auto& [patch, reason] :
       {std::pair{R"({"kernel": {"gird": [1]}})", "scale.json: unknown key 'kernel.gird'"},
        {R"({"workloads": null})", "no 'workloads'"}}) {
    const Outcome outcome = run("tune", {fixture::write_scale(folder, patch)});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(reason));
  }
  const Outcome partly =
      run("query", {fixture::write_scale(folder, R"({"workloads": [{"n": 0}, {"n": 1}]})")});
  EXPECT_THAT(partly.err, HasSubstr("'workloads[0]': n must be"));
  EXPECT_EQ(partly.lines(), 1);
}

TEST_F(CliOnFakeGpu, EightProcessesCompileIntoOneEmptyCache) {
  std::array<pid_t, 8> children{};
  for (pid_t& child : children) child = start({program, "compile", scale}, "/dev/null");
  for (const pid_t child : children) EXPECT_EQ(wait_for(child), 0);
  EXPECT_THAT(contents_of(folder.path("err")), testing::Not(HasSubstr("damaged")));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path("tilewright/cubins")), {}), 5);
  EXPECT_EQ(run("compile --json", {scale}).json()["cached"], 3);
}

TEST_F(CliOnFakeGpu, TheProgramItselfMayLieUnderAnOddPath) {
  for (const char* name : {"tilewright", "tilewright-compiler"}) {
    fs::create_directory(folder.path("bin"));
    fs::copy(fs::path(TILEWRIGHT_PROGRAM).replace_filename(name), folder.path("bin"));
  }
  fs::rename(folder.path("worker"), folder.path("bin/tilewright-worker"));
  variables.erase("TILEWRIGHT_WORKER");
  variables["TILEWRIGHT_OPS"] = folder.path();
  program = folder.path("bin/tilewright");
  EXPECT_EQ(tune("", {"scale", "n=77"})[0]["config"]["tile"], 64);
}

TEST_F(CliOnFakeGpu, ShardsCoverASuiteAndAFailedWorkloadFailsTheRun) {
  fixture::write_scale(folder, R"({"workloads": [{"n": 1}, {"n": 2}, {"n": 3, "name": "big"}]})");
  script(R"({"workload big": "out_of_memory"})");
  EXPECT_EQ(tune("--shard 1/2", {scale}).size(), 1);
  const Outcome rest = run("tune --shard 2/2", {scale});
  EXPECT_EQ(rest.status, 1);
  EXPECT_THAT(rest.err, HasSubstr("big: it does not fit"));
  EXPECT_EQ(run("export").lines(), 2);
  for (const char* options :
       {"--shard 3/2", "--evals 0", "--jobs 0", "--budget -1", "--device 9"}) {
    EXPECT_EQ(run(std::string("tune ") + options, {scale}).status, 2) << options;
  }
}

TEST_F(CliOnFakeGpu, NeitherAWaitingCallerNorAnotherSliceSharesTheGpu) {
  variables["LD_LIBRARY_PATH"] += ":" TILEWRIGHT_FAKE_NVML_FOLDER;
  const auto is_shared = [&](const std::string& options) {
    fs::remove(database);
    const Outcome outcome = run("tune " + options, {scale});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    const bool is_warned = outcome.err.find("was shared") != std::string::npos;
    EXPECT_EQ(run("export --all").out.find("\"shared\"") != std::string::npos, is_warned);
    return is_warned;
  };
  variables["FAKE_NVML_CARD"] = "2";
  EXPECT_TRUE(is_shared(""));
  EXPECT_FALSE(is_shared("--waiting-caller"));
  variables["FAKE_NVML_CARD"] = "3";
  EXPECT_TRUE(is_shared("--waiting-caller"));
  variables["FAKE_NVML_SLICE"] = "1";
  EXPECT_FALSE(is_shared(""));
  variables["FAKE_NVML_SLICE"] = "2";
  EXPECT_TRUE(is_shared(""));
}

TEST_F(CliOnFakeGpu, JobsBoundsTheCompilersAndOneThatIsKilledIsReplaced) {
  fs::create_directory(folder.path("bin"));
  fs::copy(TILEWRIGHT_PROGRAM, folder.path("bin"));
  program = folder.path("bin/tilewright");
  variables["COMPILER"] = fs::path(TILEWRIGHT_PROGRAM).replace_filename("tilewright-compiler");
  folder.write("bin/tilewright-compiler", R"(#!/bin/sh
    echo >>"$0.starts"
    if mkdir "$0.killed" 2>/dev/null; then kill -9 $$; fi
    exec "$COMPILER")");
  chmod(folder.path("bin/tilewright-compiler").c_str(), S_IRWXU);
  const auto row = tune("--jobs 1", {scale})[0];
  EXPECT_EQ(row["tried"], 3);
  EXPECT_EQ(row["failed"], 0);
  EXPECT_EQ(contents_of(folder.path("bin/tilewright-compiler.starts")), "\n\n");
}

TEST_F(CliOnFakeGpu, PruneBoundsTheCubinsAndNeedsNoStore) {
  EXPECT_EQ(run("prune --cubins 0 --json").json()["cubins"], 0);
  EXPECT_EQ(run("compile --jobs 1 --json", {scale}).json()["compiled"], 3);
  EXPECT_EQ(run("prune --cubins 100 --json").json()["cubins"], 0);
  EXPECT_THAT(run("prune --cubins 0 --dry-run").out, HasSubstr("Would delete 5 cubins"));
  EXPECT_EQ(run("prune --cubins 0 --json").json()["cubins"], 5);
  EXPECT_TRUE(fs::is_empty(folder.path("tilewright/cubins")));
}

TEST_F(CliOnFakeGpu, CtrlCKeepsWhatWasFinished) {
  script(R"({"scale tile=32": "interrupt_tuner"})");
  const Outcome outcome = run("tune", {scale});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("interrupted"));
  EXPECT_EQ(run("export --all").lines(), 2);
}

TEST_F(CliOnFakeGpu, BenchTimesTheWinnerAndHostTimesAreExportedApart) {
  (void)tune("", {scale});
  const auto row = run("bench --timing host --json", {scale}).json()["suites"][0]["workloads"][0];
  EXPECT_EQ(row["config"]["tile"], 64);
  EXPECT_EQ(row["baselines"]["peer"]["speed"], 2.0);
  EXPECT_EQ(run("export --timing host").json()["tags"]["timing"], "host");
  EXPECT_EQ(run("export").json()["tags"]["timing"], "device");
}

TEST_F(CliOnFakeGpu, GpusAndDoctorDescribeTheMachine) {
  EXPECT_THAT(run("gpus --json").out, HasSubstr(R"("gpu": "Test Ada", "target": "sm_89")"));
  const Outcome outcome = run("doctor --device 9 --json");
  EXPECT_EQ(outcome.status, 1);
  const auto checks = outcome.json()["checks"];
  EXPECT_EQ(checks[3]["detail"], "13.1");
  EXPECT_THAT(checks[4]["fix"], HasSubstr("--device"));
  EXPECT_EQ(checks[5]["check"], "worker");
  EXPECT_EQ(checks[5]["ok"], true);
}

TEST_F(CliOnFakeGpu, DoctorGivesWhatTheOwnerOfANewCardWouldSend) {
  const Outcome outcome = run("doctor --device 1 --json");
  EXPECT_EQ(outcome.status, 0) << outcome.out;
  const auto found = outcome.json();
  EXPECT_EQ(found["machine"]["gpu"], "Test Ada");
  EXPECT_EQ(found["machine"]["compiled_for"], "sm_89");
  EXPECT_EQ(found["machine"]["shared_bytes"], 99 * 1024);
  EXPECT_EQ(found["kernels"].size(), 4);
  EXPECT_EQ(found["kernels"][0]["lat_ms"]["tilewright"], 2.0);
  EXPECT_EQ(found["checks"].back()["detail"], "4 kernels pass");
}

TEST_F(CliOnFakeGpu, AMachineThatCannotTuneGetsOneLineWithTheCauseAndACommand) {
  const auto usual = variables;
  for (const auto& [name, value, cause] :
       {std::tuple{"TILEWRIGHT_NVRTC", "absent.so", "NVRTC cannot be loaded: run `pip install"},
        {"FAKE_DRIVER_VERSION", "11080", "install release 525 or later; `nvidia-smi`"},
        {"FAKE_DRIVER_CARDS", "2", "is sm_75, and the kernels need Ampere"},
        {"TILEWRIGHT_PARTITION", "58", "takes SMS,KB of at most 132,227"}}) {
    (variables = usual)[name] = value;
    const Outcome outcome = run("tune");
    EXPECT_NE(outcome.status, 0);
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome.err;
  }
}

TEST_F(CliOnFakeGpu, APartitionIsStoredAsNoOtherCard) {
  variables["TILEWRIGHT_PARTITION"] = "56,99";
  (void)tune("", {scale});
  const auto row = run("export").json();
  EXPECT_EQ(row["env"]["gpu"], "Test Hopper SXM partition 99KB");
  EXPECT_EQ(row["tuning"]["device"]["sm_count"], 56);
  EXPECT_EQ(run("query", {scale}).json()["origin"], "other_gpu");
}

TEST_F(CliOnFakeGpu, ATuningEndsWithWhatWasGained) {
  script(R"({"scale tile=64": 1.0, "peer": 1.5})");
  const std::string row = "2.00 ms +1.00 ms +2.00x +peer 1.50 ms +1.50x";
  EXPECT_THAT(run("tune", {scale}).out, testing::ContainsRegex(row));
  const Outcome again = run("tune --json", {scale});
  EXPECT_THAT(again.err, testing::ContainsRegex(row));
  EXPECT_EQ(again.json()["workloads"][0]["before_ms"], 2.0);
}

TEST_F(CliOnFakeGpu, TimesTakenBackToBackAreNeitherReusedNorRankedWithTodays) {
  (void)tune("", {scale});
  const std::string today = run("export").out;
  auto row = parse_json(today);
  ASSERT_EQ(row["tuning"].erase("after_kernel"), 1);
  const std::string old = folder.write("old.jsonl", row.dump() + "\n");
  const Outcome compared = run("compare --check", {old, folder.write("new.jsonl", today)});
  EXPECT_THAT(compared.err, HasSubstr("no other column shares a line"));

  fs::remove(database);
  EXPECT_EQ(run("import", {old}).status, 0);
  EXPECT_EQ(run("query", {scale}).json()["origin"], "exact");
  EXPECT_EQ(run("export").json()["tuning"].count("after_kernel"), 0);
  EXPECT_EQ(tune("", {scale})[0]["state"], "tuned");
}

TEST_F(Cli, TuningSaysThatItNeedsAGpu) {
  const Outcome outcome = run("tune rotary");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("needs an NVIDIA GPU"));
}

TEST_F(Cli, ReplayCountsFailedPointsAndRepeatsWithItsSeed) {
  nlohmann::json results;
  for (int x = 0; x < 60; ++x) {
    results.push_back({{"configuration", {{"x", x}}},
                       {"invalidity", x == 0 ? "runtime" : "correct"},
                       {"measurements", {{{"name", "time"}, {"value", x + 0.5}}}}});
  }
  const std::string file = folder.write("t4.json", nlohmann::json{{"results", results}}.dump());
  EXPECT_EQ(run("replay", {file}).out,
            R"({"evaluated": 60, "best": {"config": {"x": 1}, "time_ms": 1.5}})"
            "\n");
  const Outcome first = run("replay --evals 25 --seed 3", {file});
  EXPECT_EQ(first.json()["evaluated"], 25);
  EXPECT_EQ(run("replay --evals 25 --seed 3", {file}).out, first.out);
  EXPECT_EQ(run("replay", {folder.write("empty.json", "{}")}).status, 2);
}

}  // namespace
}  // namespace tilewright::cli
