#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// HTTP as the routes see it. Only protocol.cpp and client.cpp know cpp-httplib.
namespace tilewright::service {

inline constexpr std::string_view kJson = "application/json";
inline constexpr std::string_view kJsonLines = "application/x-ndjson";

using Pairs = std::vector<std::pair<std::string, std::string>>;
using Sink = std::function<void(std::string_view bytes)>;

// Becomes a response with this status, and its message as the reason.
class Refusal : public std::runtime_error {
 public:
  template <class... Args>
  Refusal(int status, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)), status_(status) {}

  [[nodiscard]] int status() const { return status_; }

 private:
  int status_;
};

class Request {
 public:
  virtual ~Request() = default;

  [[nodiscard]] virtual const std::string& method() const = 0;
  [[nodiscard]] virtual const std::string& target() const = 0;  // the path and query, as sent
  [[nodiscard]] virtual const std::string& path() const = 0;
  [[nodiscard]] virtual Pairs query() const = 0;
  // Empty if it is absent.
  [[nodiscard]] virtual std::string header(const std::string& name) const = 0;

  // Passes on a POST's body as it arrives. Throws Refusal if it is too long, broken or stalled.
  virtual void read_body(std::uint64_t limit, const Sink& sink) const = 0;
};

struct Response {
  int status = 200;
  std::string body{};
  std::string_view type = kJson;
  Pairs headers{};
  // In place of `body`. If it throws, the client sees a transfer that broke off.
  std::function<void(const Sink&)> stream{};
};

// {"error": REASON}
Response error_response(int status, std::string_view reason);

// Each has threads of its own, so that no kind of request waits for a slower kind.
enum class Lane : std::uint8_t {
  memory,  // never waits for the store or the client
  search,  // nor does this, but it may compute for milliseconds
  store,
  bulk,
};

class Handler {
 public:
  virtual ~Handler() = default;
  // `target` is a path, with or without its query.
  [[nodiscard]] virtual Lane lane_of(std::string_view method, std::string_view target) const = 0;
  // Never throws.
  virtual Response respond(const Request& request) = 0;
};

}  // namespace tilewright::service
