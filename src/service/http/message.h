#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "service/http/spool.h"

// HTTP as the routes see it. Only connection.cpp knows Beast, and client.cpp cpp-httplib.
namespace tilewright::service {

inline constexpr std::string_view kJson = "application/json";
inline constexpr std::string_view kJsonLines = "application/x-ndjson";

using Pairs = std::vector<std::pair<std::string, std::string>>;
using Sink = std::function<void(std::string_view bytes)>;

// Becomes a response with this status, and its message as the reason.
class HttpError : public std::runtime_error {
 public:
  template <class... Args>
  HttpError(int status, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)), status_(status) {}

  [[nodiscard]] int status() const { return status_; }

 private:
  int status_;
};

struct Request {
  std::string method;
  std::string target;           // the path and query, as sent
  std::string path;             // decoded
  Pairs headers;                // with their names in lower case
  std::unique_ptr<Spool> body;  // whole, if the route takes one
  std::exception_ptr failure;   // why the body could not be read

  // Decoded. A pair that is repeated comes once.
  [[nodiscard]] Pairs query() const;
  // Empty if it is absent. Throws HttpError if it is given twice.
  [[nodiscard]] std::string header(std::string_view name) const;
};

// The decoded path of a request's target.
std::string path_of(std::string_view target);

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

// Thread pools, so that no kind of request waits for a slower kind.
enum class Pool : std::uint8_t {
  io,      // the connections' own thread, for what is answered from memory
  search,  // for what never waits, but may compute for milliseconds
  store,
  bulk,
  spool,   // writes long bodies to disk
  stream,  // produces streamed responses; the only threads that wait for a client
};

// What is to be done with a request whose head has come.
struct Dispatch {
  Pool pool = Pool::io;
  std::uint64_t body_limit = 0;  // 0: the body is not read
  Sink check_body{};             // sees the body as it arrives, and may throw HttpError
};

// Thread-safe. Neither method throws.
class Handler {
 public:
  virtual ~Handler() = default;
  [[nodiscard]] virtual Dispatch dispatch(const Request& request) const = 0;
  virtual Response respond(const Request& request) = 0;
};

}  // namespace tilewright::service
