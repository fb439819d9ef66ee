#include <sys/stat.h>

#include "api/fixture.h"

namespace tilewright {
namespace {

using fixture::rotary;

std::string executable(const ScratchFolder& folder, const char* name, const std::string& script) {
  std::string path = folder.write(name, "#!/bin/sh\n" + script);
  chmod(path.c_str(), S_IRWXU);
  return path;
}

// The real command, on the fake driver and a worker that makes its times up.
TEST_F(Api, TuningTheWantedGivesThemWinnersAndStrikesThemOff) {
  executable(folder, "worker", "exec '" TILEWRIGHT_SCRIPTED_WORKER "' '{}'");
  const std::string program = executable(folder, "tuner",
                                         R"script(
    export XDG_CACHE_HOME="${0%/*}" TILEWRIGHT_WORKER="${0%/*}/worker"
    export LD_LIBRARY_PATH=')script" TILEWRIGHT_FAKE_DRIVER_FOLDER
                                         "'\n"
                                         "exec '" TILEWRIGHT_PROGRAM "' \"$@\" --evals 2");
  auto options = tw::sized<TwTuneOptions>();
  options.program = program.c_str();

  const tw::Store store = open();
  const tw::Family family = store.family(kRotary, 1);
  EXPECT_EQ(family.plan(rotary_call(333, 1)).answer().origin, TW_ORIGIN_DEFAULT);
  (void)store.plan(rotary(444).key(), 0);
  store.tune_wanted(1, options);
  EXPECT_EQ(family.plan(rotary_call(333, 1)).answer().origin, TW_ORIGIN_EXACT);

  const Store stored(database, Store::Access::read);
  EXPECT_THAT(stored.wanted(fixture::ada()), testing::IsEmpty());
  EXPECT_THAT(stored.wanted(fixture::hopper()), testing::ElementsAre(rotary(444).key()));
}

TEST_F(Api, TuningRunsTheCommandAndReloads) {
  add_winner(rotary(128), 1);
  std::filesystem::rename(database, folder.path("tuned.db"));
  const std::string program = executable(folder, "tuner", R"script(
    cd "$(dirname "$0")" && echo "$@" >arguments && echo table && cp tuned.db "$3")script");
  auto options = tw::sized<TwTuneOptions>();
  options.program = program.c_str();
  options.budget_seconds = 2.5;

  const tw::Store store = open();
  EXPECT_EQ(store.query(rotary(128).key()).origin, TW_ORIGIN_DEFAULT);
  testing::internal::CaptureStdout();
  store.tune_wanted(1, options);
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
  EXPECT_EQ(contents_of(folder.path("arguments")),
            "tune --db " + database + " --device 1 --budget 2.5 --no-shipped --wanted\n");
  EXPECT_EQ(store.query(rotary(128).key()).origin, TW_ORIGIN_EXACT);

  (void)store.plan(rotary(128).key(), 1);  // which opens a context
  store.tune_wanted(1, options);
  EXPECT_THAT(contents_of(folder.path("arguments")), testing::HasSubstr(" --waiting-caller "));

  EXPECT_STATUS(store.tune("rotary batch=1", 0, options), TW_ERROR_USAGE, "seq_len");
  options.program = "false";
  EXPECT_STATUS(store.tune("rotary", 0, options), TW_ERROR_TUNING, "exited with status 1");
  const std::string absent = folder.path("absent");
  options.program = absent.c_str();
  EXPECT_STATUS(store.tune("rotary", 0, options), TW_ERROR_UNAVAILABLE, "TILEWRIGHT_PROGRAM");
}

}  // namespace
}  // namespace tilewright
