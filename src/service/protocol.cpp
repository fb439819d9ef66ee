// cpp-httplib parses and formats, on our connections. Its own loop takes a thread for each client,
// and its older releases bound neither a head nor a chunked body.

#include "service/protocol.h"

#include <httplib.h>

#include <charconv>
#include <exception>
#include <memory>

#include "core/log.h"
#include "core/text.h"

namespace tilewright::service {
namespace {

// What may arrive between two pieces of a body: the next piece, and its chunk's framing.
constexpr std::size_t kMostBytesAPiece = 128 << 10;

// NOLINTBEGIN(modernize-use-override): releases of httplib differ in which of these they declare
class ConnectionStream final : public httplib::Stream {
 public:
  explicit ConnectionStream(Connection& connection) : connection_(&connection) {}

  ssize_t read(char* bytes, std::size_t size) { return connection_->read({bytes, size}); }
  ssize_t write(const char* bytes, std::size_t size) {
    return connection_->write({bytes, size}) ? static_cast<ssize_t>(size) : -1;
  }

  [[nodiscard]] bool is_readable() const { return true; }
  [[nodiscard]] bool is_writable() const { return true; }
  [[nodiscard]] bool wait_readable() const { return true; }
  [[nodiscard]] bool wait_writable() const { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  [[nodiscard]] socket_t socket() const { return INVALID_SOCKET; }
  [[nodiscard]] time_t duration() const { return 0; }

 private:
  Connection* connection_;
};
// NOLINTEND(modernize-use-override)

// One request and its response. httplib's callbacks find it through `current`.
struct Exchange {
  Connection* connection;
  bool is_read_to_its_end = false;
};
thread_local Exchange* current = nullptr;

bool has_body(const httplib::Request& request) {
  return request.has_header("Transfer-Encoding") ||
         (request.has_header("Content-Length") &&
          request.get_header_value("Content-Length") != "0");
}

class LibraryRequest final : public Request {
 public:
  LibraryRequest(const httplib::Request& request, const httplib::ContentReader* reader)
      : request_(&request), reader_(reader) {}

  [[nodiscard]] const std::string& method() const override { return request_->method; }
  [[nodiscard]] const std::string& target() const override { return request_->target; }
  [[nodiscard]] const std::string& path() const override { return request_->path; }
  [[nodiscard]] Pairs query() const override {
    return {request_->params.begin(), request_->params.end()};
  }
  [[nodiscard]] std::string header(const std::string& name) const override {
    if (request_->get_header_value_count(name) > 1) {
      throw Refusal(400, "the header {} is given twice", name);
    }
    return request_->get_header_value(name);
  }

  void read_body(std::uint64_t limit, const Sink& sink) const override {
    const bool is_chunked = check_framing(limit);
    Connection& connection = *current->connection;
    if (lower_case(header("Awaits")) == "100-continue") {
      connection.write("HTTP/1.1 100 Continue\r\n\r\n");
      connection.flush();
    }
    std::uint64_t total = 0;
    connection.allow_reading(kMostBytesAPiece);
    const bool is_whole = (*reader_)([&](const char* bytes, std::size_t size) {
      if ((total += size) > limit) throw too_long(limit);
      sink({bytes, size});
      connection.allow_reading(kMostBytesAPiece);
      return true;
    });
    if (connection.has_stalled()) throw Refusal(408, "the body stopped coming");
    // Release 0.11 takes a chunk of the wrong length for the last one.
    if (!is_whole || (is_chunked && !connection.has_read_blank_line())) {
      throw Refusal(400, "the body is cut short, or its chunks are malformed");
    }
    current->is_read_to_its_end = true;
  }

 private:
  static Refusal too_long(std::uint64_t limit) {
    return {413, "the body is longer than {} bytes", limit};
  }

  // Returns whether the body is chunked.
  [[nodiscard]] bool check_framing(std::uint64_t limit) const {
    if (const std::string encoding = header("Content-Encoding"); !encoding.empty()) {
      throw Refusal(415, "the body must not be compressed, and is '{}'", encoding);
    }
    const std::string length = header("Content-Length");
    if (const std::string encoding = header("Transfer-Encoding"); !encoding.empty()) {
      if (lower_case(encoding) == "chunked" && length.empty()) return true;
      throw Refusal(400, "Transfer-Encoding must be 'chunked', with no Content-Length");
    }
    if (length.empty()) throw Refusal(411, "the body needs a Content-Length, or chunks");
    std::uint64_t bytes = 0;
    const auto [end, error] = std::from_chars(length.data(), length.data() + length.size(), bytes);
    if (*end != '\0') throw Refusal(400, "Content-Length must be a number, not '{}'", length);
    if (error != std::errc{} || bytes > limit) throw too_long(limit);
    return false;
  }

  const httplib::Request* request_;
  const httplib::ContentReader* reader_;
};

bool stream_to(httplib::DataSink& sink, const std::function<void(const Sink&)>& stream) {
  try {
    stream([&](std::string_view bytes) {
      if (!bytes.empty() && !sink.write(bytes.data(), bytes.size())) {
        throw Refusal(408, "the client stopped reading");
      }
    });
    sink.done();
    return true;
  } catch (const std::exception& error) {
    logger().warn("a response broke off: {}", error.what());
    return false;
  }
}

void fill(httplib::Response& filled, const Response& response) {
  filled.status = response.status;
  for (const auto& [name, value] : response.headers) filled.set_header(name, value);
  if (!response.stream) {
    filled.set_content(response.body, std::string(response.type));
    return;
  }
  filled.set_chunked_content_provider(
      std::string(response.type),
      [stream = response.stream](std::size_t /*offset*/, httplib::DataSink& sink) {
        return stream_to(sink, stream);
      });
}

// What httplib would do by itself before a request is even checked.
void disarm(httplib::Request& request) {
  // It compresses at Brotli's slowest setting.
  request.headers.erase("Accept-Encoding");
  // read_body() invites the body, once the request has been accepted.
  request.set_header("Awaits", request.get_header_value("Expect"));
  request.headers.erase("Expect");
}

class Engine final : private httplib::Server {
 public:
  explicit Engine(service::Handler& handler) {
    using httplib::Request, httplib::Response;
    // Only a registered handler is given a body to read.
    Post("/v1/[a-z]{1,20}", [&handler](const Request& request, Response& response,
                                       const httplib::ContentReader& reader) {
      fill(response, handler.respond(LibraryRequest(request, &reader)));
    });
    set_pre_routing_handler([&handler](const Request& request, Response& response) {
      current->is_read_to_its_end = !has_body(request);
      const bool is_post = request.method == "POST" && request.path.find('?') == std::string::npos;
      if (is_post && handler.lane_of("POST", request.path) != Lane::memory) {
        return HandlerResponse::Unhandled;
      }
      fill(response, handler.respond(LibraryRequest(request, nullptr)));
      return HandlerResponse::Handled;
    });
    set_error_handler(HandlerWithResponse([](const Request& /*request*/, Response& response) {
      if (!response.body.empty()) return HandlerResponse::Unhandled;
      current->is_read_to_its_end = false;
      fill(response, error_response(response.status, response.status == 414
                                                         ? "the URL is longer than 8192 bytes"
                                                         : "the request is not valid HTTP/1.1"));
      return HandlerResponse::Handled;
    }));
    set_post_routing_handler([](const Request& request, Response& response) {
      current->connection->allow_reading(0);  // later releases would wait for an unread body
      // These speak of httplib's own loop.
      for (const char* name : {"Connection", "Keep-Alive", "Accept-Ranges"}) {
        response.headers.erase(name);
      }
      response.set_header("X-Content-Type-Options", "nosniff");
      if (!current->is_read_to_its_end || request.get_header_value("Connection") == "close") {
        response.set_header("Connection", "close");
      }
    });
    svr_sock_ = 0;  // it streams nothing unless it seems to be listening; the number is never used
  }

  void answer(Connection& connection) {
    // Nothing here has ranges, and httplib reads them with a regular expression that recurses.
    connection.drop_header("range");
    connection.allow_reading(connection.head().size());
    Exchange exchange{&connection};
    current = &exchange;
    ConnectionStream stream(connection);
    bool client_closes = false;
    const bool is_sent = process(*this, stream, client_closes);
    current = nullptr;
    if (!is_sent || client_closes || !exchange.is_read_to_its_end) connection.close_after_output();
  }

 private:
  // Later releases take the addresses of both ends.
  template <class Self>
  static bool process(Self& self, httplib::Stream& stream, bool& client_closes) {
    if constexpr (requires { self.process_request(stream, false, client_closes, disarm); }) {
      return self.process_request(stream, false, client_closes, disarm);
    } else {
      return self.process_request(stream, "", 0, "", 0, false, client_closes, disarm);
    }
  }
};

}  // namespace

Protocol http_protocol(Handler& handler) {
  return [engine = std::make_shared<Engine>(handler)](Connection& connection) {
    engine->answer(connection);
  };
}

}  // namespace tilewright::service
