#include "tuner/tuner.h"

#include <algorithm>

#include "core/text.h"
#include "formats/suite.h"
#include "ops/registry.h"
#include "tuner/tuning.h"

namespace tilewright::tuner {
namespace {

struct Job {
  Result* result;
  Tuning tuning;
};

// Runs one workload's step, and makes its own errors its result.
template <class Step>
void contain_failure(Result& result, Step step) {
  try {
    step();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::unavailable || error.kind() == ErrorKind::storage) throw;
    result.verdict = Verdict::failed;
    result.error = error;
  }
}

Clock::time_point after(Clock::time_point start, double seconds) {
  constexpr double kForever = 1e9;
  return start + std::chrono::duration_cast<Clock::duration>(Seconds(std::min(seconds, kForever)));
}

// The first job's part of the time that is left. What a kernel takes is what there is to gain, so
// that weighs the parts; time that a job leaves goes to the later ones.
Deadlines deadlines_of_first(std::span<const Job> jobs, Clock::time_point end) {
  double total_ms = 0;
  for (const Job& job : jobs) total_ms += job.tuning.call_ms();
  const Tuning& first = jobs.front().tuning;
  const double closing = first.closing_seconds();
  const Clock::time_point now = Clock::now();
  const double share = Seconds(end - now).count() * first.call_ms() / total_ms;
  const Clock::time_point last_start = after(end, -closing);
  return {.search = std::min(last_start, after(now, std::max(share - closing, closing))),
          .first_result = last_start};
}

}  // namespace

std::vector<Result> tune(std::span<const Workload> workloads, const Options& options,
                         Trials& trials, Store& store, const ShippedWinners* shipped,
                         Progress& progress) {
  const Clock::time_point start = Clock::now();
  require_template(workloads, options.template_name);
  Journal journal(store);
  Catalog catalog(&store, shipped, trials.info().toolchain);
  Quarantine quarantine;
  std::map<std::string, std::vector<Config>> shortlists;
  const Tuning::Shared shared{&options,    &trials,   &journal,   &catalog,
                              &quarantine, &progress, &shortlists};

  std::vector<Result> results;
  for (const Workload& workload : workloads) results.push_back({workload});
  std::vector<Job> jobs;
  for (Result& result : results) {
    throw_if_interrupted();
    contain_failure(result, [&] { jobs.push_back({&result, Tuning(result.workload, shared)}); });
  }
  // Small problems tend to have kernels that compile quickly, and keep the GPU busy meanwhile.
  // Under a budget the large ones go first, as the last may get nothing.
  const double direction = options.budget_seconds ? -1 : 1;
  std::ranges::stable_sort(jobs, {},
                           [&](const Job& job) { return direction * job.tuning.call_ms(); });

  std::size_t trial_count = 0;
  double seconds = 0;
  for (Job& job : jobs) {
    if (!job.tuning.has_work()) continue;
    trials.wake_device();
    job.tuning.compile_ahead();
    trial_count += job.tuning.trials_left();
    seconds += job.tuning.screening_seconds() + job.tuning.closing_seconds();
  }
  progress.planned(results.size(), trial_count,
                   std::min(seconds, options.budget_seconds.value_or(seconds)));
  for (const Result& result : results) {
    if (result.error) progress.finished(result);
  }

  for (std::span<Job> left = jobs; !left.empty(); left = left.subspan(1)) {
    Job& job = left.front();
    const Deadlines deadlines =
        options.budget_seconds ? deadlines_of_first(left, after(start, *options.budget_seconds))
                               : Deadlines{};
    const Clock::time_point job_start = Clock::now();
    contain_failure(*job.result, [&] { job.result->verdict = job.tuning.run(deadlines); });
    job.tuning.describe(*job.result);
    job.result->seconds = Seconds(Clock::now() - job_start).count();
    journal.flushed();
    progress.finished(*job.result);
  }
  return results;
}

void require_template(std::span<const Workload> workloads, const std::string& name) {
  if (name.empty() || workloads.empty()) return;
  std::vector<std::string> names;
  for (const Workload& workload : workloads) {
    for (const Template& known : find_op(workload.problem.op).templates()) {
      if (known.name == name) return;
      if (std::ranges::count(names, known.name) == 0) names.push_back(known.name);
    }
  }
  throw Error(ErrorKind::usage, "unknown template '{}'; {}", name, suggest(name, names));
}

std::vector<Config> candidates(const Problem& problem, const Gpu& gpu,
                               const std::string& template_name) {
  std::vector<Config> configs = find_op(problem.op).legal_configs(problem, gpu);
  if (configs.empty()) {
    throw Error(ErrorKind::unsupported, "no template serves {} on the {}", problem.key(), gpu.name);
  }
  std::erase_if(configs, [&](const Config& each) {
    return !template_name.empty() && each.template_name != template_name;
  });
  configs.shrink_to_fit();
  if (configs.size() > kMaxCandidates) {
    throw Error(ErrorKind::unsupported, "it has {} legal configs, and a search takes at most {}",
                configs.size(), kMaxCandidates);
  }
  if (configs.empty()) {
    throw Error(ErrorKind::unsupported, "the template '{}' does not serve {} on the {}",
                template_name, problem.key(), gpu.name);
  }
  return configs;
}

Workload screening_workload(const Workload& workload) {
  const Problem smaller = find_op(workload.problem.op).screening_problem(workload.problem);
  Workload screening = smaller == workload.problem ? workload : workload_of(smaller);
  screening.conditions = workload.conditions;
  screening.conditions.load = Load::burst;
  return screening;
}

}  // namespace tilewright::tuner
