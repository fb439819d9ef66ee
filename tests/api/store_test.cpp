#include <clocale>
#include <fstream>

#include "api/fixture.h"
#include "store/database.h"

namespace tilewright {
namespace {

using fixture::rotary;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST_F(Api, AQuerySaysHowWellItAnswers) {
  const std::string config = add_winner(rotary(128), 1);
  const tw::Store store = open();
  const TwAnswer exact = store.query(rotary(128).key());
  EXPECT_EQ(exact.origin, TW_ORIGIN_EXACT);
  EXPECT_EQ(exact.stale, 0);
  EXPECT_EQ(exact.config, config);
  EXPECT_EQ(exact.lat_ms, 0.25);

  const TwAnswer nearest = store.query(rotary(200).key());
  EXPECT_EQ(nearest.origin, TW_ORIGIN_NEAREST);
  EXPECT_EQ(nearest.from_problem, rotary(128).key());
  EXPECT_EQ(nearest.lat_ms, 0);
  EXPECT_EQ(store.query(rotary(128).key(), 1).origin, TW_ORIGIN_OTHER_GPU);
  EXPECT_EQ(store.query(rotary(128).key(), "hopper").origin, TW_ORIGIN_EXACT);
  EXPECT_EQ(store.query(fixture::attention(64).key(), "sm_80").origin, TW_ORIGIN_DEFAULT);
  EXPECT_EQ(store.counters().kernels, 0);
}

TEST_F(Api, ARepeatedQueryAllocatesNothing) {
  const tw::Store store = open();
  const std::string problem = rotary(128).key();
  const std::int64_t at_first = allocations();
  const TwAnswer first = store.query(problem);
  const std::int64_t before = allocations();
  ASSERT_GT(before, at_first);
  const TwAnswer second = store.query(problem);
  EXPECT_EQ(allocations(), before);
  EXPECT_EQ(first.config, second.config);
}

TEST_F(Api, ChoicesStayFixedUntilAReload) {
  const tw::Store store = open();
  const tw::Family family = store.family(kRotary);
  const tw::Plan old_plan = family.plan(rotary_call(128));
  EXPECT_EQ(store.query(rotary(128).key()).origin, TW_ORIGIN_DEFAULT);

  const std::string config = add_winner(rotary(128), 1);
  EXPECT_EQ(store.query(rotary(128).key()).origin, TW_ORIGIN_DEFAULT);
  EXPECT_EQ(family.plan(rotary_call(128)).handle(), old_plan.handle());
  EXPECT_EQ(family.plan(rotary_call(999)).answer().origin, TW_ORIGIN_DEFAULT);

  store.reload();
  EXPECT_EQ(store.query(rotary(128).key()).config, config);
  EXPECT_EQ(family.plan(rotary_call(128)).answer().config, config);
  EXPECT_EQ(family.plan(rotary_call(999)).answer().origin, TW_ORIGIN_NEAREST);
  EXPECT_NO_THROW(old_plan.launch(rotary_call(128), nullptr, 0, nullptr));
}

TEST_F(Api, UntunedCallsAreNotedForTheirGpuWhenTheStoreCloses) {
  add_winner(rotary(128), 0);
  {
    const tw::Store store = open();
    for (const int seq_len : {128, 333, 333, 0}) {
      store.family(kRotary).launch(rotary_call(seq_len), scratch, nullptr);
    }
    (void)store.query(rotary(777).key());
    EXPECT_THAT(Store(database, Store::Access::read).wanted(fixture::hopper()), IsEmpty());
  }
  Store stored(database, Store::Access::write);
  EXPECT_THAT(stored.wanted(fixture::hopper()), ElementsAre(rotary(333).key()));
  EXPECT_THAT(stored.wanted(fixture::ada()), IsEmpty());
  stored.remove_wanted(rotary(333), fixture::hopper());
  EXPECT_THAT(stored.wanted(fixture::hopper()), IsEmpty());
}

TEST_F(Api, NotesOutliveAProgramThatNeverClosesItsStore) {
  const auto worker = [&](int seq_len) {
    const tw::Store store = open();
    store.family(kRotary).launch(rotary_call(seq_len), scratch, nullptr);
    std::_Exit(0);
  };
  EXPECT_EXIT(worker(333), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(worker(55), testing::ExitedWithCode(0), "");
  std::ofstream(database + "-wanted", std::ios::app)
      << "Test Hopper SXM\t90\t132\trotary batch=1 cut";

  Store stored(database, Store::Access::write);
  EXPECT_THAT(stored.wanted(fixture::hopper()), ElementsAre(rotary(333).key(), rotary(55).key()));
  stored.remove_wanted(rotary(333), fixture::hopper());
  EXPECT_THAT(Store(database, Store::Access::write).wanted(fixture::hopper()),
              ElementsAre(rotary(55).key()));
}

// After cuInit, a forked child cannot use CUDA.
TEST_F(Api, ChecksAndQueriesByNameLeaveTheDriverUninitialised) {
  const int before = fake_driver::totals().initialisations;
  const tw::Store store = open();
  tw::check_problem(rotary(128).key());
  for (const char* gpu : {"H100", "sm_89"}) (void)store.query(rotary(128).key(), gpu);
  EXPECT_EQ(fake_driver::totals().initialisations, before);
}

TEST_F(Api, ACheckRefusesWhatALaunchWould) {
  const std::string problem = "attention batch=1 seq_len=1 head_dim=64 dtype=bf16 ";
  tw::check_problem(problem + "heads=4096 softcap=1", {0.5, 1000});
  EXPECT_STATUS(tw::check_problem(problem + "heads=4097"), TW_ERROR_USAGE, "4097");
  EXPECT_STATUS(tw::check_problem(problem + "heads=8", {-1}), TW_ERROR_USAGE, "scale must be");
  EXPECT_STATUS(tw::check_problem(problem + "heads=8 softcap=1", {0, 1001}), TW_ERROR_UNSUPPORTED,
                "softcap must be at most 1000");
}

TEST_F(Api, NotesAreBoundedAndCanBeTurnedOff) {
  for (const auto& [flags, notes] : {std::pair{int{TW_NO_WANTED}, 0}, std::pair{0, 32}}) {
    EXPECT_FALSE(std::filesystem::exists(database));
    const tw::Store store = open(flags);
    const tw::Family family = store.family(kRotary);
    for (int seq_len = 1; seq_len < 300; ++seq_len) (void)family.plan(rotary_call(seq_len));
    EXPECT_EQ(store.counters().wanted, notes);
    EXPECT_EQ(store.counters().plans, 1);
  }

  Store stored(database, Store::Access::write);
  std::vector<Problem> many(Store::kMaxWanted, rotary(1));
  for (std::int64_t size = 1000; Problem & each : many) each.values["seq_len"] = size++;
  stored.add_wanted(many, fixture::hopper());
  EXPECT_EQ(stored.wanted(fixture::hopper()).size(), many.size());
  EXPECT_EQ(stored.wanted(fixture::hopper()).front(), many.front().key());
}

TEST_F(Api, AStoreOfTheFirstSchemaIsReadUntouchedAndMigratedByAWrite) {
  add_winner(rotary(128), 0);
  Database(database, Database::IfAbsent::fail, {})
      .execute(
          "DROP TABLE wanted; DROP TABLE identity; DROP TABLE jobs; DROP TABLE pins; "
          "DROP TABLE peers; PRAGMA user_version = 1");
  const std::string before = contents_of(database);
  const tw::Store store = open();
  EXPECT_EQ(store.query(rotary(128).key()).origin, TW_ORIGIN_EXACT);
  EXPECT_THAT(Store(database, Store::Access::read).wanted(fixture::hopper()), IsEmpty());
  EXPECT_EQ(contents_of(database), before);
  (void)store.plan(rotary(5).key());
  store.save_wanted();
  EXPECT_EQ(Store(database, Store::Access::read).wanted(fixture::hopper()).size(), 1);
}

TEST_F(Api, ADamagedStoreAndCubinCostWarningsOnStderrAlone) {
  cubins = folder.path("cubins");
  (void)open(TW_NO_WANTED).plan(rotary(128).key());
  for (const auto& file : std::filesystem::directory_iterator(cubins)) {
    std::filesystem::resize_file(file, 500);
  }
  folder.write("tuning.db", std::string(9000, 'x'));
  const std::string locale = std::setlocale(LC_ALL, nullptr);

  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  {
    const tw::Store store = open();
    store.plan(rotary(128).key()).launch(rotary_call(128), nullptr, 0, nullptr);
    EXPECT_EQ(store.counters().compiles, 1);
  }
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::AllOf(HasSubstr("without the store"), HasSubstr("is damaged")));
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
  EXPECT_EQ(std::setlocale(LC_ALL, nullptr), locale);
  EXPECT_EQ(contents_of(database), std::string(9000, 'x'));

  const tw::Store healed = open(TW_NO_WANTED);
  (void)healed.plan(rotary(128).key());
  EXPECT_EQ(healed.counters().compiles, 0);
}

TEST_F(Api, ItRunsWithACacheThatCannotBeWritten) {
  database = folder.write("a file", "") + "/tuning.db";
  cubins = folder.path("a file/cubins");
  const tw::Store store = open();
  EXPECT_NO_THROW(store.family(kRotary).launch(rotary_call(128), scratch, nullptr));
  EXPECT_STATUS(store.save_wanted(), TW_ERROR_STORAGE, "a file");
}

TEST_F(Api, WrongTextAndPointersAreNamed) {
  const tw::Store store = open();
  EXPECT_STATUS(store.query(""), TW_ERROR_USAGE, "an op");
  EXPECT_STATUS(store.query("atention batch=1"), TW_ERROR_USAGE, "did you mean 'attention'");
  EXPECT_STATUS(store.query("rotary batch"), TW_ERROR_USAGE, "key=value, not 'batch'");
  EXPECT_STATUS(store.plan(rotary(1).key(), 2), TW_ERROR_USAGE, "no GPU 2");
  EXPECT_STATUS(store.family("attention heads=8 head_dim=12 dtype=bf16"), TW_ERROR_UNSUPPORTED,
                "multiple of 8, not 12");
  EXPECT_STATUS(store.prepare_suite("flax"), TW_ERROR_USAGE, "did you mean 'flux'");

  TwAnswer answer{};
  EXPECT_STATUS(tw::check(tw_query(store.handle(), 0, "rotary", &answer)), TW_ERROR_USAGE,
                "answer->size");
  answer.size = sizeof answer;
  EXPECT_STATUS(tw::check(tw_query(nullptr, 0, "rotary", &answer)), TW_ERROR_USAGE,
                "store is a null pointer");
  EXPECT_STATUS(tw::check(tw_query(store.handle(), 0, nullptr, &answer)), TW_ERROR_USAGE,
                "problem is a null pointer");
  EXPECT_STATUS(open(1 << 20), TW_ERROR_UNSUPPORTED, "0x100000");
}

TEST_F(Api, ANewerProgramsOptionsAreTakenUnlessTheyAskForMore) {
  struct Newer {
    TwStoreOptions known;
    std::uint64_t added;
  } newer{{sizeof(Newer), database.c_str(), nullptr, 0}, 0};
  EXPECT_NO_THROW(tw::Store{newer.known});
  newer.added = 1;
  EXPECT_STATUS(tw::Store{newer.known}, TW_ERROR_UNSUPPORTED, "API version");
}

}  // namespace
}  // namespace tilewright
