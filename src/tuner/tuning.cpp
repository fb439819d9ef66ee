#include "tuner/tuning.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "core/log.h"
#include "core/transient.h"
#include "ops/registry.h"
#include "tuner/search.h"

namespace tilewright::tuner {
namespace {

constexpr std::size_t kHints = 4;
constexpr std::size_t kMostRivals = 2;
// How many of a search's choices may compile at once. Each is chosen without the others' times.
constexpr int kMostLookahead = 16;
// Making a source takes a millisecond, which a sweep of 100,000 cannot spend before it starts.
constexpr std::size_t kMostCompiledAhead = 256;
constexpr std::size_t kTrialsBetweenGrowth = 8;
constexpr Cut kGrownAround{.places = 2, .margin = 0.15};
constexpr Cut kShortlist{.places = 24, .margin = 0.15};
constexpr Cut kFastest{.places = 1, .margin = 0};

template <class Item>
void add_once(std::vector<Item>& items, const Item& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

std::vector<Config> configs_of(const std::vector<Record>& records) {
  std::vector<Config> configs(records.size());
  std::ranges::transform(records, configs.begin(), &Record::config);
  return configs;
}

std::optional<double> time_of(const Record& record) {
  return record.status == Status::ok ? std::optional(record.median_ms()) : std::nullopt;
}

// Whether the failure cost a screened config its place in a later race. It must then start again.
bool has_interrupted(const Record& failure, const Record& screening) {
  return screening.status == Status::ok &&
         (failure.run == screening.run || failure.timestamp > screening.timestamp);
}

}  // namespace

Tuning::Tuning(const Workload& workload, const Shared& shared)
    : shared_(shared),
      workload_(workload),
      screening_(screening_workload(workload)),
      rules_(rules_for(workload.conditions.load, shared.options->is_exhaustive)),
      call_ms_(estimated_call_ms(workload.problem, shared.trials->info().gpu)),
      candidates_(workload, shared.trials->info().gpu, *shared.options) {
  shared_.trials->require_room(workload_.problem);
  if (shared_.options->is_exhaustive || !serves_as_screening(screening_.problem)) {
    screening_.name = workload_.name;
    screening_.problem = workload_.problem;
  }
  screening_call_ms_ = estimated_call_ms(screening_.problem, shared_.trials->info().gpu);
  read_store();
  // Now, before this run's other winners become its nearest. Only a listed space has a quick
  // default.
  if (has_work() && candidates_.is_whole()) {
    before_ = shared_.catalog->query(workload_.problem, shared_.trials->info().gpu).config;
  }
}

bool Tuning::serves_as_screening(const Problem& smaller) const {
  if (smaller == workload_.problem) return true;
  if (!candidates_.is_whole()) return false;
  std::set<std::string> legal;
  for (const Config& config :
       find_op(smaller.op).legal_configs(smaller, shared_.trials->info().gpu)) {
    legal.insert(config.key());
  }
  return std::ranges::all_of(candidates_.configs(),
                             [&](const Config& config) { return legal.contains(config.key()); });
}

Workload Tuning::heat_workload() const {
  Workload heat = screening_;
  heat.conditions = workload_.conditions;
  return heat;
}

void Tuning::find_more_exact_winners() {
  const Options& options = *shared_.options;
  const DeviceInfo& info = shared_.trials->info();
  const Store& store = shared_.journal->flushed();
  const bool times_all =
      options.is_exhaustive || options.is_forced || !options.template_name.empty();
  more_exact_ = {workload_, info, *shared_.catalog, times_all ? nullptr : &store};
  for (const Config& config : more_exact_.winners()) {
    if (find_op(screening_.problem.op).is_legal(config, screening_.problem, info.gpu)) {
      candidates_.add(config);
    }
  }
}

bool Tuning::has_stand_in(const Config& config) const {
  const Config* winner = more_exact_.stand_in_for(config);
  return winner != nullptr && candidates_.index_of(*winner) && !has_failed(*winner) &&
         !is_barred(*winner);
}

void Tuning::read_store() {
  find_more_exact_winners();
  if (shared_.options->is_forced) return;
  const auto& [gpu, toolchain, memory] = shared_.trials->info();
  const Store& store = shared_.journal->flushed();
  std::vector<Record> records = store.fresh_records(screening_, gpu, toolchain);
  for (const Workload& later : {heat_workload(), workload_}) {
    if (later == screening_) continue;
    for (Record& record : store.fresh_records(later, gpu, toolchain)) {
      if (record.status != Status::ok) records.push_back(std::move(record));
    }
  }

  tried_.clear();
  for (Record& record : records) {
    shared_.quarantine->note(record);
    const bool is_too_rough = shared_.options->is_exhaustive && record.status == Status::ok &&
                              std::ssize(record.samples_ms) < rules_.screening.rounds;
    const bool is_wanted = candidates_.admit(record.config) || more_exact_.is_winner(record.config);
    const std::string key = record.config.key();
    if (!is_transient(record)) {
      if (is_wanted && !is_too_rough) tried_[key] = std::move(record);
    } else if (const auto screened = tried_.find(key);
               screened != tried_.end() && has_interrupted(record, screened->second)) {
      tried_.erase(screened);
    }
  }
  const std::vector<Record> best = standings(kFastest);
  best_ms_ = best.empty() ? std::nullopt : time_of(best.front());
  read_winner();
}

void Tuning::read_winner() {
  const auto& [gpu, toolchain, memory] = shared_.trials->info();
  const Store& store = shared_.journal->flushed();
  winner_ = store.winner(workload_.problem, gpu);
  if (winner_ &&
      (staleness(*winner_, toolchain).any() || has_failed(winner_->config) ||
       winner_->workload.conditions != workload_.conditions ||
       !find_op(workload_.problem.op).is_legal(winner_->config, workload_.problem, gpu))) {
    winner_.reset();
  }
  unmet_ = more_exact_.winners();
  std::erase_if(unmet_, [&](const Config& config) { return has_failed(config); });
  if (!winner_ || unmet_.empty()) return;
  for (const Record& record : store.records(workload_.problem, gpu)) {
    if (record.final == winner_->final) std::erase(unmet_, record.config);
  }
}

std::string Tuning::family_key() const {
  return find_op(workload_.problem.op).keys().family(workload_.problem).key();
}

bool Tuning::is_sweep() const {
  if (shared_.options->is_exhaustive) return true;
  const std::size_t spared = std::ranges::count_if(
      candidates_.configs(), [&](const Config& config) { return has_stand_in(config); });
  return candidates_.legal() - spared <= shared_.options->most_trials;
}

bool Tuning::is_barred(const Config& config) const {
  return !shared_.options->is_exhaustive && (shared_.quarantine->bars(workload_.problem, config) ||
                                             shared_.quarantine->bars(screening_.problem, config));
}

bool Tuning::is_untried(const Config& config) const {
  return !tried_.contains(config.key()) && !is_barred(config) && !has_stand_in(config);
}

bool Tuning::has_failed(const Config& config) const {
  const auto found = tried_.find(config.key());
  return found != tried_.end() && found->second.status != Status::ok;
}

std::size_t Tuning::trials_left() const {
  if (shared_.options->is_exhaustive) {  // it may have 100,000, and none is barred
    return candidates_.configs().size() - std::ranges::count_if(tried_, [&](const auto& each) {
             return candidates_.index_of(each.second.config).has_value();
           });
  }
  const std::size_t trials = shared_.options->most_trials;
  const std::size_t most = is_sweep() ? SIZE_MAX : trials - std::min(trials, tried_.size());
  std::size_t untried = 0;
  for (const Config& config : candidates_.configs()) {
    if (untried == most) break;
    if (is_untried(config)) ++untried;
  }
  return untried;
}

// A run can die between its screening and its final, and leave a config that the winner has not
// met.
bool Tuning::is_settled() const {
  if (!winner_ || !unmet_.empty() || trials_left() != 0) return false;
  return std::ranges::none_of(standings(rules_.to_final), [&](const Record& record) {
    return record.config != winner_->config && record.run != winner_->run &&
           record.timestamp > winner_->timestamp;
  });
}

bool Tuning::has_work() const { return trials_left() != 0 || (best_ms_ && !is_settled()); }

double Tuning::screening_seconds() const {
  return estimated_seconds(rules_.screening, trials_left(), screening_call_ms_);
}

double Tuning::closing_seconds() const {
  return estimated_seconds(rules_.heat, rules_.to_heat.places + kMostRivals, screening_call_ms_) +
         estimated_seconds(rules_.final, rules_.to_final.places + 1, call_ms_);
}

// Untried: the winners of more exact classes and of near problems, the leaders of the family's last
// tuning, which need no compile, and the default.
std::vector<Config> Tuning::first_choices() {
  shared_.journal->flushed();
  std::vector<Config> choices = more_exact_.winners();
  for (const Config& config :
       shared_.catalog->hints(workload_.problem, shared_.trials->info().gpu, kHints)) {
    add_once(choices, config);
  }
  for (const Config& config : (*shared_.shortlists)[family_key()]) add_once(choices, config);
  std::erase_if(choices, [&](const Config& hint) { return !candidates_.admit(hint); });
  add_once(choices, candidates_.configs().front());
  std::erase_if(choices, [&](const Config& config) { return !is_untried(config); });
  return choices;
}

// Fills a sweep's queue up to `count`, from the candidates at `next` and on.
void Tuning::sweep(std::size_t& next, std::deque<Config>& queue, std::size_t count) {
  for (; queue.size() < count && next < candidates_.configs().size(); ++next) {
    const Config& config = candidates_.configs()[next];
    if (is_untried(config) && std::ranges::count(queue, config) == 0) {
      shared_.trials->compile_ahead(workload_.problem, queue.emplace_back(config));
    }
  }
}

std::vector<Record> Tuning::standings(Cut cut) const {
  std::vector<Record> records;
  for (const auto& [key, record] : tried_) {
    if (!is_barred(record.config)) records.push_back(record);
  }
  return leaders(std::move(records), cut);
}

void Tuning::compile_ahead() {
  if (before_) shared_.trials->compile_ahead(workload_.problem, *before_);
  std::deque<Config> queue;
  for (const Config& config : first_choices()) {
    shared_.trials->compile_ahead(workload_.problem, queue.emplace_back(config));
  }
  if (std::size_t next = 0; is_sweep()) sweep(next, queue, kMostCompiledAhead);
}

Verdict Tuning::run(const Deadlines& deadlines) {
  // An earlier workload of this run may have had the same problem, the same screening, or a more
  // exact class of it.
  if (has_work() || !find_op(workload_.problem.op).more_exact(workload_.problem).empty()) {
    read_store();
  }
  if (is_settled()) return Verdict::reused;
  if (has_work() && Clock::now() >= deadlines.first_result) return Verdict::out_of_time;
  search(deadlines);
  if (!best_ms_ && trials_left() != 0 && Clock::now() >= deadlines.first_result) {
    return Verdict::out_of_time;
  }
  close(deadlines);
  (*shared_.shortlists)[family_key()] = configs_of(standings(kShortlist));
  return Verdict::tuned;
}

void Tuning::describe(Result& result) const {
  result.winner = winner_;
  result.legal = candidates_.legal();
  result.tried = tried_.size();
  result.quarantined = std::ranges::count_if(candidates_.configs(), [&](const Config& config) {
    return is_barred(config) && !tried_.contains(config.key());
  });
  for (const auto& [key, record] : tried_) {
    if (record.status != Status::ok) result.failures.push_back(record);
  }
}

void Tuning::search(const Deadlines& deadlines) {
  const std::size_t goal = tried_.size() + trials_left();
  const std::vector<Config> first = first_choices();
  std::deque<Config> queue(first.begin(), first.end());
  const auto index_of = [&](const Config& config) { return candidates_.index_of(config).value(); };

  const bool sweeps = is_sweep();
  std::optional<Search> model;
  if (!sweeps && tried_.size() < goal) {
    model.emplace(candidates_.points(), workload_.conditions.seed);
    for (const auto& [key, record] : tried_) {
      const std::optional<std::size_t> index = candidates_.index_of(record.config);
      if (index) model->tell(*index, time_of(record));
    }
    for (const Config& config : queue) model->take(index_of(config));
  }
  const std::size_t lookahead = std::min(shared_.trials->compilers(), kMostLookahead);
  for (std::size_t step = 0, next = 0; tried_.size() < goal; ++step) {
    if (model && !candidates_.is_whole() && step % kTrialsBetweenGrowth == 0) grow(*model);
    const std::size_t wanted = std::min(lookahead, goal - tried_.size());
    if (model) ask(*model, queue, wanted, deadline_of(deadlines));
    if (sweeps) sweep(next, queue, kMostCompiledAhead);
    if (queue.empty()) return;
    const Config config = std::move(queue.front());
    queue.pop_front();
    if (!is_untried(config)) continue;
    if (!screen(config, deadline_of(deadlines))) return;
    if (model) model->tell(index_of(config), time_of(tried_.at(config.key())));
    shared_.progress->screened(workload_, tried_.size(), goal);
  }
}

// A sample seldom holds a leader's neighbours, which is where the search does best.
void Tuning::grow(Search& model) {
  bool has_grown = false;
  for (const Record& leader : standings(kGrownAround)) {
    has_grown |= candidates_.add_neighbours(leader.config);
  }
  if (has_grown) model.extend(candidates_.points());
}

// Fills the queue up to `count`.
void Tuning::ask(Search& model, std::deque<Config>& queue, std::size_t count,
                 Clock::time_point deadline) {
  while (queue.size() < count && Clock::now() < deadline) {
    const std::optional<std::size_t> index = model.ask();
    if (!index) return;
    if (has_stand_in(candidates_.configs()[*index])) continue;
    shared_.trials->compile_ahead(workload_.problem,
                                  queue.emplace_back(candidates_.configs()[*index]));
  }
}

Clock::time_point Tuning::deadline_of(const Deadlines& deadlines) const {
  return best_ms_ ? deadlines.search : deadlines.first_result;
}

// False if the time is up.
bool Tuning::screen(const Config& config, Clock::time_point deadline) {
  if (Clock::now() >= deadline ||
      !shared_.trials->await_compile(workload_.problem, config, deadline)) {
    return false;
  }
  Method method = rules_.screening;
  method.give_up_ms = rules_.give_up_ratio * best_ms_.value_or(0);
  const Record record = race(screening_, {config}, {}, method).front();
  keep(record);
  tried_[config.key()] = record;
  if (const std::optional<double> ms = time_of(record)) {
    best_ms_ = std::min(*ms, best_ms_.value_or(*ms));
  }
  return true;
}

// The default joins the leaders, to be timed again beside them.
std::vector<Config> Tuning::heat_entrants() const {
  std::vector<Config> entrants = configs_of(standings(rules_.to_heat));
  if (entrants.empty()) {
    // One slip in a source fails them all, and NVRTC's log is then what helps.
    const auto by_default = tried_.find(candidates_.configs().front().key());
    const bool has_log =
        by_default != tried_.end() && by_default->second.status == Status::compile_failed;
    throw Error(ErrorKind::device, "none of the {} configs tried works; --force tries them again{}",
                tried_.size(), has_log ? "\n" + by_default->second.message : "");
  }
  const Config& by_default = candidates_.configs().front();
  if (tried_.contains(by_default.key()) && !has_failed(by_default) && !is_barred(by_default)) {
    add_once(entrants, by_default);
  }
  return entrants;
}

Tuning::Field Tuning::hold_heat(const std::vector<Config>& entrants) {
  std::vector<std::string> rivals;
  for (const BaselineInfo& baseline : shared_.trials->baselines(workload_)) {
    if (!baseline.is_floor && rivals.size() < kMostRivals) rivals.push_back(baseline.name);
  }
  Field next;
  if (rivals.size() == 1) next.rivals = std::exchange(rivals, {});  // it has nobody to beat

  std::vector<Record> of_configs;
  std::vector<Record> of_rivals;
  for (const Record& record : race(heat_workload(), entrants, rivals, rules_.heat)) {
    keep(record);
    (record.is_baseline() ? of_rivals : of_configs).push_back(record);
  }
  next.finalists = configs_of(leaders(of_configs, rules_.to_final));
  for (const Record& record : leaders(of_rivals, kFastest)) next.rivals.push_back(record.baseline);
  return next;
}

// A config that fails here leaves its place to another, so this repeats until a final is won.
void Tuning::close(const Deadlines& deadlines) {
  while (true) {
    const auto has_dropped_out = [&](const Config& winner) {
      return has_failed(winner) || is_barred(winner);
    };
    if (std::ranges::any_of(more_exact_.winners(), has_dropped_out)) search(deadlines);
    const std::vector<Config> entrants = heat_entrants();
    const Field field = hold_heat(entrants);
    const bool lost_one =
        std::ranges::any_of(entrants, [&](const Config& config) { return has_failed(config); });
    if (lost_one && Clock::now() < deadlines.search) continue;
    if (!field.finalists.empty() && hold_final(field)) return;
  }
}

bool Tuning::hold_final(const Field& field) {
  shared_.journal->flushed();
  std::optional<Config> holder =
      present_winner(*shared_.catalog, workload_.problem, shared_.trials->info().gpu);
  if (holder && (has_failed(*holder) || is_barred(*holder))) holder.reset();
  std::vector<Config> configs = field.finalists;
  if (holder) add_once(configs, *holder);
  for (const Config& config : more_exact_.winners()) {
    if (!has_failed(config)) add_once(configs, config);
  }

  // What was served until now runs too, to show the gain. It can win only as a candidate.
  const bool has_before = before_ && !has_failed(*before_) && !is_barred(*before_);
  const bool is_only_timed =
      has_before && std::ranges::count(configs, *before_) == 0 && !candidates_.index_of(*before_);
  if (has_before) add_once(configs, *before_);

  std::optional<double> before_ms;
  std::vector<Record> finishers;
  for (const Record& record : race(workload_, configs, field.rivals, rules_.final)) {
    if (record.config == before_) before_ms = time_of(record);
    if (record.status == Status::ok && !(is_only_timed && record.config == before_)) {
      finishers.push_back(record);
    } else {
      keep(record);
    }
  }
  const bool has_challenger = std::ranges::any_of(
      field.finalists, [&](const Config& config) { return !has_failed(config); });
  std::optional<std::size_t> winner = pick_winner(finishers, holder);
  if (!has_challenger || !winner) return false;
  // Noise keeps a holder in place, but not ahead of a more exact config that is as fast.
  for (std::size_t i = 0; i < finishers.size(); ++i) {
    if (more_exact_.is_winner(finishers[i].config) &&
        finishers[i].median_ms() <= finishers[*winner].median_ms()) {
      winner = i;
    }
  }
  winner_ = shared_.journal->flushed().add_final(std::move(finishers), *winner, before_ms);
  shared_.catalog->reload();
  return true;
}

std::vector<Record> Tuning::race(const Workload& workload, const std::vector<Config>& configs,
                                 const std::vector<std::string>& baselines, const Method& method) {
  std::vector<Record> records = shared_.trials->run(workload, configs, baselines, method);
  for (const Record& record : records) {
    logger().debug("{}: {}{}: {}", workload.name, record.config.key(), record.baseline,
                   record.status == Status::ok
                       ? fmt::format("{:.2f} us, {} samples", 1000 * record.median_ms(),
                                     record.samples_ms.size())
                       : record.message);
  }
  return records;
}

void Tuning::keep(const Record& record) {
  // The machine's fault is stored only to tell the next run that a contender missed its race.
  if (!is_transient(record) || tried_.contains(record.config.key())) shared_.journal->add(record);
  shared_.quarantine->note(record);
  if (!record.is_baseline() && record.status != Status::ok) tried_[record.config.key()] = record;
}

}  // namespace tilewright::tuner
