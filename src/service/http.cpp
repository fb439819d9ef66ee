#include "service/http.h"

#include "core/json_text.h"

namespace tilewright::service {

Response error_response(int status, std::string_view reason) {
  constexpr std::size_t kMostReasonBytes = 2000;  // a reason may quote what was sent
  JsonWriter json;
  json.open_object().key("error").text(reason.substr(0, kMostReasonBytes)).close_object();
  return {status, json.take() + '\n'};
}

}  // namespace tilewright::service
