#include "service/router.h"

#include <array>
#include <optional>

#include "core/log.h"
#include "service/guard.h"

namespace tilewright::service {
namespace {

struct Route {
  std::string_view method;
  std::string_view path;  // "{...}" stands for one segment
  Lane lane;
  Response (Api::*respond)(const Request&, const std::string&);
  Audience audience = Audience::programs;
};

constexpr std::array kRoutes{Route{"GET", "/v1/best", Lane::search, &Api::best},
                             Route{"GET", "/v1/pins/{name}/best", Lane::store, &Api::pinned_best},
                             Route{"DELETE", "/v1/pins/{name}", Lane::store, &Api::unpin},
                             Route{"GET", "/v1/jobs", Lane::store, &Api::list_jobs},
                             Route{"POST", "/v1/jobs", Lane::store, &Api::add_job},
                             Route{"GET", "/v1/jobs/{id}", Lane::store, &Api::show_job},
                             Route{"DELETE", "/v1/jobs/{id}", Lane::store, &Api::cancel_job},
                             Route{"GET", "/v1/wanted", Lane::store, &Api::list_wanted},
                             Route{"POST", "/v1/wanted", Lane::store, &Api::add_wanted},
                             Route{"GET", "/v1/records", Lane::bulk, &Api::list_records},
                             Route{"POST", "/v1/records", Lane::bulk, &Api::add_records},
                             Route{"GET", "/v1/status", Lane::memory, &Api::status},
                             Route{"GET", "/v1/openapi.yaml", Lane::memory, &Api::openapi},
                             Route{"GET", "/healthz", Lane::memory, &Api::health, Audience::probes},
                             Route{"GET", "/metrics", Lane::memory, &Api::show_metrics},
                             Route{"GET", "/", Lane::bulk, &Api::page, Audience::browsers}};

// The segment that varies, which is empty if none does.
std::optional<std::string_view> match(std::string_view pattern, std::string_view path) {
  const std::size_t open = pattern.find('{');
  if (open == pattern.npos) return path == pattern ? std::optional("") : std::nullopt;
  if (!path.starts_with(pattern.substr(0, open))) return std::nullopt;
  const std::string_view name = path.substr(open, path.find('/', open) - open);
  if (name.empty() || path.substr(open + name.size()) != pattern.substr(pattern.find('}') + 1)) {
    return std::nullopt;
  }
  return name;
}

const Route* find_route(std::string_view method, std::string_view path) {
  for (const Route& route : kRoutes) {
    if (route.method == (method == "HEAD" ? "GET" : method) && match(route.path, path))
      return &route;
  }
  return nullptr;
}

Response no_route(const Request& request) {
  std::string allowed;
  for (const Route& route : kRoutes) {
    if (!match(route.path, request.path())) continue;
    (allowed += allowed.empty() ? "" : ", ") += route.method;
  }
  if (allowed.empty()) {
    return error_response(
        404, fmt::format("there is no '{}'; /v1/openapi.yaml lists the routes", request.path()));
  }
  Response response = error_response(
      405, fmt::format("{} takes {}, not {}", request.path(), allowed, request.method()));
  response.headers = {{"Allow", allowed}};
  return response;
}

int status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::usage:
      return 400;
    case ErrorKind::unsupported:
    case ErrorKind::out_of_memory:
      return 422;
    default:
      return 503;
  }
}

Response refusal(int status, std::string_view reason, Audience audience) {
  Response response = error_response(status, reason);
  if (status == 401) {
    response.headers = {{"WWW-Authenticate", audience == Audience::browsers
                                                 ? R"(Basic realm="tilewright")"
                                                 : R"(Bearer realm="tilewright")"}};
  }
  if (status == 429 || status == 503) response.headers = {{"Retry-After", "10"}};
  if (status >= 500) logger().warn("{}", reason);
  return response;
}

}  // namespace

Lane Router::lane_of(std::string_view method, std::string_view target) const {
  const Route* route = find_route(method, target.substr(0, target.find('?')));
  if (route == nullptr) return Lane::memory;
  return route->lane == Lane::search && api_->recalls(target) ? Lane::memory : route->lane;
}

Response Router::respond(const Request& request) {
  const Clock::time_point start = Clock::now();
  const Route* route = find_route(request.method(), request.path());
  const Audience audience = route == nullptr ? Audience::programs : route->audience;
  Response response;
  try {
    admit(request, audience, token_);
    if (route == nullptr) {
      response = no_route(request);
    } else {
      if (route->method == "POST") require_json_body(request);
      response = (api_->*route->respond)(request, std::string(*match(route->path, request.path())));
    }
  } catch (const Refusal& refused) {
    response = refusal(refused.status(), refused.what(), audience);
  } catch (const Error& error) {
    response = refusal(status_of(error.kind()), error.what(), audience);
  } catch (const std::exception& error) {
    response = refusal(500, error.what(), audience);
  }
  api_->metrics().count_request(route == nullptr ? "other" : route->path, response.status,
                                std::chrono::duration<double>(Clock::now() - start).count());
  return response;
}

}  // namespace tilewright::service
