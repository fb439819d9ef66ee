#include "tuner/compiler_process.h"

#include <mutex>
#include <nlohmann/json.hpp>
#include <shared_mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/log.h"
#include "core/transient.h"
#include "tuner/child_process.h"
#include "tuner/interrupt.h"

namespace tilewright::tuner {
namespace {

using nlohmann::json;
using Files = std::vector<std::pair<std::string, std::string>>;

void send(const Channel& channel, const json& value) {
  std::string bytes;
  json::to_msgpack(value, bytes);
  channel.send(bytes);
}

json answer(const json& request) {
  const auto headers = request.at("headers").get<Files>();
  cuda::KernelSource source{.template_hash = request.at("template_hash"),
                            .text = request.at("text"),
                            .headers = {},
                            .target = request.at("target")};
  for (const auto& [path, text] : headers) source.headers.push_back({path, text});
  try {
    const cuda::Compiled compiled =
        cuda::CubinCache(request.at("cache").get<std::string>()).find_or_compile(source);
    return {{"cubin", compiled.cubin}, {"log", compiled.log}, {"ms", compiled.milliseconds}};
  } catch (const Error& error) {
    return {{"kind", error.kind()}, {"error", error.what()}};
  }
}

}  // namespace

// Starting NVRTC takes longer than a small compile, so a child serves many.
class CompilerProcess::Children {
 public:
  std::unique_ptr<ChildProcess> take_idle() {
    const std::scoped_lock lock(idle_mutex_);
    if (idle_.empty()) return nullptr;
    std::unique_ptr<ChildProcess> child = std::move(idle_.back());
    idle_.pop_back();
    return child;
  }

  void put_idle(std::unique_ptr<ChildProcess> child) {
    const std::scoped_lock lock(idle_mutex_);
    idle_.push_back(std::move(child));
  }

  [[nodiscard]] std::shared_lock<std::shared_mutex> run_with_others() {
    const std::scoped_lock lock(turnstile_);
    return std::shared_lock(running_);
  }

  // Waits for the compiles under way, and ends their children to free their memory.
  [[nodiscard]] std::unique_lock<std::shared_mutex> run_alone() {
    const std::scoped_lock lock(turnstile_);
    std::unique_lock alone(running_);
    while (take_idle()) continue;
    return alone;
  }

 private:
  std::mutex idle_mutex_;
  std::vector<std::unique_ptr<ChildProcess>> idle_;
  std::mutex turnstile_;  // without it, new compiles would keep run_alone() waiting for ever
  std::shared_mutex running_;
};

CompilerProcess::CompilerProcess(Settings settings)
    : settings_(std::move(settings)), children_(std::make_shared<Children>()) {}

cuda::Compiled CompilerProcess::operator()(const cuda::KernelSource& source) const {
  try {
    const auto turn = children_->run_with_others();
    return attempt(source, false);
  } catch (const CompileTimedOut& error) {
    // Not alone: a source that hangs NVRTC would hold every other compile up.
    logger().debug("compiling again, since {}", error.what());
    const auto turn = children_->run_with_others();
    return attempt(source, true);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::compile || !is_transient(Status::compile_failed, error.what())) {
      throw;
    }
    // The usual cause is a lack of memory.
    logger().debug("compiling again, alone, since {}", error.what());
    const auto turn = children_->run_alone();
    return attempt(source, true);
  }
}

cuda::Compiled CompilerProcess::attempt(const cuda::KernelSource& source, bool is_retry) const {
  const auto& [program, cache, limit, stop] = settings_;
  if (stop.stop_requested()) throw Interrupted();
  if (std::optional<cuda::Compiled> found = cache.find(source)) return std::move(*found);

  Files headers;
  for (const EmbeddedFile& file : source.headers) headers.emplace_back(file.path, file.text);
  std::unique_ptr<ChildProcess> child = is_retry ? nullptr : children_->take_idle();
  if (!child) child = std::make_unique<ChildProcess>(program, std::vector<std::string>{});
  send(child->channel(), {{"cache", cache.folder().string()},
                          {"template_hash", source.template_hash},
                          {"text", source.text},
                          {"headers", headers},
                          {"target", source.target}});
  for (auto waited = limit.zero(); !child->channel().wait(kPollInterval); waited += kPollInterval) {
    if (stop.stop_requested()) throw Interrupted();
    if (waited >= limit) throw CompileTimedOut(limit);
  }
  const std::optional<std::string> bytes = child->channel().receive();
  if (!bytes) throw Error(ErrorKind::compile, "the compiler {}", child->end());
  children_->put_idle(std::move(child));

  const json reply = json::from_msgpack(*bytes);
  if (reply.contains("error")) {
    throw Error(reply.at("kind").get<ErrorKind>(), "{}", reply.at("error").get<std::string>());
  }
  return {.cubin = reply.at("cubin"), .log = reply.at("log"), .milliseconds = reply.at("ms")};
}

void serve_compiles(const Channel& parent) {
  while (const std::optional<std::string> bytes = parent.receive()) {
    send(parent, answer(json::from_msgpack(*bytes)));
  }
}

}  // namespace tilewright::tuner
