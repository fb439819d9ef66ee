#include "service/http/server.h"

#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <map>
#include <thread>

#include "core/log.h"
#include "service/http/connection.h"

namespace tilewright::service {
namespace {

using asio::ip::tcp;

struct PoolSize {
  Pool pool;
  int threads;
  int niceness;  // so that what is answered from memory gets the cores first
};
constexpr std::array kPoolSizes{PoolSize{Pool::search, 2, 5}, PoolSize{Pool::store, 8, 0},
                                PoolSize{Pool::bulk, 4, 10}, PoolSize{Pool::spool, 2, 0},
                                PoolSize{Pool::stream, 64, 10}};
constexpr rlim_t kOtherFiles = 256;  // the store, jobs, and clients that are being turned away

// Returns how many connections there is room for. Each may have a spooled body too.
std::size_t raise_file_limit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur =
      std::max(files.rlim_cur, std::min(files.rlim_max, 2 * Server::kMaxConnections + kOtherFiles));
  setrlimit(RLIMIT_NOFILE, &files);
  return std::min(Server::kMaxConnections,
                  files.rlim_cur - std::min(files.rlim_cur / 2, kOtherFiles));
}

// Runs an io_context's handlers. Asio's own pool cannot set its threads' niceness.
class ThreadPool {
 public:
  ThreadPool(int threads, int niceness) {
    for (int i = 0; i < threads; ++i) {
      threads_.emplace_back([this, niceness] {
        // On Linux this is the thread's own, and passes to those that it starts.
        std::ignore = nice(niceness);
        run();
      });
    }
  }
  ThreadPool(ThreadPool&&) = delete;
  ~ThreadPool() { stop(); }

  asio::io_context& context() { return context_; }

  // Waits for the handlers that have started.
  void stop() {
    context_.stop();
    threads_.clear();
  }

 private:
  void run() {
    const auto keep_running = asio::make_work_guard(context_);
    while (!context_.stopped()) {
      try {
        context_.run();
      } catch (const std::exception& error) {
        logger().error("dropping a client: {}", error.what());
      }
    }
  }

  asio::io_context context_;
  std::vector<std::jthread> threads_;
};

}  // namespace

class Server::Impl {
 public:
  Impl(const Address& address, Handler& handler, const Settings& settings)
      : context_{.handler = &handler,
                 .settings = settings,
                 .max_connections = raise_file_limit(),
                 .post =
                     [this](Pool pool, std::function<void()> work) {
                       asio::post((pool == Pool::io ? io_ : pools_.at(pool)).context(),
                                  std::move(work));
                     }},
        protocol_(address.is_ipv6() ? tcp::v6() : tcp::v4()),
        acceptor_(io_.context(), protocol_, address.listen()),
        address_(Address::of_socket(acceptor_.native_handle())) {
    for (const auto& [pool, threads, niceness] : kPoolSizes)
      pools_.try_emplace(pool, threads, niceness);
    context_.post(Pool::io, [this] { accept(); });
  }
  Impl(Impl&&) = delete;

  ~Impl() {
    io_.stop();
    context_.has_stopped = true;
    for (auto& [name, pool] : pools_) pool.stop();
  }

  [[nodiscard]] const Address& address() const { return address_; }

 private:
  // Asio's own accept would let a job's process inherit the sockets.
  void accept() {
    constexpr std::chrono::milliseconds kRetryDelay{100};
    const int socket = accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC);
    const auto again = [this](boost::system::error_code /*error*/) { accept(); };
    if (socket >= 0) {
      context_.post(Pool::io, [this] { accept(); });
      start_connection(Socket(io_.context(), protocol_, socket), context_);
    } else if (errno == EAGAIN) {
      acceptor_.async_wait(tcp::acceptor::wait_read, again);
    } else {  // most likely out of files
      retry_.expires_after(kRetryDelay);
      retry_.async_wait(again);
    }
  }

  // Handlers that have not run hold connections, which need the two members before `pools_`.
  ConnectionContext context_;
  ThreadPool io_{1, 0};
  std::map<Pool, ThreadPool> pools_;
  tcp protocol_;
  tcp::acceptor acceptor_;
  Address address_;
  asio::steady_timer retry_{io_.context()};
};

Server::Server(const Address& address, Handler& handler, const Settings& settings)
    : impl_(std::make_unique<Impl>(address, handler, settings)) {}

Server::~Server() = default;

Address Server::address() const { return impl_->address(); }

}  // namespace tilewright::service
