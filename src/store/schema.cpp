#include "store/schema.h"

#include "core/embedded.h"
#include "core/error.h"

namespace tilewright {

EmbeddedFiles migration_files();

namespace {

constexpr int kApplicationId = 0x54574442;  // "TWDB"

}  // namespace

int latest_schema_version() { return static_cast<int>(migration_files().size()); }

int schema_version(const Database& database) {
  // One statement, so that another process cannot create the schema between the three readings.
  Statement header(database,
                   "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
                   "FROM pragma_application_id, pragma_user_version");
  header.next();
  const std::int64_t application = header.integer(0);
  const auto version = static_cast<int>(header.integer(1));
  if (application == 0 && version == 0 && header.integer(2) == 0) return 0;
  if (application != kApplicationId || version < 1) {
    throw Error(ErrorKind::storage, "'{}' is another program's database", database.path().string());
  }
  if (version > latest_schema_version()) {
    throw Error(ErrorKind::storage,
                "'{}' has schema {} and this tilewright knows up to {}: upgrade",
                database.path().string(), version, latest_schema_version());
  }
  return version;
}

void migrate(const Database& database) {
  if (schema_version(database) == latest_schema_version()) return;
  // Only two rows would fit the default page, leaving a quarter of the file empty.
  database.execute("PRAGMA page_size = 16384");
  Transaction transaction(database);
  for (const EmbeddedFile& migration : migration_files().subspan(schema_version(database))) {
    database.execute(std::string(migration.text));
  }
  database.execute(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}",
                               kApplicationId, latest_schema_version()));
  transaction.commit();
}

}  // namespace tilewright
