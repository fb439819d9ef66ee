#include "tuner/worker_device.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "core/paths.h"
#include "core/transient.h"
#include "tuner/interrupt.h"
#include "tuner/racing.h"

namespace tilewright::tuner {
namespace {

using std::chrono::milliseconds;

// A step makes a handful of calls, and a poor config is many times slower than the estimate.
constexpr double kCallsAStep = 200;

}  // namespace

std::filesystem::path worker_program() {
  const std::optional<std::string> chosen = environment("TILEWRIGHT_WORKER");
  return chosen ? std::filesystem::path(*chosen) : sibling_program("tilewright-worker");
}

WorkerDevice::WorkerDevice(DeviceInfo info, std::filesystem::path program,
                           std::vector<std::string> arguments, TimeLimits limits)
    : info_(std::move(info)),
      program_(std::move(program)),
      arguments_(std::move(arguments)),
      limits_(limits) {}

void WorkerDevice::wake() {
  if (!worker_) worker_.emplace(program_, arguments_);
}

Reply WorkerDevice::measure(const Request& request) {
  std::variant<Reply, Loss> result = exchange(request);
  if (const auto* loss = std::get_if<Loss>(&result);
      loss != nullptr && is_transient(loss->outcome.status, loss->outcome.message)) {
    logger().debug("trying again, since {}", loss->outcome.message);
    result = exchange(request);
  }
  if (auto* reply = std::get_if<Reply>(&result)) return std::move(*reply);

  const auto& [culprit, outcome] = std::get<Loss>(result);
  if (culprit == Turn::kWorker) {
    throw Error(ErrorKind::device, "the worker failed outside any config: {}", outcome.message);
  }
  logger().debug("replacing the worker: {}", outcome.message);
  Request rest = request;
  rest.contenders.erase(rest.contenders.begin() + culprit);
  Reply reply;
  if (!rest.contenders.empty()) reply = measure(rest);
  reply.outcomes.insert(reply.outcomes.begin() + culprit, outcome);
  return reply;
}

void WorkerDevice::await_ready() {
  wake();
  if (is_ready_) return;
  Status ending = Status::ok;
  const Message message = listen(limits_.worker, ending);
  if (const auto* refusal = std::get_if<Refusal>(&message)) {
    throw Error(ErrorKind::unavailable, "{} did not start: {}", program_.string(),
                refusal->message);
  }
  is_ready_ = true;
}

std::variant<Reply, WorkerDevice::Loss> WorkerDevice::exchange(const Request& request) {
  await_ready();
  worker_->channel().send(encode(request));
  const milliseconds for_size(static_cast<std::int64_t>(
      kCallsAStep * estimated_call_ms(request.workload.problem, info_.gpu) +
      2 * request.method.soak_ms));

  int turn = Turn::kWorker;
  while (true) {
    const bool is_config = turn != Turn::kWorker && request.contenders.at(turn).baseline.empty();
    Status ending = Status::crashed;
    Message message = listen((is_config ? limits_.config : limits_.worker) + for_size, ending);
    if (auto* reply = std::get_if<Reply>(&message)) return std::move(*reply);
    if (const auto* refusal = std::get_if<Refusal>(&message)) {
      if (refusal->kind != ErrorKind::device) throw Error(refusal->kind, "{}", refusal->message);
      return Loss{turn, {.status = ending, .message = refusal->message}};
    }
    turn = std::get<Turn>(message).contender;
  }
}

// Silence and death come back as the refusal that the worker would have sent.
Message WorkerDevice::listen(milliseconds limit, Status& ending) {
  try {
    Message message;
    if (!wait_for_message(worker_->channel(), limit)) {
      ending = Status::timed_out;
      message =
          Refusal{ErrorKind::device, fmt::format("no answer in {:.1f} s", Seconds(limit).count())};
    } else if (const std::optional<std::string> bytes = worker_->channel().receive()) {
      message = decode(*bytes);
    } else {
      message = Refusal{ErrorKind::device, "the worker " + worker_->end()};
    }
    const auto* refusal = std::get_if<Refusal>(&message);
    if (refusal != nullptr && refusal->kind == ErrorKind::device) dismiss();
    return message;
  } catch (...) {
    dismiss();  // its answer would be taken for that of the next request
    throw;
  }
}

void WorkerDevice::dismiss() {
  worker_.reset();
  is_ready_ = false;
}

}  // namespace tilewright::tuner
