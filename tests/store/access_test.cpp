// A store as it looks to a user who lacks a permission.

#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "fixture.h"
#include "store/database.h"

namespace tilewright {
namespace {

// Permissions do not bind root.
class AsAnotherUser {
 public:
  AsAnotherUser() {
    constexpr uid_t kNobody = 65534;
    EXPECT_EQ(seteuid(user_ == 0 ? kNobody : user_), 0);
  }
  AsAnotherUser(AsAnotherUser&&) = delete;
  ~AsAnotherUser() { EXPECT_EQ(seteuid(user_), 0); }

 private:
  uid_t user_ = geteuid();
};

class AccessTest : public StoreTest {
 protected:
  AccessTest() {
    store.add_final({timed(1)}, 0);
    chmod(folder.path().c_str(), 0755);
  }
  void TearDown() override { allow(0755, 0644); }

  void allow(mode_t folder_mode, mode_t file_mode) const {
    const std::string parent = std::filesystem::path(path).parent_path();
    chmod(parent.c_str(), 0755);
    chmod(path.c_str(), file_mode);
    chmod((path + "-journal").c_str(), file_mode);
    chmod(parent.c_str(), folder_mode);
  }
};

TEST_F(AccessTest, AStoreThatCannotBeReadIsNotTakenForAnEmptyOne) {
  for (const auto& [folder_mode, file_mode] : {std::pair{0, 0644}, {0755, 0}}) {
    allow(folder_mode, file_mode);
    const AsAnotherUser user;
    EXPECT_REFUSAL(Store(path, Store::Access::read), "Permission denied; give this user access");
    EXPECT_REFUSAL(Store(path, Store::Access::write), "Permission denied");
    EXPECT_FALSE(Store(path, Store::Access::consult).winner(problem, gpu));
  }
}

TEST_F(AccessTest, AReadOnlyStoreAnswersAndSaysWhyItTakesNothing) {
  for (const mode_t file_mode : {0444, 0666}) {
    allow(0555, file_mode);
    const AsAnotherUser user;
    EXPECT_TRUE(Store(path, Store::Access::read).winner(problem, gpu));
    EXPECT_REFUSAL(Store(path, Store::Access::write).add(timed(2)), "is read-only for this user");
  }
}

TEST_F(AccessTest, AnInterruptedWriteIsExplainedToAReaderWhoCannotUndoIt) {
  const auto die_in_a_write = [&] {
    const Database database(path, Database::IfAbsent::fail, {});
    // A small cache makes it write to the file before the commit.
    database.execute(
        "PRAGMA cache_size = 1; BEGIN; DELETE FROM records; "
        "INSERT INTO identity VALUES (hex(zeroblob(1000000)))");
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(die_in_a_write(), testing::KilledBySignal(SIGKILL), "");
  for (const mode_t file_mode : {0444, 0666}) {
    allow(0555, file_mode);
    const AsAnotherUser user;
    EXPECT_REFUSAL(Store(path, Store::Access::read), "holds a write that was interrupted");
  }
  allow(0755, 0644);
  EXPECT_TRUE(Store(path, Store::Access::read).winner(problem, gpu));
}

}  // namespace
}  // namespace tilewright
