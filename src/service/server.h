#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "service/address.h"
#include "service/protocol.h"

namespace tilewright::service {

// Serves from its construction to its destruction. A connection has a thread only while a request
// of its is being answered, so idle and stalled clients cost only their buffers.
class Server {
 public:
  static constexpr std::size_t kMaxConnections = 4096;

  Server(const Address& address, Handler& handler, std::chrono::milliseconds patience);
  Server(Server&&) = delete;
  ~Server();

  [[nodiscard]] Address address() const { return Address::of_socket(listener_.number()); }

  // Disconnects the clients whose time is up. Call it several times a second.
  void expire_connections();

 private:
  void watch(int operation, int socket, unsigned events, void* owner) const;
  void run_events();
  void run_lane(Lane lane, const std::stop_token& stop);
  void accept_clients();
  void advance(Connection& connection, bool may_receive);
  void answer(Connection& connection) const;
  void await(Connection& connection, unsigned events) const;
  void forget(const Connection& connection);

  struct Queue {
    std::deque<Connection*> waiting;
    std::condition_variable_any filled;
  };

  Handler* handler_;
  std::chrono::milliseconds patience_;
  std::size_t most_connections_;
  Protocol protocol_;
  Descriptor listener_;
  Descriptor events_;
  Descriptor alarm_;  // readable once the threads are to end

  std::mutex mutex_;
  std::map<const Connection*, std::unique_ptr<Connection>> connections_;
  std::map<Lane, Queue> queues_;
  std::vector<std::jthread> threads_;  // last, so that they end before what they use
};

}  // namespace tilewright::service
