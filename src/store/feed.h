#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/gpu.h"
#include "store/database.h"

namespace tilewright {

// Follows a store as it grows, for the service and for `sync`. The file must have the latest
// schema. One thread at a time may use a Feed.
class Feed {
 public:
  Feed(const std::filesystem::path& path, std::chrono::milliseconds lock_wait);

  [[nodiscard]] std::string identity() const;

  // Differs from its last value once anyone else has written to the file.
  [[nodiscard]] std::int64_t revision() const;

  // The same for its records alone. It takes a pass over an index.
  [[nodiscard]] std::string records_revision() const;

  // Visits the row of each winner that no earlier call has visited. No lock is held meanwhile.
  void new_winners(const std::function<void(const std::string& row)>& visit);

  struct Sendable {
    std::string id;
    std::string row;
  };
  // Hands over, in batches of about that size, the records that the peer has not had from us, or
  // all of them. A batch counts as delivered once `send` returns.
  void deliver(const std::string& peer, bool from_start, std::size_t batch_bytes,
               const std::function<void(const std::vector<Sendable>&)>& send);

  // The kinds of GPU that have wanted problems.
  [[nodiscard]] std::vector<Gpu> wanting_gpus() const;
  [[nodiscard]] std::int64_t wanted_count() const;
  void remove_wanted(const std::vector<std::string>& problem_keys, const Gpu& gpu);

 private:
  Database database_;
  std::unordered_map<std::int64_t, std::string> seen_;  // each subject's winner's id
};

}  // namespace tilewright
