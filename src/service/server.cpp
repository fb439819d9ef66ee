#include "service/server.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>

#include "core/log.h"

namespace tilewright::service {
namespace {

struct Crew {
  Lane lane;
  int threads;
  int niceness;  // so that what is answered from memory gets the cores first
};
constexpr std::array kCrews{Crew{Lane::search, 2, 5}, Crew{Lane::store, 8, 0},
                            Crew{Lane::bulk, 4, 10}};
constexpr int kEventThreads = 2;
constexpr rlim_t kOtherFiles = 128;  // the store, spooled bodies, jobs

std::size_t make_room_for_connections() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur =
      std::max(files.rlim_cur, std::min(files.rlim_max, Server::kMaxConnections + kOtherFiles));
  setrlimit(RLIMIT_NOFILE, &files);
  return std::min(Server::kMaxConnections,
                  files.rlim_cur - std::min(files.rlim_cur / 2, kOtherFiles));
}

void refuse(Connection& connection, int status, std::string_view reason) {
  const std::string body = error_response(status, reason).body;
  connection.write(
      fmt::format("HTTP/1.1 {} Refused\r\nConnection: close\r\nContent-Type: {}\r\nContent-Length: "
                  "{}\r\n\r\n{}",
                  status, kJson, body.size(), body));
  connection.close_after_output();
}

Lane lane_of(const Handler& handler, std::string_view head) {
  const std::size_t space = head.find(' ');
  const std::string_view rest = head.substr(space + 1);
  const std::string_view target = rest.substr(0, rest.find(' '));
  const std::string_view path = target.substr(0, target.find('?'));
  // Only httplib can tell where an odd spelling leads.
  if (!path.starts_with('/') || head.find_first_of("%#\t") <= space + path.size())
    return Lane::bulk;
  return handler.lane_of(head.substr(0, space), target);
}

}  // namespace

Server::Server(const Address& address, Handler& handler, std::chrono::milliseconds patience)
    : handler_(&handler),
      patience_(patience),
      most_connections_(make_room_for_connections()),
      protocol_(http_protocol(handler)),
      listener_(address.listen()),
      events_(checked(epoll_create1(EPOLL_CLOEXEC), "watch connections")),
      alarm_(checked(eventfd(0, EFD_CLOEXEC), "watch connections")) {
  watch(EPOLL_CTL_ADD, listener_.number(), EPOLLIN | EPOLLET, &listener_);
  watch(EPOLL_CTL_ADD, alarm_.number(), EPOLLIN, &alarm_);
  for (int i = 0; i < kEventThreads; ++i) threads_.emplace_back([this] { run_events(); });
  for (const Crew& crew : kCrews) {
    for (int i = 0; i < crew.threads; ++i) {
      threads_.emplace_back([this, &crew](const std::stop_token& stop) {
        // On Linux this is the thread's own, and passes to those that it starts.
        std::ignore = nice(crew.niceness);
        run_lane(crew.lane, stop);
      });
    }
  }
}

Server::~Server() {
  eventfd_write(alarm_.number(), 1);
  for (std::jthread& thread : threads_) thread.request_stop();
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, connection] : connections_) connection->expire(Clock::time_point::max());
}

void Server::expire_connections() {
  const Clock::time_point now = Clock::now();
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, connection] : connections_) connection->expire(now);
}

void Server::watch(int operation, int socket, unsigned events, void* owner) const {
  epoll_event event{.events = events, .data = {.ptr = owner}};
  checked(epoll_ctl(events_.number(), operation, socket, &event), "watch a connection");
}

void Server::run_events() {
  while (true) {
    epoll_event event{};
    if (epoll_wait(events_.number(), &event, 1, -1) != 1) continue;
    if (event.data.ptr == &alarm_) return;
    if (event.data.ptr == &listener_) {
      accept_clients();
    } else {
      advance(*static_cast<Connection*>(event.data.ptr), true);
    }
  }
}

void Server::run_lane(Lane lane, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  Queue& queue = queues_[lane];
  while (queue.filled.wait(lock, stop, [&] { return !queue.waiting.empty(); }) &&
         !stop.stop_requested()) {
    Connection& connection = *queue.waiting.front();
    queue.waiting.pop_front();
    lock.unlock();
    answer(connection);
    if (lane != Lane::search) connection.flush();
    advance(connection, false);
    lock.lock();
  }
}

void Server::accept_clients() {
  while (true) {
    const int socket = accept4(listener_.number(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0 && errno == ECONNABORTED) continue;
    if (socket < 0) return;
    auto owned = std::make_unique<Connection>(socket, patience_);
    Connection& connection = *owned;
    const std::scoped_lock lock(mutex_);
    epoll_event event{.events = EPOLLIN | EPOLLONESHOT, .data = {.ptr = &connection}};
    if (connections_.size() < most_connections_ &&
        epoll_ctl(events_.number(), EPOLL_CTL_ADD, socket, &event) == 0) {
      connections_.emplace(&connection, std::move(owned));
    } else {
      connection.receive();
      refuse(connection, 503, fmt::format("there are {} connections already", connections_.size()));
      connection.send_some();
    }
  }
}

// Does what can be done without waiting, and then hands the connection on. It receives once at
// most, so a client that sends without pause does not keep the thread.
void Server::advance(Connection& connection, bool may_receive) {
  while (connection.send_some()) {
    if (connection.has_output()) return await(connection, EPOLLOUT);
    if (connection.is_closing()) {
      shutdown(connection.socket(), SHUT_WR);
      if (!connection.receive()) break;
      return await(connection, EPOLLIN);
    }
    if (const std::string_view head = connection.head(); !head.empty()) {
      if (!head.ends_with("\r\n\r\n")) {
        refuse(connection, 400, "the request is not valid HTTP/1.1");
        continue;
      }
      connection.begin_request();
      if (const Lane lane = lane_of(*handler_, head); lane != Lane::memory) {
        const std::scoped_lock lock(mutex_);
        queues_[lane].waiting.push_back(&connection);
        return queues_[lane].filled.notify_one();
      }
      answer(connection);
      may_receive = false;
    } else if (connection.has_overlong_head()) {
      refuse(connection, 431, fmt::format("the URL and headers exceed {} bytes", kMaxHeadBytes));
    } else if (!std::exchange(may_receive, false)) {
      return await(connection, EPOLLIN);
    } else if (!connection.receive()) {
      break;
    }
  }
  forget(connection);
}

void Server::answer(Connection& connection) const {
  try {
    protocol_(connection);
  } catch (const std::exception& error) {
    logger().error("dropping a client: {}", error.what());
    connection.close_after_output();
  }
  connection.end_request();
}

void Server::await(Connection& connection, unsigned events) const {
  connection.await_client();
  watch(EPOLL_CTL_MOD, connection.socket(), events | EPOLLONESHOT, &connection);
}

void Server::forget(const Connection& connection) {
  const std::scoped_lock lock(mutex_);
  connections_.erase(&connection);
}

}  // namespace tilewright::service
