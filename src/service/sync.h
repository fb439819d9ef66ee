#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "service/http/client.h"

namespace tilewright::service {

struct SyncOptions {
  std::filesystem::path database;
  std::string gpu{};  // whose winners to fetch; else this machine's, or with no GPU everyone's
  bool sends_all = false;
  bool takes_wanted = false;
};

struct Synced {
  std::int64_t winners_fetched = 0;
  std::int64_t winners_new = 0;
  std::int64_t records_sent = 0;
  std::int64_t records_new = 0;
  std::int64_t wanted_sent = 0;
  std::int64_t wanted_queued = 0;
  std::int64_t wanted_taken = 0;
};

// Each step is whole or not done at all, and does nothing when it is repeated.
Synced sync(Client& service, const SyncOptions& options);

}  // namespace tilewright::service
