#include "tuner/compiler_process.h"

#include <mutex>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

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
class CompilerProcess::IdleChildren {
 public:
  std::unique_ptr<ChildProcess> take_or_start(const std::filesystem::path& program) {
    const std::scoped_lock lock(mutex_);
    if (children_.empty())
      return std::make_unique<ChildProcess>(program, std::vector<std::string>{});
    std::unique_ptr<ChildProcess> child = std::move(children_.back());
    children_.pop_back();
    return child;
  }

  void put(std::unique_ptr<ChildProcess> child) {
    const std::scoped_lock lock(mutex_);
    children_.push_back(std::move(child));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<ChildProcess>> children_;
};

CompilerProcess::CompilerProcess(Settings settings)
    : settings_(std::move(settings)), idle_(std::make_shared<IdleChildren>()) {}

cuda::Compiled CompilerProcess::operator()(const cuda::KernelSource& source) const {
  const auto& [program, cache, limit, stop] = settings_;
  if (stop.stop_requested()) throw Interrupted();
  if (std::optional<cuda::Compiled> found = cache.find(source)) return std::move(*found);

  Files headers;
  for (const EmbeddedFile& file : source.headers) headers.emplace_back(file.path, file.text);
  std::unique_ptr<ChildProcess> child = idle_->take_or_start(program);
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
  idle_->put(std::move(child));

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
