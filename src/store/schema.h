#pragma once

#include "store/database.h"

namespace tilewright {

// The number of files in tuning_db/migrations.
int latest_schema_version();

// 0 for an empty file. Throws if the file is another program's or has a newer schema.
int schema_version(const Database& database);

// Applies the missing migrations, all or none.
void migrate(const Database& database);

}  // namespace tilewright
