#include "service/http/connection.h"

#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/serializer.hpp>
#include <boost/beast/http/write.hpp>
#include <future>
#include <optional>

#include "core/log.h"
#include "service/http/request_parser.h"

namespace tilewright::service {
namespace {

namespace http = beast::http;
using Clock = std::chrono::steady_clock;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Socket::executor_type>;

constexpr Clock::time_point kNever = Clock::time_point::max();
constexpr int kIdleTimeouts = 6;
constexpr std::size_t kHeadReadBytes = 2 << 10;
constexpr std::size_t kBodyReadBytes = 32 << 10;
constexpr std::size_t kLingeringPastTheLimit = 32;

// Holds a body, either way, to a least pace. Only the time spent waiting counts against the client,
// and each byte earns it a little more.
class Pace {
 public:
  // Returns when the wait must end.
  Clock::time_point begin_wait(Clock::duration timeout) {
    constexpr int kMinBytesPerSecond = 16 << 10;
    const std::chrono::milliseconds earned(1000 * bytes_ / kMinBytesPerSecond);
    start_ = Clock::now();
    return start_ + std::min(timeout, timeout + earned - waited_);
  }

  void end_wait(std::size_t bytes) {
    waited_ += Clock::now() - start_;
    bytes_ += static_cast<std::int64_t>(bytes);
  }

 private:
  Clock::time_point start_;
  Clock::duration waited_{};
  std::int64_t bytes_ = 0;
};

// A chain of steps, of which one is under way at a time and holds the connection. A request goes to
// a pool only once it is whole, so a slow client costs its buffers and no thread. The socket and
// the timer are touched only on the I/O thread.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, ConnectionContext& context)
      : context_(&context), socket_(std::move(socket)), timer_(socket_.get_executor(), kNever) {
    ++context_->connections;
  }
  Connection(Connection&&) = delete;
  ~Connection() { --context_->connections; }

  void start() {
    exchange_ = std::make_unique<Exchange>();
    if (context_->connections <= context_->max_connections) return begin_head();
    refuse(HttpError(503, "there are {} connections already", context_->max_connections));
  }

 private:
  using Step = void (Connection::*)();

  // One request and its response.
  struct Exchange {
    RequestParser parser;
    Request request;
    Dispatch dispatch;
    Response response;
    http::response<http::buffer_body> message;
    std::optional<http::response_serializer<http::buffer_body>> serializer;
    std::shared_ptr<std::promise<bool>> chunk_sent;
    bool keeps_alive = false;
  };

  [[nodiscard]] Clock::duration timeout() const { return context_->settings.timeout; }

  void run_on(Pool pool, Step step) {
    context_->post(pool, [self = shared_from_this(), step] { (*self.*step)(); });
  }

  // Deadlines move at every step, and mostly away, so the timer is set again only when it rings.
  void set_deadline(Clock::time_point deadline) {
    deadline_ = deadline;
    if (deadline >= timer_.expiry()) return;
    timer_.expires_at(deadline);
    timer_.async_wait([weak = weak_from_this()](beast::error_code error) {
      if (const auto self = weak.lock(); self && !error) self->check_deadline();
    });
  }

  void check_deadline() {
    timer_.expires_at(kNever);
    if (Clock::now() < deadline_) return set_deadline(deadline_);
    has_timed_out_ = true;
    beast::error_code ignored;
    socket_.cancel(ignored);
  }

  // `lost` follows if the client has left or is late. With none, that ends the connection.
  void read(std::size_t most, Step next, Step lost = nullptr) {
    socket_.async_read_some(input_.prepare(most), [self = shared_from_this(), next, lost](
                                                      beast::error_code error, std::size_t bytes) {
      self->input_.commit(bytes);
      self->pace_.end_wait(bytes);
      const Step step = error || self->has_timed_out_ ? lost : next;
      if (step != nullptr) (*self.*step)();
    });
  }

  void await_request() {
    exchange_ = std::make_unique<Exchange>();
    if (input_.size() != 0) return begin_head();
    if (input_.capacity() > 2 * kHeadReadBytes) input_.shrink_to_fit();
    set_deadline(Clock::now() + kIdleTimeouts * timeout());
    read(kHeadReadBytes, &Connection::begin_head);
  }

  void begin_head() {
    set_deadline(Clock::now() + timeout());
    parse_head();
  }

  void parse_head() {
    Exchange& exchange = *exchange_;
    try {
      if (!exchange.parser.parse_head(input_)) return read(kHeadReadBytes, &Connection::parse_head);
    } catch (const HttpError& error) {
      return refuse(error);
    }
    set_deadline(kNever);
    exchange.request = exchange.parser.head();
    exchange.dispatch = context_->handler->dispatch(exchange.request);
    if (exchange.dispatch.body_limit != 0) return begin_body();
    if (exchange.dispatch.pool != Pool::io)
      return run_on(exchange.dispatch.pool, &Connection::respond);
    exchange.response = context_->handler->respond(exchange.request);
    send_response();
  }

  void begin_body() {
    Exchange& exchange = *exchange_;
    bool expects_continue = false;
    try {
      exchange.parser.expect_body(exchange.request, exchange.dispatch.body_limit);
      expects_continue = lower_case(exchange.request.header("Expect")) == "100-continue";
    } catch (const HttpError&) {
      return fail_body(std::current_exception());
    }
    exchange.request.body = std::make_unique<Spool>(context_->settings.database);
    pace_ = {};
    if (!expects_continue) return parse_body();
    exchange.message.result(http::status::continue_);
    exchange.serializer.emplace(exchange.message);
    write({}, false, &Connection::parse_body);
  }

  void parse_body() {
    Exchange& exchange = *exchange_;
    set_deadline(kNever);
    try {
      const bool is_whole = exchange.parser.parse_body(input_, [&](std::string_view bytes) {
        if (exchange.dispatch.check_body) exchange.dispatch.check_body(bytes);
        exchange.request.body->append(bytes);
      });
      if (is_whole) return run_on(exchange.dispatch.pool, &Connection::respond);
    } catch (const HttpError&) {
      return fail_body(std::current_exception());
    }
    if (exchange.request.body->is_full()) return run_on(Pool::spool, &Connection::flush_body);
    set_deadline(pace_.begin_wait(timeout()));
    read(kBodyReadBytes, &Connection::parse_body, &Connection::lose_body);
  }

  // On Pool::spool.
  void flush_body() {
    try {
      exchange_->request.body->flush();
    } catch (const std::exception&) {
      return fail_body(std::current_exception());
    }
    run_on(Pool::io, &Connection::parse_body);
  }

  void lose_body() {
    set_deadline(kNever);
    lingers_ = !std::exchange(has_timed_out_, false);
    fail_body(std::make_exception_ptr(lingers_ ? RequestParser::malformed_body()
                                               : HttpError(408, "the body stopped coming")));
  }

  // The handler words the refusal. Closing a long body's file may take a while.
  void fail_body(std::exception_ptr failure) {
    exchange_->request.failure = std::move(failure);
    run_on(Pool::spool, &Connection::respond);
  }

  // On a pool.
  void respond() {
    exchange_->response = context_->handler->respond(exchange_->request);
    exchange_->request.body.reset();
    run_on(Pool::io, &Connection::send_response);
  }

  void refuse(const HttpError& error) {
    exchange_->request.failure = std::make_exception_ptr(error);
    exchange_->response = error_response(error.status(), error.what());
    send_response();
  }

  void send_response() {
    Exchange& exchange = *exchange_;
    const Response& response = exchange.response;
    const bool is_head = exchange.request.method == "HEAD";
    const bool is_old_client = exchange.parser.is_http_1_0();
    // HTTP/1.0 has no chunks, so a stream ends with its connection.
    exchange.keeps_alive = !exchange.request.failure && exchange.parser.can_keep_alive() &&
                           !(response.stream && is_old_client);

    auto& message = exchange.message;
    message.result(response.status);
    message.set(http::field::content_type, std::string(response.type));
    message.set("X-Content-Type-Options", "nosniff");
    for (const auto& [name, value] : response.headers) message.set(name, value);
    if (!exchange.keeps_alive || is_old_client) {
      message.set(http::field::connection, exchange.keeps_alive ? "keep-alive" : "close");
    }
    if (!response.stream) {
      message.content_length(response.body.size());
    } else if (!is_head && !is_old_client) {
      message.chunked(true);
    }
    exchange.serializer.emplace(message);
    pace_ = {};
    if (response.stream && !is_head) return run_on(Pool::stream, &Connection::produce_stream);
    write(is_head ? std::string_view() : response.body, false, &Connection::end_exchange);
  }

  // On Pool::stream. A failure leaves the last chunk out, which tells the client.
  void produce_stream() {
    context_->stream_slots.acquire();
    try {
      std::exchange(exchange_->response.stream, nullptr)([this](std::string_view bytes) {
        if (!bytes.empty() && !send_chunk(bytes))
          throw HttpError(408, "the client stopped reading");
      });
      run_on(Pool::io, &Connection::end_stream);
    } catch (const std::exception& error) {
      logger().warn("a response broke off: {}", error.what());
    }
    context_->stream_slots.release();
  }

  // On Pool::stream. Returns once the chunk is sent, or the client is lost.
  bool send_chunk(std::string_view bytes) {
    constexpr std::chrono::milliseconds kStopCheckInterval{50};
    const auto promise = std::make_shared<std::promise<bool>>();
    std::future<bool> sent = promise->get_future();
    context_->post(Pool::io, [self = shared_from_this(), bytes, promise] {
      self->exchange_->chunk_sent = promise;
      self->write(bytes, true, &Connection::end_chunk, &Connection::lose_chunk);
    });
    context_->stream_slots.release();
    bool is_ready = false;
    while (!is_ready && !context_->has_stopped) {
      is_ready = sent.wait_for(kStopCheckInterval) == std::future_status::ready;
    }
    context_->stream_slots.acquire();
    return is_ready && sent.get();
  }

  void end_chunk() { exchange_->chunk_sent->set_value(true); }
  void lose_chunk() { exchange_->chunk_sent->set_value(false); }
  void end_stream() { write({}, false, &Connection::end_exchange); }

  // Sends a piece of the body, after the head if that is still unsent.
  void write(std::string_view piece, bool has_more, Step next, Step lost = nullptr) {
    auto& body = exchange_->message.body();
    body.data = piece.empty() ? nullptr : const_cast<char*>(piece.data());
    body.size = piece.size();
    body.more = has_more;
    write_some(next, lost);
  }

  void write_some(Step next, Step lost) {
    set_deadline(pace_.begin_wait(timeout()));
    http::async_write_some(
        socket_, *exchange_->serializer,
        [self = shared_from_this(), next, lost](beast::error_code error, std::size_t bytes) {
          self->set_deadline(kNever);
          self->pace_.end_wait(bytes);
          const bool needs_piece = error == http::error::need_buffer;
          if ((error && !needs_piece) || self->has_timed_out_) {
            if (lost != nullptr) (*self.*lost)();
          } else if (needs_piece || self->exchange_->serializer->is_done()) {
            (*self.*next)();
          } else {
            self->write_some(next, lost);
          }
        });
  }

  void end_exchange() {
    if (exchange_->keeps_alive) return await_request();
    exchange_.reset();
    beast::error_code ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
    if (!lingers_ || context_->connections > context_->max_connections + kLingeringPastTheLimit)
      return;
    set_deadline(Clock::now() + timeout());
    linger();
  }

  // Closing a socket with unread input could destroy the response on its way.
  void linger() {
    input_.clear();
    read(kBodyReadBytes, &Connection::linger);
  }

  ConnectionContext* context_;
  Socket socket_;
  Timer timer_;
  Clock::time_point deadline_ = kNever;
  bool has_timed_out_ = false;
  bool lingers_ = true;  // unless its client has stalled
  Pace pace_;
  beast::flat_buffer input_;
  std::unique_ptr<Exchange> exchange_;
};

}  // namespace

void start_connection(Socket socket, ConnectionContext& context) {
  std::make_shared<Connection>(std::move(socket), context)->start();
}

}  // namespace tilewright::service
