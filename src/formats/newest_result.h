#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "formats/credibility.h"
#include "formats/row.h"

namespace tilewright {

// What a comparison shows of one row.
struct Result : Summary {
  std::optional<Status> status{};  // empty for a foreign row
  bool is_baseline = false;
  bool is_finalist = false;
};

// Finds one implementation's newest result on one shape and GPU, from rows in any order. Most rows
// of ours are candidates that a tuning tried and nobody runs, and no key marks those of `bench`.
class NewestResult {
 public:
  explicit NewestResult(const Horizon& horizon) : horizon_(&horizon) {}

  void add(const Row& row, std::string implementation);

  // Null if there were only candidates.
  [[nodiscard]] const Result* get() const;

  // Within one second, a failure is the newer, and then the more careful timing of a final.
  [[nodiscard]] bool is_newer(const Result& result, const Result& than) const;

 private:
  struct Trial {
    Result result;
    std::string config;
    std::string template_name;
    std::string template_hash;
  };
  struct Run {
    Trial newest;
    bool has_final = false;
    bool has_pass = false;
    bool has_many_configs = false;
  };

  void add_trial(const Record& record, const Trial& trial);
  [[nodiscard]] bool speaks_for_us(const Run& run) const;

  const Horizon* horizon_;
  std::optional<Result> plain_;  // of the rows that need no judging
  std::optional<Trial> winner_;
  std::int64_t winner_recency_ = 0;
  std::map<std::string, Run> runs_;
  std::map<std::string, Result> failures_;  // each config's newest
};

}  // namespace tilewright
