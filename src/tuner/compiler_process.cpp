#include "tuner/compiler_process.h"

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

}  // namespace

cuda::Compiled CompilerProcess::operator()(const cuda::KernelSource& source) const {
  if (std::optional<cuda::Compiled> found = cache.find(source)) return std::move(*found);

  Files headers;
  for (const EmbeddedFile& file : source.headers) headers.emplace_back(file.path, file.text);
  ChildProcess child(program, {});
  send(child.channel(), {{"cache", cache.folder().string()},
                         {"template_hash", source.template_hash},
                         {"text", source.text},
                         {"headers", headers},
                         {"target", source.target}});
  for (auto waited = limit.zero(); !child.channel().wait(kPollInterval); waited += kPollInterval) {
    if (stop.stop_requested()) throw Interrupted();
    if (waited >= limit) throw CompileTimedOut(limit);
  }
  const std::optional<std::string> bytes = child.channel().receive();
  if (!bytes) throw Error(ErrorKind::compile, "the compiler {}", child.end());

  const json reply = json::from_msgpack(*bytes);
  if (reply.contains("error")) {
    throw Error(reply.at("kind").get<ErrorKind>(), "{}", reply.at("error").get<std::string>());
  }
  return {.cubin = reply.at("cubin"), .log = reply.at("log"), .milliseconds = reply.at("ms")};
}

void serve_compile(const Channel& parent) {
  const std::optional<std::string> bytes = parent.receive();
  if (!bytes) return;
  const json request = json::from_msgpack(*bytes);
  const auto headers = request.at("headers").get<Files>();
  cuda::KernelSource source{.template_hash = request.at("template_hash"),
                            .text = request.at("text"),
                            .headers = {},
                            .target = request.at("target")};
  for (const auto& [path, text] : headers) source.headers.push_back({path, text});
  try {
    const cuda::Compiled compiled =
        cuda::CubinCache(request.at("cache").get<std::string>()).find_or_compile(source);
    send(parent, {{"cubin", compiled.cubin}, {"log", compiled.log}, {"ms", compiled.milliseconds}});
  } catch (const Error& error) {
    send(parent, {{"kind", error.kind()}, {"error", error.what()}});
  }
}

}  // namespace tilewright::tuner
