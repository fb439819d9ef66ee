#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "scripted_rig.h"
#include "tuner/compiler_process.h"
#include "tuner/monitored_device.h"
#include "tuner/quarantine.h"

namespace tilewright::tuner {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

using RecoveryTest = ScriptedRig;
using RecoveryDeathTest = ScriptedRig;

// An orphan stays a zombie where nothing reaps it, and a zombie has no command line.
bool ends(pid_t pid) {
  for (int i = 0; i < 3000; ++i) {
    if (std::ifstream(fmt::format("/proc/{}/cmdline", pid)).peek() == EOF) return true;
    std::this_thread::sleep_for(10ms);
  }
  return false;
}

std::ptrdiff_t open_files() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST_F(RecoveryTest, ACrashIsItsConfigsAloneAndANewWorkerGoesOn) {
  script = {{configs[1].key(), "fault"}, {configs[3].key(), "die"}, {configs[4].key(), 1.0}};
  const std::ptrdiff_t files = open_files();
  const Result result = tune_one();
  EXPECT_EQ(result.winner.value().config, configs[4]);
  EXPECT_EQ(result.failures.size(), 2);
  EXPECT_EQ(stored_status(configs[1]), Status::crashed);
  EXPECT_EQ(stored_status(configs[2]), Status::ok);
  EXPECT_EQ(stored_status(configs[3]), Status::crashed);
  EXPECT_EQ(worker_pids().size(), 3);
  EXPECT_EQ(open_files(), files);
}

TEST_F(RecoveryTest, AHungConfigIsKilled) {
  script[configs[1].key()] = "hang";
  limits.config = 1s;
  EXPECT_EQ(tune_one().verdict, Verdict::tuned);
  EXPECT_EQ(stored_status(configs[1]), Status::timed_out);
  EXPECT_THAT(worker_pids(), testing::Each(testing::Truly(ends)));
}

TEST_F(RecoveryTest, WrongAndInexactConfigsNeverWin) {
  script = {
      {configs[1].key(), "wrong"}, {configs[2].key(), "fast_but_inexact"}, {configs[3].key(), 1.0}};
  EXPECT_EQ(tune_one().winner.value().config, configs[3]);
  EXPECT_EQ(stored_status(configs[1]), Status::wrong);
  EXPECT_EQ(stored_status(configs[2]), Status::wrong);
}

TEST_F(RecoveryTest, ACompileThatFailsOrHangsBecomesARecord) {
  const auto text_of = [&](const Config& config) {
    return find_op("rotary").source(workload.problem, config, info.gpu).text;
  };
  const Config& refused = configs.back();
  const Config& endless = *std::ranges::find_if(
      configs, [&](const Config& config) { return text_of(config) != text_of(refused); });
  const CompilerProcess hanging({.program = sibling_program("scripted-worker"),
                                 .cache = cuda::CubinCache(folder),
                                 .limit = 100ms});
  compiler = [=, pretend = compiler, refused_text = text_of(refused),
              endless_text = text_of(endless)](const cuda::KernelSource& source) {
    if (source.text == refused_text) throw Error(ErrorKind::compile, "no\nthe log");
    return source.text == endless_text ? hanging(source) : pretend(source);
  };
  EXPECT_EQ(tune_one().verdict, Verdict::tuned);
  EXPECT_EQ(stored_status(refused), Status::compile_failed);
  EXPECT_EQ(stored_status(endless), Status::timed_out);
}

TEST_F(RecoveryTest, TheCompilerProcessFillsTheCacheAndPassesErrorsOn) {
  const cuda::CubinCache cache(folder);
  const CompilerProcess compile({sibling_program("tilewright-compiler"), cache});
  cuda::KernelSource source{
      "hash", "#include \"k.cuh\"", {{"k.cuh", "__global__ void k() {}"}}, "sm_80"};
  const std::string cubin = compile(source).cubin;
  EXPECT_THAT(cubin, testing::StartsWith("\177ELF"));
  EXPECT_EQ(cache.find(source).value().cubin, cubin);
  source.text = "misspelt;";
  EXPECT_THAT([&] { compile(source); }, ThrowsMessage<Error>(HasSubstr("misspelt")));
}

TEST_F(RecoveryTest, ACrashingConfigIsNotTriedOnTheRestOfItsFamily) {
  script[configs[1].key()] = "fault";
  const std::vector<Workload> workloads{workload, rotary_workload(2050)};
  EXPECT_EQ(tune_all(workloads).back().quarantined, 1);
  EXPECT_EQ(worker_pids().size(), 2);
  EXPECT_EQ(tune_all(workloads).back().verdict, Verdict::reused);
}

TEST_F(RecoveryTest, ATemplateThatOnlyCrashesIsGivenUp) {
  script["*"] = "fault";
  const Result result = tune_one();
  EXPECT_EQ(result.verdict, Verdict::failed);
  EXPECT_EQ(result.failures.size(), Quarantine::kMostLossesOfATemplate);
  EXPECT_EQ(store().winner(workload.problem, info.gpu), std::nullopt);
}

TEST_F(RecoveryTest, OneBadWorkloadCostsTheOthersNothing) {
  const std::vector<Workload> workloads{rotary_workload(64), rotary_workload(128),
                                        rotary_workload(1 << 22), workload};
  info.memory_bytes = std::size_t{1} << 30;
  script = {{"workload " + workloads[0].name, "out_of_memory"},
            {"workload " + workloads[1].name, "die"}};
  const std::vector<Result> results = tune_all(workloads);
  EXPECT_EQ(results[0].error.value().kind(), ErrorKind::out_of_memory);
  EXPECT_THAT(results[1].error.value().what(), HasSubstr("signal 9"));
  EXPECT_THAT(results[2].error.value().what(), HasSubstr("has 1.1 GB"));
  EXPECT_EQ(results[3].verdict, Verdict::tuned);
  EXPECT_TRUE(store().records(workloads[1].problem, info.gpu).empty());
}

TEST_F(RecoveryTest, AWorkerThatCannotStartIsNamed) {
  for (const std::filesystem::path& program :
       {folder / "absent", std::filesystem::path("/bin/false")}) {
    WorkerDevice device(info, program, {});
    EXPECT_THAT([&] { device.measure({workload}); },
                ThrowsMessage<Error>(HasSubstr(program.string())));
  }
}

TEST_F(RecoveryTest, AThrottledOrSharedCardIsNoticed) {
  WorkerDevice worker(info, sibling_program("scripted-worker"), {"{}"});
  const auto warnings = [&](CardState state) {
    return MonitoredDevice(worker, [=] { return state; }).measure({workload}).warnings;
  };
  constexpr unsigned kPowerCap = 0x4;
  constexpr unsigned kThermal = 0x20;
  EXPECT_TRUE(warnings({kPowerCap, 1}).empty());
  EXPECT_THAT(warnings({kThermal, 2}), testing::ElementsAre("throttled", "shared"));
}

TEST_F(RecoveryDeathTest, AKilledRunLeavesNoWorkerAndItsWorkIsReused) {
  const std::vector<Workload> workloads{workload, load_suite("flux").workloads.front()};
  const std::string fatal = candidates(workloads[1].problem, info.gpu, "").at(3).key();
  script[fatal] = "kill_tuner";
  EXPECT_EXIT(tune_all(workloads), testing::KilledBySignal(SIGKILL), "");
  EXPECT_THAT(worker_pids(), testing::ElementsAre(testing::Truly(ends)));

  script.erase(fatal);
  const std::vector<Result> results = tune_all(workloads);
  EXPECT_EQ(results[0].verdict, Verdict::reused);
  EXPECT_EQ(results[1].verdict, Verdict::tuned);
}

TEST_F(RecoveryDeathTest, AnInterruptKeepsEveryFinishedRecordAndBlamesNoConfig) {
  script[configs[5].key()] = "interrupt_tuner";
  const auto tune_until_interrupted = [&] {
    catch_interrupts();
    try {
      tune_one();
    } catch (const Interrupted&) {
      std::_Exit(3);
    }
  };
  EXPECT_EXIT(tune_until_interrupted(), testing::ExitedWithCode(3), "");
  EXPECT_EQ(stored_status(configs[5]), std::nullopt);

  script.erase(configs[5].key());
  tune_one();
  EXPECT_EQ(screened(), std::vector(configs.begin() + 5, configs.end()));
}

TEST_F(RecoveryDeathTest, AFullDiskEndsTheRunAndDamagesNothing) {
  const Result first = tune_one();
  const auto tune_on_a_full_disk = [&] {
    const rlimit limit{std::filesystem::file_size(database), RLIM_INFINITY};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    try {
      tune_all({rotary_workload(4096)});
    } catch (const Error& error) {
      std::_Exit(error.kind() == ErrorKind::storage ? 3 : 4);
    }
  };
  EXPECT_EXIT(tune_on_a_full_disk(), testing::ExitedWithCode(3), "");
  EXPECT_EQ(tune_one().winner, first.winner);
  EXPECT_TRUE(requests.empty());
}

}  // namespace
}  // namespace tilewright::tuner
