#include "runtime/kernel_cache.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <optional>
#include <utility>

#include "core/cores.h"
#include "core/hash.h"
#include "core/log.h"
#include "cuda/driver.h"
#include "ops/registry.h"

namespace tilewright {
namespace {

// Each try costs a compile, and so many failures say that the whole template is at fault.
constexpr int kMostFailuresOfATemplate = 8;

constexpr std::chrono::milliseconds kNoticeableCompile{500};

bool has_nvrtc() { return !cuda::installed_nvrtc_version().empty(); }

// Whether a tuning has checked this very cubin on this kind of GPU. Without NVRTC, nothing says
// which version made the cached one.
bool is_vouched_for(const Answer& answer, const Gpu& gpu) {
  return answer.from && answer.from->gpu.is_same_kind(gpu) &&
         answer.from->config == answer.config && !answer.stale.template_changed &&
         !answer.stale.nvrtc_changed && has_nvrtc();
}

}  // namespace

KernelCache::KernelCache(const Gpu& gpu, const cuda::PrimaryContext& context,
                         const cuda::CubinCache& cubins, KernelCounts& counts)
    : gpu_(gpu), context_(context), cubins_(cubins), counts_(counts), check_(gpu, cubins) {}

KernelCache::Served KernelCache::serve(const Catalog& catalog, const Problem& problem) {
  while (true) {
    Answer answer = catalog.query(problem, gpu_, rejected_);
    if (needs_a_stand_in(answer.config, problem)) {
      if (const std::optional<Config> ready = menu_->best(problem, gpu_, rejected_))
        answer = {.config = *ready};
    }
    const std::string key = answer.config.key();
    if (!loaded_.contains(key)) load(answer, problem);
    if (!rejected_.contains(key)) return {std::move(answer), *loaded_.at(key)};
  }
}

// Without NVRTC, the cache holds whatever its owner has put there, and all of that may be used.
bool KernelCache::needs_a_stand_in(const Config& config, const Problem& problem) const {
  if (!menu_ || menu_->has(config) || loaded_.contains(config.key())) return false;
  return has_nvrtc() || !is_cached({problem, config});
}

bool KernelCache::is_cached(const Menu::Entry& entry) const {
  return cubins_.has(find_op(entry.problem.op).source(entry.problem, entry.config, gpu_));
}

void KernelCache::prepare(Menu menu, const Catalog& catalog, const Problem& first) {
  if (!has_nvrtc()) {
    menu.drop_if([&](const Menu::Entry& entry) { return !is_cached(entry); });
    menu_ = std::move(menu);
    return;
  }
  const Op& op = find_op(first.op);
  std::vector<Menu::Entry> entries(menu.entries().begin(), menu.entries().end());
  entries.push_back({first, catalog.query(first, gpu_, rejected_).config});
  std::vector<cuda::KernelSource> missing;
  const auto need = [&](cuda::KernelSource source) {
    const bool is_new = std::ranges::count(missing, source.text, &cuda::KernelSource::text) == 0;
    if (is_new && !cubins_.has(source)) missing.push_back(std::move(source));
  };
  for (const auto& [problem, config] : entries) {
    if (!loaded_.contains(config.key())) need(op.source(problem, config, gpu_));
  }
  // A check, too, would hold up a later call. Once all have a verdict, they can be loaded as
  // needed.
  const std::string checked = content_hash(
      fmt::format("{} {} {}", menu.key(), cuda::installed_nvrtc_version(), cuda::driver_version()));
  if (!missing.empty() || !cubins_.find_note(checked)) {
    std::ranges::for_each(FirstUseCheck::sources(first, gpu_), need);
    compile(missing, first);
    for (const auto& [problem, config] : entries) {
      if (loaded_.contains(config.key())) continue;
      const Answer answer = catalog.query(problem, gpu_);
      load(answer.config == config ? answer : Answer{.config = config}, problem);
    }
    cubins_.keep_note(checked, "");
  }
  serve(catalog, first);
  menu_ = std::move(menu);
}

void KernelCache::compile(const std::vector<cuda::KernelSource>& sources, const Problem& problem) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::string> cubins(sources.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t index = next++; index < sources.size(); index = next++) {
      cubins[index] = cubins_.compile_and_keep(sources[index]).cubin;
      ++counts_.compiles;
    }
  };
  std::vector<std::future<void>> helpers;
  while (std::ssize(helpers) + 1 < std::min<std::ptrdiff_t>(usable_cores(), std::ssize(sources))) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
  for (std::size_t index = 0; index < sources.size(); ++index) {
    unloaded_[cuda::CubinCache::key(sources[index])] = std::move(cubins[index]);
  }
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  if (took < kNoticeableCompile) return;
  logger().info("compiled {} for {} in {:.1f} s; later runs use the cache",
                sources.size() == 1 ? "a kernel" : fmt::format("{} kernels", sources.size()),
                find_op(problem.op).keys().family(problem).key(), took.count());
}

void KernelCache::load(const Answer& answer, const Problem& problem) {
  const Op& op = find_op(problem.op);
  const Config& config = answer.config;
  const cuda::KernelSource source = op.source(problem, config, gpu_);
  const cuda::RelaxedCaptureScope relaxed;
  const std::string key = cuda::CubinCache::key(source);
  if (!unloaded_.contains(key)) {
    if (std::optional<cuda::Compiled> cached = cubins_.find(source)) {
      unloaded_[key] = std::move(cached->cubin);
    } else {
      compile({source}, problem);
    }
  }
  const std::string cubin = std::move(unloaded_.extract(key).mapped());
  const cuda::ContextScope scope(context_);
  std::unique_ptr<Plan> kernel = op.load(problem, config, gpu_, cubin);
  const std::string objection =
      is_vouched_for(answer, gpu_) ? "" : check_.objection(*kernel, problem, config, cubin);
  loaded_[config.key()] = std::move(kernel);
  ++counts_.loads;
  if (objection.empty()) return;
  logger().warn("{} failed its check on the {}, and is not used: {}", config.key(), gpu_.name,
                objection);
  reject(config);
}

void KernelCache::reject(const Config& config) {
  rejected_.insert(config.key());
  if (++failures_[config.template_name] == kMostFailuresOfATemplate) {
    rejected_.insert(config.template_name);
  }
}

}  // namespace tilewright
