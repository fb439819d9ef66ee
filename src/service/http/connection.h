#pragma once

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <functional>
#include <semaphore>

#include "service/http/message.h"
#include "service/settings.h"

namespace tilewright::service {

namespace asio = boost::asio;
using Socket = asio::basic_stream_socket<asio::ip::tcp, asio::io_context::executor_type>;

// What a server's connections share. It must outlive them.
struct ConnectionContext {
  static constexpr int kStreamsAtWork = 4;

  Handler* handler;
  Settings settings;
  std::size_t max_connections;
  std::function<void(Pool, std::function<void()>)> post;

  std::atomic<std::size_t> connections = 0;
  std::atomic<bool> has_stopped = false;  // the I/O thread has ended
  // A streamed response gives its slot up while it waits for its client.
  std::counting_semaphore<> stream_slots{kStreamsAtWork};
};

// Serves a client's requests in turn, until it leaves or breaks a limit. Call it on the I/O thread.
void start_connection(Socket socket, ConnectionContext& context);

}  // namespace tilewright::service
