#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/catalog.h"
#include "tuner/candidates.h"
#include "tuner/journal.h"
#include "tuner/more_exact.h"
#include "tuner/quarantine.h"
#include "tuner/racing.h"
#include "tuner/tuner.h"

namespace tilewright::tuner {

struct Deadlines {
  Clock::time_point search = Clock::time_point::max();        // once some config has worked
  Clock::time_point first_result = Clock::time_point::max();  // until then
};

// One workload's way from its earlier records to a winner: screening, a heat and a final.
class Tuning {
 public:
  // What the tunings of a run have in common.
  struct Shared {
    const Options* options;
    Trials* trials;
    Journal* journal;
    Catalog* catalog;
    Quarantine* quarantine;
    Progress* progress;
    std::map<std::string, std::vector<Config>>* shortlists;  // by family
  };

  // Reads the store. Throws if this GPU cannot run the workload.
  Tuning(const Workload& workload, const Shared& shared);

  [[nodiscard]] bool has_work() const;
  [[nodiscard]] std::size_t trials_left() const;
  [[nodiscard]] double call_ms() const { return call_ms_; }
  [[nodiscard]] double screening_seconds() const;
  [[nodiscard]] double closing_seconds() const;  // of the heat and the final

  void compile_ahead();
  Verdict run(const Deadlines& deadlines);
  void describe(Result& result) const;

 private:
  struct Field {
    std::vector<Config> finalists;
    std::vector<std::string> rivals;
  };

  [[nodiscard]] bool serves_as_screening(const Problem& smaller) const;
  [[nodiscard]] Workload heat_workload() const;
  void read_store();
  void find_more_exact_winners();
  [[nodiscard]] bool has_stand_in(const Config& config) const;
  void read_winner();
  [[nodiscard]] bool is_settled() const;
  [[nodiscard]] std::string family_key() const;
  [[nodiscard]] bool is_sweep() const;
  [[nodiscard]] bool is_barred(const Config& config) const;
  [[nodiscard]] bool is_untried(const Config& config) const;
  [[nodiscard]] bool has_failed(const Config& config) const;
  [[nodiscard]] std::vector<Config> first_choices();
  [[nodiscard]] std::vector<Record> standings(Cut cut) const;

  void search(const Deadlines& deadlines);
  void sweep(std::size_t& next, std::deque<Config>& queue, std::size_t count);
  void grow(Search& model);
  void ask(Search& model, std::deque<Config>& queue, std::size_t count, Clock::time_point deadline);
  [[nodiscard]] Clock::time_point deadline_of(const Deadlines& deadlines) const;
  bool screen(const Config& config, Clock::time_point deadline);
  void close(const Deadlines& deadlines);
  std::vector<Record> race(const Workload& workload, const std::vector<Config>& configs,
                           const std::vector<std::string>& baselines, const Method& method);
  [[nodiscard]] std::vector<Config> heat_entrants() const;
  Field hold_heat(const std::vector<Config>& entrants);
  bool hold_final(const Field& field);
  void keep(const Record& record);

  Shared shared_;
  Workload workload_;
  Workload screening_;
  Rules rules_;
  double call_ms_;
  double screening_call_ms_;
  Candidates candidates_;
  MoreExactClasses more_exact_;
  std::vector<Config> unmet_;            // their winners that were not in the winner's final
  std::map<std::string, Record> tried_;  // by config: its screening, or its failure anywhere
  std::optional<double> best_ms_;        // of the screenings
  std::optional<Config> before_;         // what a query answered when the run began
  std::optional<Record> winner_;         // the stored one, if it is fresh
};

}  // namespace tilewright::tuner
