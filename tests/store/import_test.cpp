#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "fixture.h"
#include "store/database.h"

namespace tilewright {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class ImportTest : public StoreTest {
 protected:
  // Two batches of these are written before the last is asked for.
  static constexpr int kManyRows = 500;

  [[nodiscard]] Record bulky(int number) const {
    Record record = seed;
    record.message = fmt::format("{:<60000}", number);
    return record;
  }

  // Imports many rows, and calls `at_end` while they are written but not published.
  Store::Imported import_many(Store& into, const std::function<void()>& at_end) const {
    int count = 0;
    return into.import([&]() -> std::optional<Record> {
      if (count < kManyRows) return bulky(count++);
      at_end();
      return std::nullopt;
    });
  }

  [[nodiscard]] std::int64_t rows_on_disk() const {
    return Database(path, Database::IfAbsent::fail, Store::kDefaultLockWait)
        .integer("SELECT count(*) FROM records");
  }

  Record seed = timed(1);
};

TEST_F(ImportTest, AnyOrderAndRepetitionGiveTheSameStore) {
  std::vector<std::string> rows{fixture::foreign_row()};
  for (int i = 0; i < 12; ++i) {
    const Record record = fixture::record(fixture::attention(100 + i % 2), 1 + i, i % 3);
    rows.push_back(format_row(fixture::as_winner(record, i / 4)));  // with ties
  }
  EXPECT_EQ(import_texts(store, rows).added, 13);
  EXPECT_EQ(import_texts(store, rows_of(store)).added, 0);

  std::mt19937 random(3);
  for (int round = 0; round < 4; ++round) {
    std::ranges::shuffle(rows, random);
    Store other(folder.path(fmt::format("{}.db", round)), Store::Access::write);
    import_texts(other, {rows.begin(), rows.begin() + 7});
    import_texts(other, {rows.begin() + 3, rows.end()});
    EXPECT_EQ(rows_of(other), rows_of(store));
    EXPECT_EQ(other.kin_winners(problem), store.kin_winners(problem));
  }
}

TEST_F(ImportTest, ForeignRowsAreKeptButNeverWin) {
  import_texts(store, {fixture::foreign_row()});
  EXPECT_THAT(rows_of(store), ElementsAre(fixture::foreign_row()));
  EXPECT_THAT(rows_of(store, {.only_winners = true}), IsEmpty());
  EXPECT_THAT(store.kin_winners(problem), IsEmpty());
  EXPECT_THAT(store.gpus(), IsEmpty());
}

TEST_F(ImportTest, NothingShowsUntilAllIsIn) {
  const Store reader(path, Store::Access::read);
  import_many(store, [&] {
    EXPECT_GT(rows_on_disk(), 0);
    EXPECT_THAT(rows_of(reader), IsEmpty());
    EXPECT_THAT(reader.records(problem, gpu), IsEmpty());
    EXPECT_THAT(reader.gpus(), IsEmpty());
  });
  EXPECT_EQ(rows_of(reader).size(), kManyRows);
}

TEST_F(ImportTest, AFailureLeavesOnlyWhatOthersAdded) {
  const auto add_one_and_fail = [&] {
    Store(path, Store::Access::write).add(bulky(0));
    throw Error(ErrorKind::usage, "a bad row");
  };
  EXPECT_REFUSAL(import_many(store, add_one_and_fail), "a bad row");
  EXPECT_THAT(rows_of(store), ElementsAre(format_row(bulky(0))));
  EXPECT_EQ(rows_on_disk(), 1);
}

TEST_F(ImportTest, AKilledImportIsNeverPublished) {
  EXPECT_EXIT(
      {
        Store own(path, Store::Access::write);
        import_many(own, [] { std::raise(SIGKILL); });
      },
      testing::KilledBySignal(SIGKILL), "");
  EXPECT_GT(rows_on_disk(), 0);
  EXPECT_THAT(rows_of(store), IsEmpty());
  import_texts(store, {fixture::foreign_row()});
  EXPECT_THAT(rows_of(store), ElementsAre(fixture::foreign_row()));
}

TEST_F(ImportTest, AFullDiskLosesNothing) {
  store.add(seed);
  const auto import_past_a_size_limit = [&] {
    const rlimit limit{20 << 20, 20 << 20};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, SIG_IGN);
    try {
      Store own(path, Store::Access::write);
      import_many(own, [] {});
    } catch (const Error& error) {
      _exit(error.kind() == ErrorKind::storage ? 0 : 1);
    }
  };
  EXPECT_EXIT(import_past_a_size_limit(), testing::ExitedWithCode(0), "");
  EXPECT_THAT(rows_of(store), ElementsAre(format_row(seed)));
}

TEST_F(ImportTest, TwoDoNotRunAtOnce) {
  Store second(path, Store::Access::write, std::chrono::milliseconds(10));
  store.import([&] {
    EXPECT_REFUSAL(import_texts(second, {fixture::foreign_row()}), "locked by another process");
    return std::nullopt;
  });
  EXPECT_EQ(import_texts(second, {fixture::foreign_row()}).added, 1);
}

// Adds records until it is killed, and reports each one that the store has confirmed.
[[noreturn]] void write_for_ever(const std::string& path, Record record, int first, int reports) {
  try {
    Store store(path, Store::Access::write);
    for (record.warmup = first;; ++record.warmup) {
      store.add(record);
      if (write(reports, &record.warmup, sizeof(int)) != sizeof(int)) _exit(1);
    }
  } catch (const Error&) {
    _exit(1);
  }
}

TEST_F(ImportTest, KilledWritersLoseNoConfirmedRecord) {
  const std::string shared = folder.path("made by the writers.db");
  std::vector<int> confirmed;
  std::mt19937 random(4);
  for (int round = 0; round < 25; ++round) {
    std::array<int, 2> reports{};
    ASSERT_EQ(pipe(reports.data()), 0);
    std::array<pid_t, 4> writers{};
    for (int i = 0; pid_t & writer : writers) {
      const int first = (round * 4 + i++) << 20;
      writer = fork();
      ASSERT_GE(writer, 0);
      if (writer == 0) write_for_ever(shared, seed, first, reports[1]);
    }
    close(reports[1]);
    const auto take_report = [&] {
      int number = 0;
      if (read(reports[0], &number, sizeof number) != sizeof number) return false;
      confirmed.push_back(number);
      return true;
    };
    EXPECT_TRUE(take_report());
    for (const pid_t writer : writers) {
      usleep(random() % 4000);
      kill(writer, SIGKILL);
      int status = 0;
      waitpid(writer, &status, 0);
      EXPECT_TRUE(WIFSIGNALED(status));
    }
    while (take_report()) {
    }
    close(reports[0]);
  }
  std::vector<int> stored;
  for (const Record& record : Store(shared, Store::Access::read).records(problem, gpu)) {
    stored.push_back(record.warmup);
  }
  std::ranges::sort(stored);
  std::ranges::sort(confirmed);
  EXPECT_TRUE(std::ranges::includes(stored, confirmed));
  EXPECT_EQ(Database(shared, Database::IfAbsent::fail, {})
                .integer("SELECT integrity_check = 'ok' FROM pragma_integrity_check"),
            1);
}

}  // namespace
}  // namespace tilewright
