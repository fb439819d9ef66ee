#include "core/messages.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <thread>

namespace tilewright {

using nlohmann::json;

// Inline, so that the library finds these by their arguments; named, to keep them apart from the
// encodings of files.
inline namespace wire {

void to_json(json& out, const Problem& problem) {
  out = {{"op", problem.op}, {"values", json::object()}};
  for (const auto& [name, value] : problem.values) {
    out["values"][name] = std::visit([](const auto& held) { return json(held); }, value);
  }
}

void from_json(const json& in, Problem& problem) {
  in.at("op").get_to(problem.op);
  for (const auto& [name, value] : in.at("values").items()) {
    problem.values[name] =
        value.is_string() ? Value(value.get<std::string>()) : Value(value.get<std::int64_t>());
  }
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Accuracy, rtol, atol, errors, reference)

void to_json(json& out, const std::optional<Accuracy>& accuracy) {
  if (accuracy) out = *accuracy;
}

void from_json(const json& in, std::optional<Accuracy>& accuracy) {
  if (!in.is_null()) accuracy = in.get<Accuracy>();
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Config, template_name, parameters)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Conditions, layout, load, seed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Workload, name, problem, conditions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Environment, torch, cuda, platform)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Contender, config, cubin, baseline)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Method, timing, rounds, graph_ms, rest_ms, soak_ms, give_up_ms,
                                   checks_error_bound, studies_layouts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, workload, contenders, method, definition)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayoutTrial, mode, stages_ms, q_shape, output_shape,
                                   max_difference, mean_difference)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, status, message, samples_ms, warmup, accuracy, layouts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BaselineInfo, name, is_floor)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reply, outcomes, baselines, environment, peak_bytes, warnings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Turn, contender)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Refusal, kind, message)
void to_json(json& /*out*/, const Ready& /*ready*/) {}
void from_json(const json& /*in*/, Ready& /*ready*/) {}

}  // namespace wire

namespace {

template <std::size_t kIndex = 0>
Message alternative(std::size_t index, const json& body) {
  if constexpr (kIndex + 1 < std::variant_size_v<Message>) {
    if (index != kIndex) return alternative<kIndex + 1>(index, body);
  }
  return body.get<std::variant_alternative_t<kIndex, Message>>();
}

// Repeats a read or a write of the bytes from an offset on. False if the other end has closed.
template <class Transfer>
bool transfer_all(std::size_t size, Transfer transfer) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = transfer(done);
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (count == 0 || errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool read_all(int socket, void* data, std::size_t size) {
  return transfer_all(size, [&](std::size_t done) {
    return read(socket, static_cast<char*>(data) + done, size - done);
  });
}

bool write_all(int socket, const void* data, std::size_t size) {
  return transfer_all(size, [&](std::size_t done) {
    return send(socket, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL);
  });
}

}  // namespace

// MessagePack, since JSON text holds neither a cubin nor NaN.
std::string encode(const Message& message) {
  std::string bytes;
  json::to_msgpack(json::array({message.index(),
                                std::visit([](const auto& held) { return json(held); }, message)}),
                   bytes);
  return bytes;
}

Message decode(std::string_view bytes) {
  try {
    const json parsed = json::from_msgpack(bytes);
    return alternative(parsed.at(0).get<std::size_t>(), parsed.at(1));
  } catch (const json::exception& error) {
    throw Error(ErrorKind::unavailable,
                "tilewright and its worker come from different builds; rebuild both ({})",
                error.what());
  }
}

Channel::~Channel() { close(socket_); }

Channel Channel::to_parent() {
  struct stat status{};
  if (fstat(STDIN_FILENO, &status) != 0 || !S_ISSOCK(status.st_mode)) {
    throw Error(ErrorKind::usage, "this program is started by tilewright, and not by hand");
  }
  std::thread([] {
    pollfd closed{.fd = STDIN_FILENO, .events = POLLRDHUP, .revents = 0};
    while (poll(&closed, 1, -1) < 0) continue;
    std::_Exit(EXIT_SUCCESS);
  }).detach();
  return Channel(dup(STDIN_FILENO));
}

void Channel::send(std::string_view bytes) const {
  const auto size = static_cast<std::uint32_t>(bytes.size());
  if (write_all(socket_, &size, sizeof size)) write_all(socket_, bytes.data(), size);
}

bool Channel::wait(std::chrono::milliseconds limit) const {
  pollfd readable{.fd = socket_, .events = POLLIN, .revents = 0};
  return poll(&readable, 1, static_cast<int>(limit.count())) > 0;
}

std::optional<std::string> Channel::receive() const {
  std::uint32_t size = 0;
  if (!read_all(socket_, &size, sizeof size)) return std::nullopt;
  std::string bytes(size, '\0');
  if (!read_all(socket_, bytes.data(), size)) return std::nullopt;
  return bytes;
}

}  // namespace tilewright
