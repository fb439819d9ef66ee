#include "tuner/trials.h"

#include <utility>

#include "ops/manifest/loading.h"
#include "ops/registry.h"
#include "tuner/compiler_process.h"

namespace tilewright::tuner {
namespace {

// Enough of NVRTC's log for the first errors, which are the ones that matter.
constexpr std::size_t kMostLogBytes = 4000;

}  // namespace

std::string kernel_key(const Problem& problem, const Config& config) {
  return find_op(problem.op).keys().family(problem).key() + " / " + config.key();
}

Trials::Trials(Device& device, CompilePool& pool) : device_(&device), pool_(&pool) {
  environment_.toolchain = info().toolchain;
}

void Trials::require_room(const Problem& problem) const {
  double total = 0;
  for (const Buffer& buffer : find_op(problem.op).buffers(problem)) {
    double bytes = dtype_bytes(buffer.dtype);
    for (const std::int64_t size : buffer.shape) bytes *= static_cast<double>(size);
    total += bytes;
  }
  const auto memory = static_cast<double>(info().memory_bytes);
  if (total > memory) {
    throw Error(ErrorKind::out_of_memory, "its tensors take {:.1f} GB, and the {} has {:.1f} GB",
                total / 1e9, info().gpu.name, memory / 1e9);
  }
}

const std::shared_future<cuda::Compiled>& Trials::compilation(const Problem& problem,
                                                              const Config& config) {
  if (std::string key = kernel_key(problem, config); key != awaited_key_) {
    awaited_ = pool_->submit_urgent(find_op(problem.op).source(problem, config, info().gpu));
    awaited_key_ = std::move(key);
    started_.insert(awaited_key_);
  }
  return awaited_;
}

void Trials::compile_ahead(const Problem& problem, const Config& config) {
  if (!started_.insert(kernel_key(problem, config)).second) return;
  pool_->submit(find_op(problem.op).source(problem, config, info().gpu));
}

bool Trials::await_compile(const Problem& problem, const Config& config,
                           Clock::time_point deadline) {
  const std::shared_future<cuda::Compiled>& result = compilation(problem, config);
  while (result.wait_for(kPollInterval) != std::future_status::ready) {
    throw_if_interrupted();
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

std::vector<BaselineInfo> Trials::baselines(const Workload& workload) {
  return measure({workload}).baselines;
}

Reply Trials::measure(Request request) {
  throw_if_interrupted();
  request.definition = manifest::definition_of(find_op(request.workload.problem.op));
  Reply reply = device_->measure(request);
  // A worker that crashed has said nothing of itself.
  if (!reply.environment.torch.empty()) {
    environment_ = reply.environment;
    environment_.toolchain = info().toolchain;
  }
  return reply;
}

// Empty if the record's config does not compile, which the record then says.
std::optional<Contender> Trials::enter(Record& record) {
  if (record.is_baseline()) return Contender{.baseline = record.baseline};
  const Problem& problem = record.workload.problem;
  await_compile(problem, record.config);
  record.template_hash = find_op(problem.op).find_template(record.config.template_name)->hash;
  try {
    const cuda::Compiled& compiled = compilation(problem, record.config).get();
    record.compile_ms = compiled.milliseconds;
    return Contender{.config = record.config, .cubin = compiled.cubin};
  } catch (const CompileTimedOut& error) {
    record.status = Status::timed_out;
    record.message = error.what();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::compile) throw;
    record.status = Status::compile_failed;
    std::string_view log = error.what();
    if (find_op(problem.op).has_private_source(problem)) log = log.substr(0, log.find('\n'));
    record.message = log.substr(0, kMostLogBytes);
  }
  return std::nullopt;
}

std::vector<Record> Trials::run(const Workload& workload, std::span<const Config> configs,
                                std::span<const std::string> baselines, const Method& method) {
  for (const Config& config : configs) compile_ahead(workload.problem, config);
  Record blank;
  blank.run = run_;
  blank.workload = workload;
  blank.gpu = info().gpu;
  blank.timing = method.timing;
  std::vector<Record> records;
  for (const Config& config : configs) records.emplace_back(blank).config = config;
  for (const std::string& baseline : baselines) records.emplace_back(blank).baseline = baseline;

  Request request{.workload = workload, .method = method};
  std::vector<Record*> entered;
  for (Record& record : records) {
    if (std::optional<Contender> contender = enter(record)) {
      request.contenders.push_back(std::move(*contender));
      entered.push_back(&record);
    }
  }

  Reply reply = entered.empty() ? Reply{} : measure(std::move(request));
  for (std::size_t i = 0; i < entered.size(); ++i) {
    Record& record = *entered[i];
    Outcome& outcome = reply.outcomes.at(i);
    record.status = outcome.status;
    record.message = std::move(outcome.message);
    record.samples_ms = std::move(outcome.samples_ms);
    record.warmup = outcome.warmup;
    record.accuracy = std::move(outcome.accuracy);
    if (record.samples_ms.empty()) continue;
    record.peak_bytes = reply.peak_bytes;
    record.warnings = reply.warnings;
  }
  for (Record& record : records) {
    record.timestamp = utc_timestamp();
    record.environment = environment_;
  }
  return records;
}

Outcome Trials::study_layouts(Workload workload, const Config& config, int rounds) {
  require_room(workload.problem);
  workload.conditions.layout = Layout::fused_qkv;
  Record record;
  record.workload = workload;
  record.config = config;
  const std::optional<Contender> contender = enter(record);
  if (!contender) return {.status = record.status, .message = record.message};
  const Method method{.timing = Timing::host, .rounds = rounds, .studies_layouts = true};
  return measure({std::move(workload), {*contender}, method}).outcomes.at(0);
}

}  // namespace tilewright::tuner
