#include "formats/newest_result.h"

#include <tuple>
#include <utility>

namespace tilewright {

void NewestResult::add(const Row& row, std::string implementation) {
  Result result{row.summary};
  result.implementation = std::move(implementation);
  const std::optional<Record>& record = row.record;
  if (record) {
    result.status = record->status;
    result.is_baseline = record->is_baseline();
    result.is_finalist = record->final.has_value();
  }
  // A config is timed from the host only once it has won.
  if (record && !record->is_baseline() && record->timing == Timing::device) {
    add_trial(*record, {std::move(result), record->config.key(), record->config.template_name,
                        record->template_hash});
  } else if (!plain_ || !is_newer(*plain_, result)) {
    plain_ = std::move(result);
  }
}

void NewestResult::add_trial(const Record& record, const Trial& trial) {
  if (record.won && record.final) {
    const std::int64_t recency = horizon_->recency(record.timestamp, record.final->finished_us);
    if (!winner_ || recency >= winner_recency_) {
      winner_ = trial;
      winner_recency_ = recency;
    }
  }
  if (!trial.result.is_correct) {
    Result& failure = failures_.try_emplace(trial.config, trial.result).first->second;
    if (is_newer(trial.result, failure)) failure = trial.result;
  }
  Run& run = runs_.try_emplace(record.run, Run{trial}).first->second;
  run.has_final |= trial.result.is_finalist;
  run.has_pass |= trial.result.is_correct;
  run.has_many_configs |= trial.config != run.newest.config;
  if (is_newer(trial.result, run.newest.result)) run.newest = trial;
}

bool NewestResult::speaks_for_us(const Run& run) const {
  const Trial& trial = run.newest;
  if (winner_ && trial.config == winner_->config) return true;
  // What is left is `bench`, which times one config, or a tuning in which none worked.
  if (run.has_final || (run.has_many_configs && run.has_pass)) return false;
  // A winner is served as another config only if it had to be fitted to a changed template.
  return !winner_ || (trial.template_name == winner_->template_name &&
                      trial.template_hash != winner_->template_hash);
}

const Result* NewestResult::get() const {
  const Result* newest = nullptr;
  const auto offer = [&](const Result& result) {
    if (newest == nullptr || is_newer(result, *newest)) newest = &result;
  };
  if (winner_) {
    offer(winner_->result);
    if (const auto found = failures_.find(winner_->config); found != failures_.end()) {
      offer(found->second);
    }
  }
  for (const auto& [id, run] : runs_) {
    if (speaks_for_us(run)) offer(run.newest.result);
  }
  if (plain_) offer(*plain_);
  return newest;
}

bool NewestResult::is_newer(const Result& result, const Result& than) const {
  const auto order = [&](const Result& each) {
    return std::tuple(horizon_->recency(each.timestamp), !each.is_correct, each.is_finalist);
  };
  return order(result) > order(than);
}

}  // namespace tilewright
