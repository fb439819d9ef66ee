#include "fixture.h"

#include <thread>

#include "formats/credibility.h"
#include "formats/suite.h"
#include "ops/registry.h"
#include "store/database.h"
#include "store/tables.h"

namespace tilewright {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

TEST_F(StoreTest, KeepsEachRecordOnceAcrossRestarts) {
  Record failure = timed(1, 1);
  failure.status = Status::crashed;
  failure.message = "'); DROP TABLE records; --";
  store.add({timed(1), failure});
  store.add(timed(1));
  EXPECT_THAT(Store(path, Store::Access::read).records(problem, gpu),
              ElementsAre(timed(1), failure));
  EXPECT_THAT(store.gpus(), ElementsAre(gpu));
  EXPECT_FALSE(store.winner(problem, gpu));
}

TEST_F(StoreTest, AddsSeveralTogetherOrNotAtAll) {
  Record untimed = timed(1);
  untimed.samples_ms.clear();
  EXPECT_REFUSAL(store.add({timed(2), untimed}), "timings");
  EXPECT_THAT(rows_of(store), IsEmpty());
}

TEST_F(StoreTest, TheNewestFinalNamesTheWinner) {
  store.add_final({timed(1), timed(2, 1)}, 0);
  const Record winner =
      store.add_final({timed(5), timed(4, 1), fixture::as_baseline(timed(3), "cudnn")}, 1);
  EXPECT_EQ(winner.config, timed(4, 1).config);
  EXPECT_EQ(winner.faster_baseline(), (BaselineTime{"cudnn", 3}));
  EXPECT_EQ(store.winner(problem, gpu), winner);
  EXPECT_THAT(rows_of(store, {.only_winners = true}), ElementsAre(format_row(winner)));
  EXPECT_THAT(rows_of(store),
              testing::Contains(testing::HasSubstr(R"("impl": "tilewright")")).Times(1));
}

TEST_F(StoreTest, AFinalBeatsOneFromAClockThatIsAhead) {
  for (const std::int64_t hours : {5, 100'000}) {
    store.add(fixture::as_winner(timed(1), (std::time(nullptr) + hours * 3600) * 1'000'000));
    const Record winner = store.add_final({timed(2, 1)}, 0);
    EXPECT_EQ(store.winner(problem, gpu), winner);
    EXPECT_EQ(Horizon().future_date(row_of(winner)), std::nullopt);
  }
}

TEST_F(StoreTest, OnlyACorrectDeviceTimedConfigCanWin) {
  Record wrong = timed(1);
  wrong.status = Status::wrong;
  Record from_host = timed(1);
  from_host.timing = Timing::host;
  for (const Record& record : {wrong, from_host, fixture::as_baseline(timed(1), "cudnn")}) {
    EXPECT_REFUSAL(store.add_final({record}, 0), "winner must be");
  }
  EXPECT_REFUSAL(store.add_final({timed(1)}, 1), "winner must be");
  EXPECT_REFUSAL(store.add_final({timed(1), fixture::record(fixture::attention(9))}, 0),
                 "one problem");
  EXPECT_THAT(rows_of(store), IsEmpty());
}

TEST_F(StoreTest, ProblemsAndGpusKeepTheirOwnWinners) {
  Gpu slice = gpu;
  slice.sm_count = 16;
  const std::vector<Record> records{
      timed(1), fixture::record(problem, 2, 0, slice), fixture::record(fixture::attention(4096), 3),
      fixture::record(fixture::attention(1152, {{"dtype", "fp16"}}), 4),
      fixture::record(fixture::attention(1152, {{"causal", 1}}), 5)};
  for (const Record& record : records) store.add_final({record}, 0);
  for (const Record& record : records) {
    EXPECT_EQ(store.winner(record.workload.problem, record.gpu)->samples_ms, record.samples_ms);
  }
  EXPECT_EQ(store.kin_winners(fixture::attention(7)).size(), 3);
}

TEST_F(StoreTest, ATuningReusesOnlyWhatIsFresh) {
  std::vector<Record> unusable(6, timed(9, 1));
  unusable[0].template_hash = "older";
  unusable[1].environment.toolchain.nvrtc = "12.6";
  unusable[2].environment.toolchain.driver = "12.6";
  unusable[3].timing = Timing::host;
  unusable[4].workload.conditions.load = Load::sustained;
  unusable[5] = fixture::as_baseline(unusable[5], "cudnn");
  store.add(unusable);
  store.add({timed(1), timed(2)});
  EXPECT_THAT(store.fresh_records(workload_of(problem), gpu, fixture::toolchain()),
              ElementsAre(timed(2)));
}

TEST_F(StoreTest, TheHostWinnerIsTheWinningConfigTimedFromTheHost) {
  store.add_final({timed(1)}, 0);
  std::vector<Record> from_host{timed(3), timed(2, 1)};
  for (Record& record : from_host) record.timing = Timing::host;
  store.add(from_host);
  EXPECT_THAT(rows_of(store, {.only_winners = true, .timing = Timing::host}),
              ElementsAre(format_row(from_host[0], /*is_winner=*/true)));
  EXPECT_EQ(rows_of(store, {.timing = Timing::host}).size(), 2);
}

TEST_F(StoreTest, PruningSparesThePresentWinner) {
  store.add_final({timed(1), timed(2, 1)}, 0);
  const Record winner = store.add_final({timed(3)}, 0);
  store.add(fixture::record(problem, 1, 0, fixture::ada()));
  EXPECT_EQ(store.prune([](const Row& row) { return row.summary.median_ms == 2; }), 1);
  EXPECT_EQ(store.prune([](const Row&) { return true; }), 2);
  EXPECT_THAT(rows_of(store), ElementsAre(format_row(winner)));
}

TEST_F(StoreTest, ReadingCreatesNothingAndSeesALaterStore) {
  const std::string later = folder.path("later/tuning.db");
  Store reader(later, Store::Access::read);
  EXPECT_THAT(reader.kin_winners(problem), IsEmpty());
  EXPECT_REFUSAL(reader.add(timed(1)), "only for reading");
  EXPECT_FALSE(std::filesystem::exists(folder.path("later")));
  Store(later, Store::Access::write).add_final({timed(1)}, 0);
  EXPECT_TRUE(reader.winner(problem, gpu));
}

TEST_F(StoreTest, LeavesAFileThatIsNotOursUntouched) {
  const std::string other = folder.path("other.db");
  Database(other, Database::IfAbsent::create, 0ms).execute("CREATE TABLE photos (name)");
  Database(path, Database::IfAbsent::fail, 0ms).execute("PRAGMA user_version = 999");
  for (const auto& [file, reason] :
       {std::pair{folder.write("notes", "some notes"), "not a database"},
        {folder.write("byte", "x"), "not a database"},
        {other, "another program's"},
        {path, "schema 999"}}) {
    const std::filesystem::path refused = file;
    const std::string before = contents_of(refused);
    EXPECT_REFUSAL(Store(refused, Store::Access::read), reason);
    EXPECT_REFUSAL(Store(refused, Store::Access::write), reason);
    EXPECT_EQ(contents_of(refused), before);
  }
}

TEST_F(StoreTest, ALockEndsInAClearErrorAndKeepsNoReaderOut) {
  store.add_final({timed(1)}, 0);
  Store impatient(path, Store::Access::write, 20ms);
  const Database holder(path, Database::IfAbsent::fail, 0ms);
  {
    const Transaction lock(holder);
    EXPECT_REFUSAL(impatient.add(timed(2)), "locked by another process");
    EXPECT_TRUE(impatient.winner(problem, gpu));
  }
  impatient.add(timed(2));
  EXPECT_EQ(store.records(problem, gpu).size(), 2);
}

TEST_F(StoreTest, FourWritersWaitOutALockWhileAQueryIsAnswered) {
  store.add_final({timed(1)}, 0);
  const Database holder(path, Database::IfAbsent::fail, 0ms);
  {
    std::vector<std::jthread> writers;
    const Transaction lock(holder);
    for (const double median_ms : {2, 3, 4, 5}) {
      writers.emplace_back([=, this] { Store(path, Store::Access::write).add(timed(median_ms)); });
    }
    std::this_thread::sleep_for(50ms);
    EXPECT_EQ(Store(path, Store::Access::read).records(problem, gpu).size(), 1);
  }
  EXPECT_EQ(store.records(problem, gpu).size(), 5);
}

TEST(FamilyKey, IsThatOfTheOpsFamily) {
  for (const char* suite : {"flux", "rotary", "video"}) {
    for (const Workload& workload : load_suite(suite).workloads) {
      const Problem& problem = workload.problem;
      EXPECT_EQ(family_key(problem.key()), find_op(problem.op).keys().family(problem).key());
    }
  }
  EXPECT_EQ(family_key("rms_norm rows=8"), "rms_norm");
}

TEST_F(StoreTest, AScanGivesEachSubjectsRowsRightAfterAskingAboutIt) {
  std::vector<Record> records;
  std::vector<std::string> expected;
  for (int length = 1000; length < 1600; ++length) {  // several pages of subjects
    Record record = fixture::record(fixture::attention(length), 1);
    if (length == 1300) record.message.assign(60'000, 'x');  // and of one subject's rows
    expected.push_back(record.workload.problem.key());
    for (int second = 0; second < (length == 1300 ? 80 : 1 + length % 7); ++second) {
      record.timestamp = utc_timestamp(second);
      records.push_back(record);
      if (length % 2 == 0) expected.push_back(format_row(record));
    }
  }
  store.add(records);

  std::vector<std::string> seen;
  bool is_accepted = false;
  const auto every_other = [&](const std::string& problem_key, const Gpu& /*gpu*/) {
    seen.push_back(problem_key);
    return is_accepted = !is_accepted;
  };
  store.scan({.accepts = every_other}, [&](const std::string& row, bool) { seen.push_back(row); });
  EXPECT_TRUE(seen == expected);
}

TEST_F(StoreTest, AScanHoldsNoLockDuringAVisit) {
  store.add(timed(1));
  Store writer(path, Store::Access::write, 0ms);
  store.scan({}, [&](const std::string&, bool) { writer.add(timed(2)); });
  EXPECT_EQ(store.records(problem, gpu).size(), 2);
}

}  // namespace
}  // namespace tilewright
