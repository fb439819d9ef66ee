// scripted-worker SCRIPT speaks the worker's protocol with no GPU. SCRIPT is a JSON object from a
// config's key, a baseline's name or "*" to a time in milliseconds, or to one of the acts below.
// A pair gives the act in a burst, and under a sustained load.
// With no script it never says anything.

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/messages.h"

namespace tilewright {
namespace {

using nlohmann::json;

[[noreturn]] void hang() {
  while (true) pause();
}

Outcome perform(const json& act, const Method& method, const Channel& channel) {
  if (act.is_array()) return perform(act.at(method.soak_ms > 0 ? 1 : 0), method, channel);
  if (act == "kill_tuner") kill(getppid(), SIGKILL);
  if (act == "interrupt_tuner") kill(getppid(), SIGINT);
  if (act == "hang" || act == "kill_tuner" || act == "interrupt_tuner") hang();
  if (act == "die") std::_Exit(EXIT_FAILURE);
  if (act == "be_killed" || (act == "be_killed_in_a_race" && method.checks_error_bound)) {
    std::raise(SIGKILL);
  }
  if (act == "fault") {
    channel.send(encode(Refusal{ErrorKind::device, "an illegal memory access"}));
    std::_Exit(EXIT_FAILURE);
  }
  if (act == "wrong" || (act == "fast_but_inexact" && method.checks_error_bound)) {
    return {.status = Status::wrong, .message = "scripted"};
  }
  if (method.studies_layouts) {
    const std::vector times(method.rounds, act.get<double>());
    return {.layouts = {{"copied", {{"copy", times}, {"kernel", times}}},
                        {"strided", {{"kernel", times}}}}};
  }
  return {.samples_ms = std::vector(method.rounds, act.is_number() ? act.get<double>() : 0.01)};
}

Message answer(const Request& request, const json& script, const Channel& channel) {
  const std::string act = script.value("workload " + request.workload.name, "");
  if (act == "out_of_memory") return Refusal{ErrorKind::out_of_memory, "it does not fit"};
  if (act == "die") std::raise(SIGKILL);
  Reply reply{.baselines = {{"floor", true}, {"peer"}, {"other_peer"}}};
  reply.environment.torch = "scripted";
  for (const Contender& contender : request.contenders) {
    channel.send(encode(Turn{static_cast<int>(reply.outcomes.size())}));
    const std::string name =
        contender.baseline.empty() ? contender.config.key() : contender.baseline;
    reply.outcomes.push_back(
        perform(script.value(name, script.value("*", json(2.0))), request.method, channel));
    channel.send(encode(Turn{}));
  }
  return reply;
}

}  // namespace
}  // namespace tilewright

int main(int argc, char** argv) {
  using tilewright::encode, tilewright::decode;
  const auto channel = tilewright::Channel::to_parent();
  if (argc < 2) tilewright::hang();
  const auto script = nlohmann::json::parse(argv[1]);
  if (script.contains("pid_file")) {
    std::ofstream(script["pid_file"].get<std::string>(), std::ios::app) << getpid() << '\n';
  }
  channel.send(encode(tilewright::Ready{}));
  while (const auto bytes = channel.receive()) {
    channel.send(
        encode(tilewright::answer(std::get<tilewright::Request>(decode(*bytes)), script, channel)));
  }
}
